#include "ir/size_limits.h"

#include "fusee/error.h"

namespace fusee::detail {
namespace {

constexpr double furthest_reach = 0x1p56;

double span_of(const Dims& shape) {
  double count = 1;
  for (int64_t size : shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
  return count;
}

}  // namespace

void require_countable(const Dims& shape) {
  if (span_of(shape) <= static_cast<double>(most_elements)) return;
  throw InputError(cat("The shape ", shape, " is too large: the limit is 2^48 elements."));
}

void require_bounded_window(const Node& node, const Dims& input, Bindings symbols) {
  const op::Sliding& sliding =
      node.is<op::Conv>() ? node.as<op::Conv>()->sliding : node.as<op::Pool>()->sliding;
  const Dims result = evaluate(node.type.shape, symbols);
  require_countable(input);
  require_countable(result);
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

}  // namespace fusee::detail
