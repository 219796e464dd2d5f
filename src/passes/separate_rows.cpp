#include "passes/separate_rows.h"

#include <algorithm>

#include "core/element.h"
#include "fusee/error.h"
#include "passes/quantisation.h"

namespace fusee::detail {
namespace {

// How a value of the whole call holds that of the part, which starts at row r.
struct Rows {
  int axis = -1;      // Or none: the value is the same in both calls.
  int64_t step = 0;   // Position i of the axis belongs to row i / step % rows.
  int64_t shift = 0;  // Elements are larger by r * shift, as those of `arange(rows)` are.

  bool shared() const { return axis < 0; }
  Rows on(int other) const { return shared() ? *this : Rows{other, step, shift}; }
  bool operator==(const Rows&) const = default;
};

struct Fact {
  Rows rows;
  std::optional<Range> bounds;  // Of an int64 value in the part.
};

// Small enough that no sum or product of two overflows.
std::optional<Range> bounded(int64_t least, int64_t most) {
  constexpr int64_t limit = int64_t{1} << 31;
  if (least < 0 || least > most || most >= limit) return std::nullopt;
  return Range{least, most};
}

// One call operator for each IR operator that is understood.
class Proof {
 public:
  Proof(const Graph& graph, const RowsCall& whole, const RowsCall& part)
      : graph_(graph), whole_(whole), part_(part) {}

  Axes run() {
    for (ValueId value = 0; value < graph_.size(); ++value) {
      node_ = &graph_[value];
      const Fact fact = std::visit(*this, node_->op);
      check_shape(fact.rows);
      facts_.push_back(fact);
    }
    Axes axes;
    for (ValueId output : graph_.outputs()) {
      node_ = &graph_[output];
      const Rows& rows = facts_[output].rows;
      demand(rows.shift == 0 && (rows.shared() || is_outermost(output)));
      axes.push_back(rows.axis);
    }
    return axes;
  }

  Fact operator()(const auto& /*unknown*/) const { refuse(); }

  Fact operator()(const op::Input&) const {
    demand(grown() <= 0);
    return {repeated(), {}};
  }
  Fact operator()(const op::Constant& op) const {
    if (op.value.dtype() != i64 || op.value.numel() != 1) return {};
    const auto value = read_element<int64_t>(op.value);
    return {{}, bounded(value, value)};
  }
  Fact operator()(const op::SizeValue& op) const {
    const int64_t value = same(op.value);
    return {{}, bounded(value, value)};
  }
  Fact operator()(const op::Iota& op) const {
    Rows rows = repeated();
    rows.shift = rows.step;
    return {rows, bounded(0, op.length.evaluate(part_.symbols) - 1)};
  }

  Fact operator()(const op::Reshape& op) const {
    auto [rows, bounds] = operand(0);
    if (rows.shared()) return operand(0);
    const int64_t stride = rows.step * elements_after(shape(0), rows.axis);
    rows.axis = grown();
    const int64_t after = elements_after(op.shape, rows.axis);
    demand(rows.axis >= 0 && after > 0 && stride % after == 0);
    rows.step = stride / after;
    return {rows, bounds};
  }
  Fact operator()(const op::Transpose& op) const {
    const auto& [rows, bounds] = operand(0);
    const auto axis = std::ranges::find(op.order, rows.axis) - op.order.begin();
    return {rows.on(static_cast<int>(axis)), bounds};
  }
  Fact operator()(const op::Broadcast&) const {
    return {operand(0).rows.shared() ? repeated() : aligned(0), operand(0).bounds};
  }
  Fact operator()(const op::Slice& op) const {
    const int64_t start = same(op.start);
    if (operand(0).rows.axis == op.axis) {
      demand(start == 0 && op.step == 1 && in_whole(op.length) == in_whole(shape(0)[op.axis]));
    }
    return operand(0);
  }

