#pragma once

// The IR's operators as free functions. They promote nothing: operands must share a dtype.
// One that would change nothing, such as a reshape to the same shape, adds no node.

#include "ir/graph.h"

namespace fusee::detail {

struct Value {
  Graph* graph = nullptr;
  ValueId id = -1;

  // Adding a node moves the others, so these return copies.
  DType dtype() const { return (*graph)[id].type.dtype; }
  Shape shape() const { return (*graph)[id].type.shape; }
  int rank() const { return (*graph)[id].type.rank(); }
  Size size(int axis) const { return (*graph)[id].type.shape.at(axis < 0 ? axis + rank() : axis); }
  Size numel() const { return product((*graph)[id].type.shape); }

  // Valid until the next node is added.
  const Node& node() const { return (*graph)[id]; }
  Value operand(size_t index) const { return {graph, node().inputs.at(index)}; }
};

// Any operator that has operands.
Value emit(Op op, std::span<const Value> operands);
inline Value emit(Op op, std::initializer_list<Value> operands) {
  return emit(std::move(op), std::span(operands.begin(), operands.size()));
}

Value input(Graph& graph, std::string label, Type type);
Value constant(Graph& graph, Tensor value);
Value scalar(Graph& graph, DType dtype, double value);
Value size_value(Graph& graph, const Size& size);
Value iota(Graph& graph, const Size& length);
inline Value scalar_like(Value like, double value) {
  return scalar(*like.graph, like.dtype(), value);
}

Value reshape(Value x, const Shape& shape);
Value transpose(Value x, const Axes& order);
Value broadcast(Value x, const Shape& shape);
Value slice(Value x, int axis, const Size& start, const Size& length, int64_t step = 1);
Value concat(std::span<const Value> parts, int axis);
Value convert(Value x, DType dtype);
Value reduce(Value x, Reduction kind, Axes axes);

Value squeeze(Value x, const Axes& axes);
Value unsqueeze(Value x, int axis);
Value with_rank(Value x, int rank);  // Adds leading axes of size 1.
Value move_axis(Value x, int from, int to);
Value swap_axes(Value x, int a, int b);
Value flatten(Value x, int first, int last);  // Merges the axes from first to last.
Value mean(Value x, const Axes& axes);
Value positions(Value x, int axis);  // Each element's index on an axis, ready to broadcast.

inline Value apply(Fn fn, Value x) { return emit(op::Elementwise{fn}, {x}); }
inline Value apply(Fn fn, Value a, Value b) { return emit(op::Elementwise{fn}, {a, b}); }
inline Value apply(Fn fn, Value a, double b) { return apply(fn, a, scalar_like(a, b)); }
inline Value apply(Fn fn, double a, Value b) { return apply(fn, scalar_like(b, a), b); }
inline Value select(Value condition, Value then, Value otherwise) {
  return emit(op::Elementwise{Fn::select}, {condition, then, otherwise});
}
inline Value matmul(Value a, Value b) { return emit(op::Matmul{}, {a, b}); }

// A plain number beside a value takes the value's dtype.
template <class A, class B>
concept Operands = (std::same_as<A, Value> && std::same_as<B, Value>) ||
                   (std::same_as<A, Value> && std::is_arithmetic_v<B>) ||
                   (std::is_arithmetic_v<A> && std::same_as<B, Value>);

// clang-format off
template <class A, class B> requires Operands<A, B> Value operator+(A a, B b) { return apply(Fn::add, a, b); }
template <class A, class B> requires Operands<A, B> Value operator-(A a, B b) { return apply(Fn::sub, a, b); }
template <class A, class B> requires Operands<A, B> Value operator*(A a, B b) { return apply(Fn::mul, a, b); }
template <class A, class B> requires Operands<A, B> Value operator/(A a, B b) { return apply(Fn::div, a, b); }
template <class A, class B> requires Operands<A, B> Value operator<(A a, B b) { return apply(Fn::less, a, b); }
template <class A, class B> requires Operands<A, B> Value operator<=(A a, B b) { return apply(Fn::less_equal, a, b); }
template <class A, class B> requires Operands<A, B> Value operator>(A a, B b) { return b < a; }
template <class A, class B> requires Operands<A, B> Value operator>=(A a, B b) { return b <= a; }
// clang-format on
inline Value operator-(Value x) { return apply(Fn::neg, x); }
inline Value operator~(Value x) { return apply(Fn::bit_not, x); }
inline Value operator&(Value a, Value b) { return apply(Fn::bit_and, a, b); }
inline Value operator|(Value a, Value b) { return apply(Fn::bit_or, a, b); }

Axes axis_range(int first, int end);  // first, ..., end - 1.
Axes inverse(const Axes& order);

// The dtype that arithmetic is done in: float32 for the two half types, or else the dtype itself.
constexpr DType compute_dtype(DType dtype) { return dtype == f16 || dtype == bf16 ? f32 : dtype; }
inline Value widen(Value x) { return convert(x, compute_dtype(x.dtype())); }

}  // namespace fusee::detail
