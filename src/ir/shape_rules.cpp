#include "ir/shape_rules.h"

#include <algorithm>

#include "fusee/error.h"

namespace fusee::detail {
namespace {

// One call operator for each IR operator, over the operands' types.
class Rules {
 public:
  Rules(Graph& graph, std::span<const ValueId> operands) : graph_(graph), operands_(operands) {}

  Type operator()(const op::Input& op) { return source(op.type.dtype, op.type.shape); }
  Type operator()(const op::Constant& op) {
    return source(op.value.dtype(), to_shape(op.value.shape()));
  }
  Type operator()(const op::SizeValue&) { return source(i64, {}); }
  Type operator()(const op::Iota& op) { return source(i64, {op.length}); }

  Type operator()(const op::Reshape& op) {
    const Type& x = only();
    natural(op.shape);
    same(product(x.shape), product(op.shape), "a reshape keeps the number of elements");
    return {x.dtype, op.shape};
  }

  Type operator()(const op::Transpose& op) {
    const Type& x = only();
    Axes sorted = op.order;
    std::ranges::sort(sorted);
    demand(std::ssize(sorted) == x.rank(), "the order must name every axis");
    ascending_axes(x, sorted);
    Type result{x.dtype, {}};
    for (int axis : op.order) result.shape.push_back(x.shape[axis]);
    return result;
  }

  Type operator()(const op::Broadcast& op) {
    natural(op.shape);
    broadcasts_to(only().shape, op.shape);
    return {only().dtype, op.shape};
  }

  Type operator()(const op::Slice& op) {
    Type result = only();
    within(size(result, op.axis), op.start, op.length, op.step);
    result.shape[op.axis] = op.length;
    return result;
  }

  Type operator()(const op::Concat& op) {
    demand(!operands_.empty(), "it needs an operand");
    Type result = operand(0);
    for (size_t i = 1; i < operands_.size(); ++i) {
      same_but_on_axis(result, operand(i), op.axis);
      result.shape[op.axis] = size(result, op.axis) + operand(i).shape[op.axis];
    }
    size(result, op.axis);
    return result;
  }

  Type operator()(const op::Pad& op) {
    count(2);
    Type result = operand(0);
    demand(operand(1) == Type{result.dtype, {}}, "the fill must be 0-d and of the same dtype");
    demand(op.before.size() == result.shape.size() && op.after.size() == result.shape.size(),
           "it needs two amounts for each axis");
    natural(op.before);
    natural(op.after);
    for (int axis = 0; axis < result.rank(); ++axis) {
      result.shape[axis] = op.before[axis] + result.shape[axis] + op.after[axis];
    }
    return result;
  }

  Type operator()(const op::UpdateSlice& op) {
    count(2);
    same_but_on_axis(operand(0), operand(1), op.axis);
    within(operand(0).shape[op.axis], op.start, operand(1).shape[op.axis], op.step);
    return operand(0);
  }

  Type operator()(const op::Take& op) {
    count(2);
    Type result = operand(0);
    size(result, op.axis);
    const Shape& picked = indices().shape;
    result.shape.insert(result.shape.erase(result.shape.begin() + op.axis), picked.begin(),
                        picked.end());
    return result;
  }

  Type operator()(const op::Gather& op) {
    count(2);
    indices_fit(op.axis);
    return {operand(0).dtype, indices().shape};
  }

  Type operator()(const op::Scatter& op) {
    count(3);
    indices_fit(op.axis);
    same_but_on_axis({operand(0).dtype, indices().shape}, operand(2), op.axis);
    same(indices().shape[op.axis], operand(2).shape[op.axis], "each index has one update");
    if (op.combine >= Combine::max) takes(Takes::ordered, operand(0));
    return operand(0);
  }

  Type operator()(const op::Bitcast& op) {
    Type result{op.dtype, only().shape};
    const int64_t from = element_size(only().dtype);
    const int64_t to = element_size(op.dtype);
    if (from == to) return result;
    demand(result.rank() > 0, "a 0-d tensor cannot change width");
    const Size bytes = result.shape.back() * from;
    same(floor_mod(bytes, to), 0, "the last axis holds whole elements of the new dtype");
    result.shape.back() = floor_div(bytes, to);
    return result;
  }

