#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/ops.h"

namespace fusee::detail {

// A node's position in its graph, which also names the value that it gives.
using ValueId = int;

// Where in the user's model something comes from. Either part may be empty.
struct Origin {
  std::string module;  // Such as "encoder.layer.0.output".
  std::string source;  // Such as "model.py:12".
};
using OriginPtr = std::shared_ptr<const Origin>;

// Such as " (model.py:12, in encoder)", or nothing if nothing is known.
std::string located(const OriginPtr& origin);

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  Type type;
  OriginPtr origin;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(op);
  }
  bool is(Fn fn) const { return is<op::Elementwise>() && as<op::Elementwise>()->fn == fn; }
  bool is_elementwise() const { return is<op::Elementwise>() || is<op::Convert>(); }
  bool is_view() const {
    return is<op::Reshape>() || is<op::Transpose>() || is<op::Broadcast>() || is<op::Slice>();
  }
};

// A condition on sizes that has to hold before a graph may run.
struct Check {
  Size condition;
  std::string reason;
  OriginPtr origin;
};

// An integer that is known only at a call. It takes its value from an input's shape or, if
// `scalar_input` is set, from the one element of that input.
struct Symbol {
  Range range;
  int scalar_input = -1;
};

// Nodes in an order in which they can run. A graph is well typed by construction: `add` applies
// the operator's shape rule, and what the rule cannot prove of the sizes becomes a check.
class Graph {
 public:
  Size add_symbol(Symbol symbol);

  // Throws `Error` if the operands can never fit the operator.
  ValueId add(Op op, std::vector<ValueId> inputs = {});

  // Throws `Error` if the condition can never hold.
  void require(const Size& condition, std::string_view reason);

  void add_output(ValueId value) { outputs_.push_back(value); }

  // Sets the origin of the nodes and checks that are added from now on.
  void set_origin(OriginPtr origin) { origin_ = std::move(origin); }

  // Drops the nodes, other than inputs, that no output needs, and renumbers the rest.
  void drop_unused_nodes();

  // A graph with these symbols and checks and no nodes, for a pass to fill.
  Graph without_nodes() const;

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](ValueId value) const { return nodes_[value]; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }
  const std::vector<Symbol>& symbols() const { return symbols_; }
  const std::vector<Check>& checks() const { return checks_; }

  // For each value, the nodes that read it, once for each read. An output counts as reader -1.
  std::vector<std::vector<ValueId>> readers() const;

 private:
  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<Symbol> symbols_;
  std::vector<Check> checks_;
  std::unordered_set<std::string> required_;
  OriginPtr origin_;
};

}  // namespace fusee::detail
