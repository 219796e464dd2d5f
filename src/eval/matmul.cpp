#include "core/strides.h"
#include "eval/conversion.h"
#include "eval/families.h"
#include "eval/inner_products.h"

namespace fusee::detail::eval {
namespace {

Dims leading(const Dims& dims) { return Dims(std::span(dims.data(), dims.size() - 2)); }

Dims last_two_swapped(Dims dims) {
  std::swap(dims[dims.size() - 2], dims.back());
  return dims;
}

}  // namespace

Tensor compute(const op::Matmul& /*op*/, const Call& call) {
  if (call.shape.product() == 0) return call.empty_result();
  const Tensor& right = call.operands[1];
  const Tensor a = widened(call.operands[0]);
  const Tensor b = widened({right.dtype(), last_two_swapped(right.shape()),
                            last_two_swapped(right.strides()), right.data()});
  const Tensor out = Tensor::empty(a.dtype(), call.shape);
  const Dims batch = leading(call.shape);
  const auto batch_strides = [&](const Tensor& x) {
    return broadcast_strides(leading(x.shape()), leading(x.strides()), batch);
  };
  const int64_t size = element_size(out.dtype());
  const auto multiply = [&](auto offsets, int64_t length, auto steps) {
    for (int64_t i = 0; i < length; ++i) {
      const auto matrix = [&](const Tensor& x, size_t which) {
        return x.data<std::byte>() +
               (x.numel() == 0 ? 0 : offsets[which] + i * steps[which]) * size;
      };
      compute(InnerProducts{.a = matrix(a, 0),
                            .a_rows = call.shape[batch.size()],
                            .b = matrix(b, 1),
                            .b_rows = call.shape.back(),
                            .depth = a.shape().back(),
                            .out = matrix(out, 2),
                            .out_stride = call.shape.back()},
              out.dtype());
    }
  };
  for_each_row<3>(batch, {batch_strides(a), batch_strides(b), batch_strides(out)}, multiply);
  return converted(out, call.dtype);
}

}  // namespace fusee::detail::eval