  Type operator()(const op::Count&) {
    demand(only().dtype == boolean, "it takes bool");
    return {i64, {}};
  }

  Type operator()(const op::Repeat& op) {
    demand(only().rank() == 1 && (only().dtype == boolean || only().dtype == i64),
           "it takes one axis of bool or int64");
    natural({op.length});
    return {i64, {op.length}};
  }

  Type operator()(const op::Random& op) {
    demand(only() == Type{i64, {}}, "the seed must be a 0-d int64");
    demand(op.dtype == i64 || op.dtype == f32 || op.dtype == f64, "it has no such dtype");
    natural(op.shape);
    return {op.dtype, op.shape};
  }

  Type operator()(const op::Seed&) { return source(i64, {}); }
  Type operator()(const op::Assert&) { return condition(); }
  Type operator()(const op::If&) { return condition(); }
  Type operator()(const op::While&) { return condition(); }
  Type operator()(const op::Control&) { return {boolean, {}}; }

  Type operator()(const op::Bind&) {
    demand(only() == Type{i64, {}}, "it takes a 0-d int64");
    return only();
  }

  // The runtime compares the sizes with those of the tensor that comes.
  Type operator()(const op::Receive& op) {
    count(0);
    return op.type;
  }

  Type operator()(const op::Elementwise& op) {
    count(describe(op.fn).operands);
    const size_t first = op.fn == Fn::select ? 1 : 0;
    if (first == 1) demand(operand(0).dtype == boolean, "the condition must be bool");
    one_dtype(first, operands_.size());
    takes(describe(op.fn).takes, operand(first));
    Shape shape = operand(0).shape;
    for (size_t i = 1; i < operands_.size(); ++i) {
      shape = broadcast_shapes(graph_, shape, operand(i).shape);
    }
    return {is_comparison(op.fn) ? boolean : operand(first).dtype, shape};
  }

  Type operator()(const op::Convert& op) { return {op.dtype, only().shape}; }

  Type operator()(const op::Reduce& op) {
    Type result = only();
    ascending_axes(result, op.axes);
    const bool compares = op.kind >= Reduction::max;
    if (compares) takes(Takes::ordered, result);
    for (int axis : op.axes) {
      if (compares) graph_.require(less(0, result.shape[axis]), "a max or min has an element");
      result.shape[axis] = 1;
    }
    if (op.kind >= Reduction::argmax) {
      demand(op.axes.size() == 1, "a position is found along one axis");
      result.dtype = i64;
    }
    return result;
  }

  Type operator()(const op::Scan& op) {
    size(only(), op.axis);
    demand(op.kind < Reduction::argmax, "it finds no positions");
    if (op.kind >= Reduction::max) takes(Takes::ordered, only());
    return only();
  }

  Type operator()(const op::LogScan& op) {
    size(only(), op.axis);
    takes(Takes::floats, only());
    return only();
  }

  Type operator()(const op::Search&) {
    count(2);
    takes(Takes::ordered, operand(0));
    demand(operand(0).rank() == 2, "operands must have two axes");
    same_but_on_axis(operand(0), operand(1), 1);
    return {i64, operand(1).shape};
  }

  Type operator()(const op::Argsort& op) {
    takes(Takes::ordered, only());
    natural({op.count});
    graph_.require(less_equal(op.count, size(only(), op.axis)),
                   "no more elements are selected than there are");
    Type result{i64, only().shape};
    result.shape[op.axis] = op.count;
    return result;
  }

