#pragma once

// What stands behind the public handles.

#include <map>
#include <set>

#include "fusee/model.h"
#include "fusee/operators.h"
#include "ir/builder.h"
#include "ir/program.h"

namespace fusee::detail {

struct Builder {
  Graph graph;
  std::map<std::string, Size> named_sizes;
  std::vector<std::string> output_names;
  std::set<std::string> taken_by_inputs;
  std::set<std::string> taken_by_outputs;
};

// A `Dim` may be made before its graph, so it is a rule for finding the size in one.
struct DimRule {
  std::optional<int64_t> fixed;

  // `declares` is true in an input's shape, the one place where a new size may appear.
  std::function<Size(Builder&, bool declares)> size;

  std::shared_ptr<Builder> owner;  // Set if it comes from values, and so is known already.
  int operations = 0;              // How much arithmetic `size` has to do.
};

struct Handles {
  static Dim dim(DimRule rule) { return Dim(std::make_shared<const DimRule>(std::move(rule))); }
  static const DimRule& rule(const Dim& dim);

  static const std::shared_ptr<Builder>& builder(const fusee::Graph& graph);
  static const std::shared_ptr<Builder>& builder(const fusee::Value& value);
  static Value inner(const fusee::Value& value) { return {&builder(value)->graph, value.id_}; }
  static fusee::Value outer(const std::shared_ptr<Builder>& builder, Value value) {
    return {builder, value.id};
  }

  static const auto& held(const Operand& operand) { return operand.held_; }

  static Model model(std::unique_ptr<Session> session);
  static Session& session(const Model& model);
};

Size size_in(Builder& builder, const Dim& dim);
Shape shape_in(Builder& builder, const std::vector<Dim>& dims);

// Throws unless a call's inputs tell each named size.
void check_named_sizes(const Builder& builder);

// An axis of a value, counted from the front.
int axis_of(const fusee::Value& value, int axis);

// A program whose one method takes the graph's inputs by their labels. It gives a dict with these
// keys, or with none, a tuple.
Program program_of(Graph graph, std::vector<std::string> output_names);

}  // namespace fusee::detail
