#include "aten/spatial.h"

#include "fusee/error.h"

namespace fusee::detail::aten {

Shape per_axis(const Arg& list, int axes, const Shape& otherwise) {
  Shape values = list.sizes();
  if (values.empty()) values = otherwise;
  if (values.size() == 1) return Shape(axes, values[0]);
  if (std::ssize(values) != axes) throw Error(cat("expected ", axes, " values, not ", values));
  return values;
}

Ints fixed(const Shape& sizes) {
  if (!is_static(sizes)) unsupported("a window or a stride that varies from call to call");
  const Dims values = evaluate(sizes, {});
  return {values.begin(), values.end()};
}

Value in_channels_last(Value x, int axes, const std::function<Value(Value)>& body) {
  const Value batched = with_rank(x, axes + 2);
  const Value result = move_axis(body(move_axis(batched, 1, axes + 1)), axes + 1, 1);
  return x.rank() == batched.rank() ? result : squeeze(result, {0});
}

bool lies_channels_last(Value x) {
  const auto keeps_layout = [](const Node& node) {
    return node.is_elementwise() || node.is<op::Concat>() || node.is<op::Pad>() ||
           node.is<op::Take>() || node.is<op::Blend>();
  };
  // Or else each block of a residual network would walk through all those before it.
  constexpr int farthest = 1024;
  for (int steps = 0; steps < farthest && keeps_layout(x.node()); ++steps) {
    const bool second = x.node().is_elementwise() && x.node().inputs.size() > 1 &&
                        x.operand(0).shape() != x.shape();
    x = x.operand(second ? 1 : 0);
  }
  const auto* transposed = x.node().as<op::Transpose>();
  return transposed != nullptr && x.rank() > 2 && transposed->order[1] == x.rank() - 1;
}

Value split_axis(Value x, int axis, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
  return reshape(x, shape);
}

Shape last_sizes(Value x, int count) {
  const Shape shape = x.shape();
  if (count > x.rank()) throw Error(cat("expected at least ", count, " dimensions, not ", shape));
  return {shape.end() - count, shape.end()};
}

}  // namespace fusee::detail::aten
