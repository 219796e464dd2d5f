#include "runtime/planning/loops.h"

namespace fusee::detail {
namespace {

class Rules {
 public:
  Rules(const Graph& graph, const Node& node, Bindings symbols, const Loops& result,
        LoopSet& pinned)
      : symbols_(symbols),
        result_(result),
        shape_(evaluate(node.type.shape, symbols)),
        pinned_(pinned) {
    for (ValueId input : node.inputs) {
      shapes_.push_back(evaluate(graph[input].type.shape, symbols));
      operands.push_back(Loops::filled(shapes_.back().size(), no_loop));
    }
  }

  std::vector<Loops> operands;

  void apply(const op::Elementwise& /*op*/) { align_all(); }
  void apply(const op::Convert& /*op*/) { align_all(); }
  void apply(const op::Quantise& /*op*/) { align_all(); }
  void apply(const op::Broadcast& /*op*/) { align_all(); }
  void apply(const op::Reduce& /*op*/) { align_all(); }  // No loop runs along an axis of 1.
  void apply(const op::Slice& op) { align_but(op.axis); }
  void apply(const op::Concat& op) { align_but(op.axis); }
  void apply(const op::Softmax& op) { align_but(op.axis); }
  void apply(const op::Scan& op) { align_but(op.axis); }
  void apply(const op::LogScan& op) { align_but(op.axis); }
  void apply(const op::Argsort& op) { align_but(op.axis); }
  void apply(const op::Norm& /*op*/) { align_but(rank() - 1); }
  void apply(const op::Fft& /*op*/) { align_but(rank() - 1); }

  void apply(const op::Dequantise& op) {
    if (op.per_byte > 1 || op.group > 0) pin(rank() - 1);
    align_all();
  }

  void apply(const op::Bitcast& /*op*/) {
    if (shapes_[0] != shape_) pin(rank() - 1);
    align_all();
  }

  void apply(const op::Linalg& /*op*/) {
    pin(rank() - 2);
    align_but(rank() - 1);
  }

  void apply(const op::Pad& op) {
    for (int axis = 0; axis < rank(); ++axis) {
      if (shapes_[0][axis] != shape_[axis] || op.before[axis].evaluate(symbols_) != 0) pin(axis);
    }
    align_all();
  }

  // Its kernel takes a dense source, so either the source is cut or the taps are.
  void apply(const op::Blend& op) {
    const bool cuts_taps = shapes_[1].product() > shapes_[0].product();
    for (int axis = 0; axis < rank(); ++axis) {
      if ((axis == op.axis) != cuts_taps) pin(axis);
      if (axis != op.axis) follow(0, axis, axis);
    }
    follow(1, 1, op.axis);
    follow(2, 1, op.axis);
  }

  void apply(const op::Transpose& op) {
    for (int axis = 0; axis < rank(); ++axis) follow(0, op.order[axis], axis);
  }

  // Two axes that have the same number of elements before them are both outermost in what is left.
  void apply(const op::Reshape& /*op*/) {
    const Dims& from = shapes_[0];
    size_t source = 0;
    int64_t before = 1, before_source = 1;
    for (int axis = 0; axis < rank(); before *= shape_[axis++]) {
      while (source < from.size() && (before_source < before || from[source] == 1)) {
        before_source *= from[source++];
      }
      if (result_[axis] == no_loop) continue;
      if (before_source == before && source < from.size()) {
        operands[0][source] = result_[axis];
      } else {
        pin(axis);
      }
    }
  }

  void apply(const op::Take& op) {
    const auto taken = static_cast<int>(shapes_[1].size());
    for (int axis = 0; axis < rank(); ++axis) {
      if (axis < op.axis) {
        follow(0, axis, axis);
      } else if (axis < op.axis + taken) {
        follow(1, axis - op.axis, axis);
      } else {
        follow(0, axis - taken + 1, axis);
      }
    }
  }

  void apply(const op::Gather& op) {
    align(1, 0, rank());
    align(0, 0, op.axis);
    align(0, op.axis + 1, rank());
  }

  void apply(const op::Matmul& /*op*/) {
    align(0, 0, rank() - 1);
    align(1, 0, rank() - 2);
    align(1, rank() - 1, rank());
  }

  void apply(const op::Attention& op) {
    if (op.causal) pin(1);
    pin(2);
    pin(3);
    for (size_t operand = 0; operand < operands.size(); ++operand) follow(operand, 0, 0);
    follow(0, 1, 1);
    if (operands.size() > 3) follow(3, 2, 1);
  }

 private:
  int rank() const { return static_cast<int>(shape_.size()); }

  void pin(int axis) {
    if (result_[axis] != no_loop) pinned_.set(result_[axis]);
    result_[axis] = no_loop;
  }

  // An operand's axis goes with one of the result, unless it is broadcast.
  void follow(size_t operand, int own, int axis) {
    const int64_t size = shapes_[operand][own];
    if (size == shape_[axis]) {
      operands[operand][own] = result_[axis];
    } else if (size != 1) {
      pin(axis);
    }
  }

  // Follows the result's axes from `first` to `end`, matching the two shapes from the right.
  void align(size_t operand, int first, int end) {
    const int missing = rank() - static_cast<int>(shapes_[operand].size());
    for (int axis = std::max(first, missing); axis < end; ++axis) {
      follow(operand, axis - missing, axis);
    }
  }

  void align_all() {
    for (size_t operand = 0; operand < operands.size(); ++operand) align(operand, 0, rank());
  }

  void align_but(int axis) {
    pin(axis);
    align_all();
  }

  Bindings symbols_;
  Loops result_;
  Dims shape_;
  std::vector<Dims> shapes_;
  LoopSet& pinned_;
};

}  // namespace

LoopSet set_of(const Loops& loops) {
  LoopSet set;
  for (const int64_t loop : loops) {
    if (loop != no_loop) set.set(loop);
  }
  return set;
}

Loops loops_along(const Dims& shape) {
  Loops loops;
  for (const int64_t size : shape) loops.push_back(size > 1 ? std::ssize(loops) : no_loop);
  return loops;
}

std::optional<std::vector<Loops>> operand_loops(const Graph& graph, const Node& node,
                                                Bindings symbols, const Loops& result,
                                                LoopSet& pinned) {
  Rules rules(graph, node, symbols, result, pinned);
  return std::visit(
      [&](const auto& op) -> std::optional<std::vector<Loops>> {
        if constexpr (requires { rules.apply(op); }) {
          rules.apply(op);
          return std::move(rules.operands);
        } else {
          return std::nullopt;
        }
      },
      static_cast<const AnyOp&>(node.op));
}

}  // namespace fusee::detail