  Fact operator()(const op::Concat& op) const { return apart_from(op.axis, alike()); }
  Fact operator()(const op::UpdateSlice& op) const {
    same(op.start);
    return apart_from(op.axis, alike());
  }
  Fact operator()(const op::Pad& op) const {
    const Rows rows = first_alone();
    for (int axis = 0; axis < rank(); ++axis) {
      const int64_t amount = same(op.before[axis]) + same(op.after[axis]);
      demand(axis != rows.axis || amount == 0);
    }
    return {rows, {}};
  }
  Fact operator()(const op::Take& op) const {
    const auto& [x, bounds] = operand(0);
    const auto& [indices, reach] = operand(1);
    if (x.axis == op.axis) {
      // As in `x[arange(rows), i]`: no index may lead to another call's rows.
      demand(indices.shift == x.step && is_outermost(node_->inputs[0]) && reach &&
             reach->max < x.step * part_.rows);
      return {{op.axis + indices.axis, indices.step, x.shift}, bounds};
    }
    demand(indices.shift == 0 && (x.shared() || indices.shared()));
    if (x.shared()) return {indices.on(op.axis + indices.axis), bounds};
    return {x.axis < op.axis ? x : x.on(x.axis + added_axes(0)), bounds};
  }
  Fact operator()(const op::Gather& op) const {
    if (operand(0).rows.shared() && operand(1).rows.axis == op.axis) return {plain(1), {}};
    return apart_from(op.axis, alike());
  }
  Fact operator()(const op::Scatter& op) const { return apart_from(op.axis, alike()); }

  Fact operator()(const op::Elementwise& op) const {
    const bool adds = op.fn == Fn::add;
    if ((adds || op.fn == Fn::mul) && operand(0).bounds && operand(1).bounds) {
      return adds ? sum_of_positions() : product_of_positions();
    }
    return {broadcast_plainly(), {}};
  }
  Fact operator()(const op::Convert& op) const {
    return op.dtype == i64 && operand(0).bounds ? operand(0) : Fact{plain(0), {}};
  }
  Fact operator()(const op::Reduce& op) const {
    demand(std::ranges::count(op.axes, plain(0).axis) == 0);
    return {plain(0), {}};
  }
  Fact operator()(const op::Scan& op) const { return apart_from(op.axis, first_alone()); }
  Fact operator()(const op::LogScan& op) const { return apart_from(op.axis, first_alone()); }
  Fact operator()(const op::Argsort& op) const { return apart_from(op.axis, first_alone()); }
  Fact operator()(const op::Softmax& op) const { return apart_from(op.axis, first_alone()); }
  Fact operator()(const op::Blend& op) const { return apart_from(op.axis, first_alone()); }
  Fact operator()(const op::Bitcast&) const { return apart_from(rank() - 1, first_alone()); }
  Fact operator()(const op::Norm&) const { return apart_from(rank() - 1, first_alone()); }
  Fact operator()(const op::RoundBlocks&) const { return apart_from(rank() - 1, first_alone()); }
  Fact operator()(const op::Quantise&) const { return {broadcast_plainly(), {}}; }
  Fact operator()(const op::Dequantise&) const {
    const Rows rows = broadcast_plainly();
    return acts_on_elements(*node_) ? Fact{rows, {}} : apart_from(rank() - 1, rows);
  }
  Fact operator()(const op::Fft& op) const {
    same(op.points);
    return apart_from(rank() - 1, first_alone());
  }
  Fact operator()(const op::Matmul&) const {
    demand(aligned(0).axis != rank() - 1 && aligned(1).axis != rank() - 2);
    return {broadcast_plainly(), {}};
  }
  Fact operator()(const op::Conv& op) const { return slide(op.sliding); }
  Fact operator()(const op::Pool& op) const { return slide(op.sliding); }
  Fact operator()(const op::Attention&) const {
    const Rows rows = broadcast_plainly();
    demand(rows.axis <= 0);
    return {rows, {}};
  }

 private:
  [[noreturn]] void refuse() const {
    throw UnsupportedError(
        cat(op_name(node_->op), located(node_->origin), " may depend on the rest of the batch."));
  }
  void demand(bool holds) const {
    if (!holds) refuse();
  }

  const Fact& operand(size_t index) const { return facts_[node_->inputs[index]]; }
  const Shape& shape(size_t index) const { return graph_[node_->inputs[index]].type.shape; }
  int rank() const { return node_->type.rank(); }
  int added_axes(size_t index) const { return rank() - static_cast<int>(shape(index).size()); }
  int64_t in_whole(const Size& size) const { return size.evaluate(whole_.symbols); }
  bool differs(const Size& size) const { return in_whole(size) != size.evaluate(part_.symbols); }

  int64_t same(const Size& size) const {
    demand(!differs(size));
    return in_whole(size);
  }

  int64_t elements_after(const Shape& sizes, int axis) const {
    int64_t count = 1;
    for (const Size& size : std::span(sizes).subspan(axis + 1)) count *= in_whole(size);
    return count;
  }

