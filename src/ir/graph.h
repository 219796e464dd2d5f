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
  bool in_scope = true;  // Whether a node that is added now may read it.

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
  ValueId before = 0;  // The node before which a late check is tested.
};

// An integer that is known only at a call. It takes its value from an input's shape or, if
// `scalar_input` is set, from the one element of that input. One that is `from_data` gets it
// from a `bind` or a `receive` instead.
struct Symbol {
  Range range;
  int scalar_input = -1;
  bool from_data = false;
};

inline constexpr size_t deepest_nesting = 64;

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

  // How much of each thing a graph holds.
  struct Checkpoint {
    size_t nodes, inputs, symbols, checks, late_checks, late_required, open;
  };
  Checkpoint checkpoint() const;

  // Takes back all that was added since, which may have started blocks but ended no older one.
  void roll_back(const Checkpoint& to);

  // Drops the nodes, other than inputs and control, that no output needs, and renumbers the rest.
  void drop_unused_nodes();

  // A graph with these symbols and checks, and no nodes or late checks, for a pass to fill.
  Graph without_nodes() const;

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](ValueId value) const { return nodes_[value]; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }
  const std::vector<Symbol>& symbols() const { return symbols_; }
  const std::vector<Check>& checks() const { return checks_; }

  // The checks that lie in a block or hold a symbol from data, and so are tested when reached.
  const std::vector<Check>& late_checks() const { return late_checks_; }

  // Whether it has no control and no late check. Backends are given no other graphs.
  bool is_straight() const;

  // Whether every block has ended and every value that one hands on has been received.
  bool is_complete() const { return open_.empty() && to_receive_.empty(); }

  // For each value, the nodes that read it, once for each read. An output counts as reader -1.
  std::vector<std::vector<ValueId>> readers() const;

 private:
  struct OpenBlock {
    ValueId start;      // Its `if`, `else`, `loop` or `while`.
    ValueId handed;     // The `else` or `loop` whose operands those of the `end` must match.
    size_t late_known;  // The size of `late_required_` at its start.
  };

  // Throws `Error` unless the node may come next, and follows the block that it starts or ends.
  void nest(const Node& node);
  void leave_block();

  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<Symbol> symbols_;
  std::vector<Check> checks_;
  std::vector<Check> late_checks_;
  std::unordered_set<std::string> required_;
  std::vector<Size> late_required_;
  std::vector<OpenBlock> open_;
  std::vector<ValueId> to_receive_;  // The last comes first.
  OriginPtr origin_;
};

}  // namespace fusee::detail
