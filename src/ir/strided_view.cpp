#include "ir/strided_view.h"

#include "core/strides.h"
#include "ir/size_limits.h"

namespace fusee::detail {

std::optional<Strided> apply_view(const Node& view, const Strided& operand, Bindings symbols) {
  return apply_view(view, evaluate(view.type.shape, symbols), operand, symbols);
}

std::optional<Strided> apply_view(const Node& view, const Dims& shape, const Strided& operand,
                                  Bindings symbols) {
  Strided result{shape, operand.strides, operand.offset};
  require_countable(result.shape);
  if (result.shape.product() == 0) {
    result.strides = Dims::filled(result.shape.size(), 1);
  } else if (const auto* transposed = view.as<op::Transpose>()) {
    for (size_t axis = 0; axis < result.shape.size(); ++axis) {
      result.strides[axis] = operand.strides[transposed->order[axis]];
    }
  } else if (const auto* sliced = view.as<op::Slice>()) {
    result.offset += sliced->start.evaluate(symbols) * operand.strides[sliced->axis];
    if (result.shape[sliced->axis] > 1) result.strides[sliced->axis] *= sliced->step;
  } else if (view.is<op::Broadcast>()) {
    result.strides = broadcast_strides(operand.shape, operand.strides, result.shape);
  } else if (auto strides = reshaped_strides(operand.shape, operand.strides, result.shape)) {
    result.strides = *strides;
  } else {
    return std::nullopt;
  }
  return result;
}

}  // namespace fusee::detail
