#include "ir/size_limits.h"

#include "fusee/error.h"

namespace fusee::detail {
namespace {

constexpr double most_elements = 0x1p48;
constexpr double most_terms = 0x1p56;
constexpr double furthest_reach = 0x1p56;

void require_bounded_window(const Node& node, const op::Sliding& sliding, const Dims& input,
                            const Dims& result, Bindings symbols) {
  for (size_t i = 0; i < sliding.stride.size(); ++i) {
    const int64_t longest =
        std::max({sliding.stride[i], sliding.dilation[i], sliding.before[i].evaluate(symbols),
                  sliding.after[i].evaluate(symbols)});
    for (Dims others : {input, result}) {
      others[i + 1] = 1;
      if (static_cast<double>(longest) * span_of(others) <= furthest_reach) continue;
      throw InputError(cat("A stride, dilation or padding of ", longest, " is too large for a ",
                           op_name(node.op), " of the shape ", input, located(node.origin), '.'));
    }
  }
}

}  // namespace

double span_of(std::span<const int64_t> shape) {
  double count = 1;
  for (int64_t size : shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
  return count;
}

std::optional<Dims> summed_sizes(const Node& node, const std::function<Dims(size_t)>& shape) {
  if (node.is<op::Matmul>()) return Dims{shape(0).back()};
  if (node.is<op::Blend>()) return Dims{shape(1)[0]};
  if (node.is<op::Attention>()) return Dims{shape(1)[1], shape(1)[3]};
  if (const auto* pool = node.as<op::Pool>()) return Dims(pool->extent);
  if (!node.is<op::Conv>()) return std::nullopt;
  Dims filter = shape(1);
  filter[0] = 1;
  return filter;
}

void require_countable(const Dims& shape) {
  if (span_of(shape) <= most_elements) return;
  throw InputError(cat("The shape ", shape, " is too large: the limit is 2^48 elements."));
}

void require_bounded_sums(const Node& node, const std::function<Dims(size_t)>& operand_shape,
                          Bindings symbols) {
  std::optional<Dims> summed = summed_sizes(node, operand_shape);
  if (!summed) return;
  const Dims input = operand_shape(0), result = evaluate(node.type.shape, symbols);
  require_countable(input);
  require_countable(result);
  if (node.is<op::Attention>()) {
    // A score is summed once for a whole row of the result.
    summed->back() = 1 + summed->back() / std::max<int64_t>(result.back(), 1);
  }
  if (span_of(result) * span_of(*summed) > most_terms) {
    throw InputError(cat("The ", op_name(node.op), " of the shape ", input, " is too large",
                         located(node.origin), ": the limit is 2^56 terms."));
  }
  if (const auto* conv = node.as<op::Conv>()) {
    require_bounded_window(node, conv->sliding, input, result, symbols);
  } else if (const auto* pool = node.as<op::Pool>()) {
    require_bounded_window(node, pool->sliding, input, result, symbols);
  }
}

}  // namespace fusee::detail
