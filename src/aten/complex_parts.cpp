#include "aten/complex_parts.h"

#include <array>

#include "aten/call.h"
#include "ir/shape_rules.h"

namespace fusee::detail::aten {
namespace {

Value part(Value z, int which) {
  return squeeze(slice(as_pairs(z), z.rank(), which, 1), {z.rank()});
}

}  // namespace

Value as_pairs(Value z) {
  return emit(op::Bitcast{part_dtype(z.dtype())}, {unsqueeze(z, z.rank())});
}

Value from_pairs(Value pairs) {
  if (pairs.dtype() != f32 && pairs.dtype() != f64) {
    unsupported(cat("complex numbers of ", pairs.dtype()));
  }
  return squeeze(emit(op::Bitcast{pairs.dtype() == f32 ? c64 : c128}, {pairs}), {pairs.rank() - 1});
}

Value from_parts(Value real, Value imaginary) {
  const Shape shape = broadcast_shapes(*real.graph, real.shape(), imaginary.shape());
  const auto last = static_cast<int>(shape.size());
  return from_pairs(concat(std::array{unsqueeze(broadcast(real, shape), last),
                                      unsqueeze(broadcast(imaginary, shape), last)},
                           last));
}

Value imaginary_part(Value z) { return part(z, 1); }

Value real_part(Value x) { return is_complex(x.dtype()) ? part(x, 0) : x; }

Value magnitude(Value x) {
  return is_complex(x.dtype()) ? apply(Fn::hypot, part(x, 0), part(x, 1)) : apply(Fn::abs, x);
}

}  // namespace fusee::detail::aten
