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

}  // namespace fusee::detail::aten