  Type operator()(const op::Matmul&) {
    count(2);
    one_dtype(0, 2);
    const Shape& a = operand(0).shape;
    const Shape& b = operand(1).shape;
    takes(Takes::numbers, operand(0));
    demand(a.size() >= 2 && b.size() >= 2, "operands need at least two axes");
    same(a.back(), b[b.size() - 2], "the inner sizes of a matrix product agree");
    Shape shape = broadcast_shapes(graph_, {a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
    shape.push_back(a[a.size() - 2]);
    shape.push_back(b.back());
    return {operand(0).dtype, shape};
  }

  Type operator()(const op::Conv& op) {
    count(2);
    one_dtype(0, 2);
    const Type& x = operand(0);
    const Shape& weight = operand(1).shape;
    takes(Takes::numbers, x);
    demand(x.rank() >= 3 && weight.size() == x.shape.size(), "the ranks must agree, from 3 up");
    demand(op.groups > 0, "groups must be positive");
    same(x.shape.back(), weight[1] * op.groups, "a convolution's input has its weight's channels");
    same(floor_mod(weight[0], op.groups), 0, "a convolution's groups divide its filters");
    Type result = slide(x, std::span(weight).subspan(2), op.sliding);
    result.shape.back() = weight[0];
    return result;
  }

  Type operator()(const op::Pool& op) {
    demand(op.kind == Reduction::sum || op.kind == Reduction::max, "it takes a sum or a max");
    takes(Takes::reals, only());
    return slide(only(), Shape(op.extent.begin(), op.extent.end()), op.sliding);
  }

  Type operator()(const op::Fft& op) {
    Type result = only();
    const bool single = result.dtype == f32 || result.dtype == c64;
    const DType real = single ? f32 : f64, complex = single ? c64 : c128;
    demand(result.dtype == (op.kind == Fourier::from_real ? real : complex),
           "it does not take this dtype");
    graph_.require(less(0, op.points), "a Fourier transform has a point");
    const Size bins = floor_div(op.points, 2) + 1;
    same(size(result, result.rank() - 1), op.kind == Fourier::to_real ? bins : op.points,
         "a Fourier transform is given its number of points");
    result.shape.back() = op.kind == Fourier::from_real ? bins : op.points;
    result.dtype = op.kind == Fourier::to_real ? real : complex;
    return result;
  }

  Type operator()(const op::Linalg& op) {
    using enum Routine;
    count(op.routine == reflect ? 3 : op.routine == solve_lower ? 2 : 1);
    Type result = operand(operands_.size() - 1);
    demand(result.rank() >= 2, "operands need at least two axes");
    demand(op.routine == unswap ? result.dtype == i64 : result.dtype >= f32,
           "it does not take this dtype");
    const int row = result.rank() - 2, column = row + 1;
    Size& rows = result.shape[row];
    const Type& a = operand(0);
    same_but_on_axis(a, result, column);
    if (op.routine == lu || op.routine == qr) {
      rows = rows + 1;
    } else if (op.routine == unswap) {
      same(rows, 1, "swaps stand in one row");
    } else if (op.routine == reflect) {
      same_but_on_axis(a, operand(1), row);
      same(operand(1).shape[row], 1, "factors stand in one row");
      graph_.require(less_equal(a.shape[column], rows), "there are no more reflectors than rows");
    } else {
      same(a.shape[row], a.shape[column], "the matrix is square");
      if (op.routine == eigh || op.routine == svd) rows = rows * (op.routine == svd ? 2 : 1) + 1;
    }
    return result;
  }

  Type operator()(const op::Blend& op) {
    count(3);
    Type result = operand(0);
    takes(Takes::floats, result);
    graph_.require(less(0, size(result, op.axis)), "there is an element to blend");
    demand(indices().rank() == 2, "the indices must have two axes");
    same_but_on_axis({result.dtype, indices().shape}, operand(2), 0);
    same(indices().shape[0], operand(2).shape[0], "each index has one weight");
    result.shape[op.axis] = indices().shape[1];
    return result;
  }

  Type operator()(const op::Softmax& op) {
    size(only(), op.axis);
    takes(Takes::floats, only());
    return only();
  }

  Type operator()(const op::RoundBlocks& op) {
    demand(only().dtype == f32 && only().rank() > 0, "it takes float32 with an axis");
    demand(op.total > 0, "the total must be positive");
    return only();
  }

  Type operator()(const op::Quantise& op) {
    count(3);
    one_dtype(0, 3);
    demand(operand(0).dtype == f32, "it takes float32");
    demand(includes(Takes::reals, op.dtype), "it gives a real dtype");
    demand(op.low <= op.high, "its range is empty");
    for (size_t i : {1, 2}) broadcasts_to(operand(i).shape, operand(0).shape);
    return {op.dtype, operand(0).shape};
  }

  Type operator()(const op::Dequantise& op) {
    count(3);
    for (size_t i : {0, 1, 2}) takes(Takes::reals, operand(i));
    demand(op.per_byte == 1 || op.per_byte == 2 || op.per_byte == 4, "a byte holds 1, 2 or 4");
    demand(op.per_byte == 1 || operand(0).dtype == u8, "packed values must be uint8");
    demand(op.group >= 0, "the group must not be negative");
    Shape shape = operand(0).shape;
    demand(!shape.empty() || (op.per_byte == 1 && op.group == 0), "it needs an axis");
    if (op.per_byte > 1) shape.back() = shape.back() * op.per_byte;
    Shape groups = shape;
    if (op.group > 0) {
      same(floor_mod(shape.back(), op.group), 0, "the group divides the last axis");
      groups.back() = floor_div(shape.back(), op.group);
    }
    for (size_t i : {1, 2}) broadcasts_to(operand(i).shape, groups);
    return {f32, shape};
  }

  Type operator()(const op::Norm&) {
    count(3);
    one_dtype(0, 3);
    const Type& x = operand(0);
    takes(Takes::floats, x);
    for (size_t i : {1, 2}) {
      demand(operand(i).rank() == 1, "the weight and the bias must have one axis");
      same(operand(i).shape[0], size(x, x.rank() - 1), "a norm has a weight for each channel");
    }
    return x;
  }

  Type operator()(const op::Attention&) {
    if (operands_.size() != 4) count(3);
    one_dtype(0, 3);
    takes(Takes::floats, operand(0));
    for (size_t i = 0; i < operands_.size(); ++i) {
      demand(operand(i).rank() == 4, "operands must have four axes");
    }
    const Shape& q = operand(0).shape;
    const Shape& k = operand(1).shape;
    const Shape& v = operand(2).shape;
    same_but_on_axis(operand(1), operand(2), 3);
    same(q[0], k[0], "queries and keys have one batch size");
    same(q[3], k[3], "queries and keys have one width");
    graph_.require(less(0, k[2]), "attention has a head");
    same(floor_mod(q[2], k[2]), 0, "the key heads divide the query heads");
    if (operands_.size() == 4) {
      const Type& mask = operand(3);
      demand(mask.dtype == boolean || mask.dtype == operand(0).dtype,
             "the mask must be bool or of the queries' dtype");
      broadcasts_to(mask.shape, {q[0], q[2], q[1], k[1]});
    }
    return {operand(0).dtype, {q[0], q[1], q[2], v[3]}};
  }

 private:
  static void demand(bool holds, std::string_view otherwise) {
    if (!holds) throw Error(std::string(otherwise));
  }
  static void takes(Takes kinds, const Type& x) {
    if (!includes(kinds, x.dtype)) throw Error(cat("it does not take ", x.dtype));
  }
  static Size size(const Type& x, int axis) {
    if (axis < 0 || axis >= x.rank()) throw Error(cat("there is no axis ", axis));
    return x.shape[axis];
  }
  static void ascending_axes(const Type& x, const Axes& axes) {
    for (size_t i = 0; i < axes.size(); ++i) {
      size(x, axes[i]);
      demand(i == 0 || axes[i - 1] < axes[i], "axes must ascend without repeats");
    }
  }

  void count(size_t expected) const {
    if (operands_.size() != expected) throw Error(cat("it takes ", expected, " operands"));
  }
  const Type& operand(size_t index) const { return graph_[operands_[index]].type; }
  const Type& only() const {
    count(1);
    return operand(0);
  }
  const Type& condition() const {
    demand(only() == Type{boolean, {}}, "the condition must be a 0-d bool");
    return only();
  }
  const Type& indices() const {
    demand(operand(1).dtype == i64, "indices must be int64");
    return operand(1);
  }
  void one_dtype(size_t first, size_t end) const {
    for (size_t i = first + 1; i < end; ++i) {
      demand(operand(i).dtype == operand(first).dtype, "the dtypes must agree");
    }
  }

  Type source(DType dtype, const Shape& shape) {
    count(0);
    natural(shape);
    return {dtype, shape};
  }
  void same(const Size& a, const Size& b, std::string_view reason) {
    graph_.require(equal(a, b), reason);
  }
  void natural(const Shape& sizes) {
    for (const Size& size : sizes) graph_.require(less_equal(0, size), "a size is not negative");
  }

  void same_but_on_axis(const Type& a, const Type& b, int axis) {
    demand(a.dtype == b.dtype && a.rank() == b.rank(), "the dtypes and ranks must agree");
    size(a, axis);
    for (int other = 0; other < a.rank(); ++other) {
      if (other != axis) same(a.shape[other], b.shape[other], "the other axes agree");
    }
  }

  void broadcasts_to(const Shape& from, const Shape& to) {
    demand(from.size() <= to.size(), "broadcasting cannot drop axes");
    for (size_t back = 1; back <= from.size(); ++back) {
      const Size& size = from[from.size() - back];
      graph_.require(either(equal(size, 1), equal(size, to[to.size() - back])), "sizes broadcast");
    }
  }

  void within(const Size& size, const Size& start, const Size& length, int64_t step) {
    demand(step != 0, "the step must not be zero");
    natural({length});
    const Size end = start + (length - 1) * step;
    const Size inside = step > 0 ? both(less_equal(0, start), less(end, size))
                                 : both(less_equal(0, end), less(start, size));
    graph_.require(either(inside, equal(length, 0)), "a slice lies within its axis");
  }

  void indices_fit(int axis) {
    const Type& x = operand(0);
    demand(indices().rank() == x.rank(), "the indices must have the same rank");
    size(x, axis);
    for (int other = 0; other < x.rank(); ++other) {
      if (other == axis) continue;
      graph_.require(less_equal(indices().shape[other], x.shape[other]),
                     "indices are no larger than what they index");
    }
  }

  Type slide(Type x, std::span<const Size> extents, const op::Sliding& sliding) {
    const size_t axes = extents.size();
    demand(axes >= 1 && axes <= 3 && x.shape.size() == axes + 2, "it takes 1 to 3 spatial axes");
    demand(sliding.stride.size() == axes && sliding.dilation.size() == axes &&
               sliding.before.size() == axes && sliding.after.size() == axes,
           "it needs a stride, a dilation and padding for each spatial axis");
    natural(sliding.before);
    natural(sliding.after);
    for (size_t i = 0; i < axes; ++i) {
      demand(sliding.stride[i] > 0 && sliding.dilation[i] > 0, "steps must be positive");
      graph_.require(less(0, extents[i]), "a window has an element");
      const Size slack = x.shape[i + 1] + sliding.before[i] + sliding.after[i] -
                         (extents[i] - 1) * sliding.dilation[i] - 1;
      graph_.require(less_equal(0, slack), "the window fits in the padded input");
      x.shape[i + 1] = floor_div(slack, sliding.stride[i]) + 1;
    }
    return x;
  }

  Graph& graph_;
  std::span<const ValueId> operands_;
};

Size broadcast_sizes(Graph& graph, const Size& a, const Size& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const Size a_stretches = equal(a, 1);
  const Size b_stretches = equal(b, 1);
  graph.require(either(equal(a, b), either(a_stretches, b_stretches)), "sizes broadcast");
  if (b.is_constant()) return b;
  if (a_stretches == 0) return a;
  return b_stretches == 0 ? b : choose(a_stretches, b, a);
}

}  // namespace

Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    result[result.size() - back] = broadcast_sizes(graph, a[a.size() - back], b[b.size() - back]);
  }
  return result;
}

Type infer_type(Graph& graph, const Op& op, std::span<const ValueId> operands) {
  try {
    return std::visit(Rules(graph, operands), op);
  } catch (const UnsupportedError&) {
    throw;
  } catch (const Error& error) {
    std::vector<Type> types;
    for (ValueId operand : operands) types.push_back(graph[operand].type);
    throw Error(cat(op_name(op), '(', join(types), "): ", error.what()));
  }
}

}  // namespace fusee::detail