  // Whether each row's positions on its axis are one run.
  bool is_outermost(ValueId value) const {
    const Rows& rows = facts_[value].rows;
    return in_whole(graph_[value].type.shape[rows.axis]) == rows.step * whole_.rows;
  }

  // The result's first axis whose size differs between the calls, or -1.
  int grown() const {
    for (int axis = 0; axis < rank(); ++axis) {
      if (differs(node_->type.shape[axis])) return axis;
    }
    return -1;
  }

  // For a result that is laid out afresh along the batch.
  Rows repeated() const {
    const int axis = grown();
    return axis < 0 ? Rows{} : Rows{axis, in_whole(node_->type.shape[axis]) / whole_.rows};
  }

  // The rules leave it to this that nothing is stretched over the rows, or cut to their number.
  void check_shape(const Rows& rows) const {
    for (int axis = 0; axis < rank(); ++axis) {
      const Size& size = node_->type.shape[axis];
      if (axis != rows.axis) {
        same(size);
        continue;
      }
      const int64_t each = in_whole(size) / whole_.rows;
      demand(each > 0 && rows.step > 0 && each % rows.step == 0 &&
             in_whole(size) == each * whole_.rows &&
             size.evaluate(part_.symbols) == each * part_.rows);
    }
  }

  Rows plain(size_t index) const {
    demand(operand(index).rows.shift == 0);
    return operand(index).rows;
  }

  Rows aligned(size_t index) const {
    const Rows& rows = operand(index).rows;
    return rows.on(rows.axis + added_axes(index));
  }

  Rows alike() const {
    for (size_t i = 1; i < node_->inputs.size(); ++i) demand(plain(i) == plain(0));
    return plain(0);
  }

  Rows first_alone() const {
    for (size_t i = 1; i < node_->inputs.size(); ++i) demand(plain(i).shared());
    return plain(0);
  }

  // Without a shift.
  Rows broadcast_together() const {
    Rows common;
    for (size_t i = 0; i < node_->inputs.size(); ++i) {
      const Rows rows{aligned(i).axis, aligned(i).step};
      demand(rows.shared() || common.shared() || rows == common);
      if (!rows.shared()) common = rows;
    }
    return common;
  }

  Rows broadcast_plainly() const {
    for (size_t i = 0; i < node_->inputs.size(); ++i) plain(i);
    return broadcast_together();
  }

  Fact apart_from(int axis, const Rows& rows) const {
    demand(rows.shared() || rows.axis != axis);
    return {rows, {}};
  }

  Fact slide(const op::Sliding& sliding) const {
    for (const Size& amount : sliding.before) same(amount);
    for (const Size& amount : sliding.after) same(amount);
    demand(first_alone().axis <= 0);
    return {plain(0), {}};
  }

  Fact sum_of_positions() const {
    const Range a = operand(0).bounds.value_or(Range{}), b = operand(1).bounds.value_or(Range{});
    return position(operand(0).rows.shift + operand(1).rows.shift, a.min + b.min, a.max + b.max);
  }

  Fact product_of_positions() const {
    const Range a = operand(0).bounds.value_or(Range{}), b = operand(1).bounds.value_or(Range{});
    const auto scaled = [&](size_t index, const Range& factor) {
      const int64_t shift = operand(index).rows.shift;
      demand(shift == 0 || (operand(1 - index).rows.shared() && factor.min == factor.max));
      demand(bounded(0, shift).has_value());
      return shift * factor.max;
    };
    return position(scaled(0, b) + scaled(1, a), a.min * b.min, a.max * b.max);
  }

  Fact position(int64_t shift, int64_t least, int64_t most) const {
    demand(bounded(0, shift).has_value());
    Rows rows = broadcast_together();
    rows.shift = shift;
    return {rows, bounded(least, most)};
  }

  const Graph& graph_;
  RowsCall whole_;
  RowsCall part_;
  std::vector<Fact> facts_;
  const Node* node_ = nullptr;
};

}  // namespace

Axes row_axes(const Graph& graph, const RowsCall& whole, const RowsCall& part) {
  if (part.rows < 1 || part.rows >= whole.rows) {
    throw InputError("A part has at least one row, and fewer than the whole.");
  }
  if (!graph.is_straight()) {
    throw UnsupportedError("It has a branch, a loop, a check or a size from data, or is random.");
  }
  return Proof(graph, whole, part).run();
}

}  // namespace fusee::detail
