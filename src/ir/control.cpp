#include "ir/control.h"

#include "core/element.h"

namespace fusee::detail {
namespace {

// The size that a value is, where that needs no call to tell.
std::optional<Size> evident_size(Value value) {
  while (value.node().is<op::Reshape>()) value = value.operand(0);
  const Node& node = value.node();
  if (const auto* size = node.as<op::SizeValue>()) return size->value;
  if (const auto* held = node.as<op::Constant>()) return read_element<int64_t>(held->value);
  if (node.is<op::Convert>() && value.dtype() == boolean && value.operand(0).dtype() == i64) {
    if (const auto size = evident_size(value.operand(0))) return negate(equal(*size, 0));
  }
  return std::nullopt;
}

}  // namespace

Size size_from(Value value, Range range) {
  Graph& graph = *value.graph;
  const Value element = reshape(value, {});
  if (const std::optional<Size> size = evident_size(element)) {
    if (range.min > Range::lowest) graph.require(less_equal(range.min, *size), "a size is valid");
    if (range.max < Range::highest) graph.require(less_equal(*size, range.max), "a size is valid");
    return *size;
  }
  if (value.dtype() == boolean) range = {0, 1};
  if (range.min == range.max) return range.min;
  Size symbol = graph.add_symbol({.range = range, .from_data = true});
  emit(op::Bind{{}, symbol}, {convert(element, i64)});
  return symbol;
}

void assert_all(Value condition, std::string message) {
  Value holds = convert(condition, boolean);
  if (holds.rank() > 0) holds = apply(Fn::equal, emit(op::Count{}, {~holds}), 0);
  if (evident_size(holds) != Size(1)) emit(op::Assert{{}, std::move(message)}, {holds});
}

Value true_positions(Value mask) {
  const Value flat = reshape(mask, {mask.numel()});
  const Size count = size_from(emit(op::Count{}, {flat}), {0, mask.numel().range().max});
  return emit(op::Repeat{count}, {flat});
}

Value random_values(Graph& graph, DType dtype, const Shape& shape) {
  return emit(op::Random{dtype, shape}, {Value{&graph, graph.add(op::Seed{})}});
}

}  // namespace fusee::detail
