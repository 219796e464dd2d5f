#include "aten/fill_value.h"

#include <cmath>

#include "core/element.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

struct Bounds {
  double least;
  double most;
};

// The finite numbers of type `from` that PyTorch fills a tensor with, unless that is all of them.
std::optional<Bounds> fill_bounds(DType from, DType to) {
  if (from != i64 && from != f64) return std::nullopt;
  if (to == f16) return Bounds{-65504, 65504};
  if (to == bf16) return Bounds{-0x1.fep127, 0x1.fep127};
  if (to == f32) return Bounds{-0x1.fffffep127, 0x1.fffffep127};
  if (!is_integer(to) || (from == i64 && element_size(to) == 8)) return std::nullopt;
  const double count = std::ldexp(1.0, static_cast<int>(8 * element_size(to)));
  if (!is_unsigned(to)) return Bounds{-count / 2, count / 2 - 1};
  return Bounds{from == i64 ? 1 - count : 0, count - 1};  // A negative integer wraps.
}

Value checked(Value value, const std::optional<double>& known, DType dtype, const Size& exempt) {
  const Value converted = convert(value, dtype);
  const std::optional<Bounds> bounds = fill_bounds(value.dtype(), dtype);
  if (!bounds) return converted;
  if (known) {
    const bool fits = *known >= bounds->least && *known <= bounds->most;
    if (!fits && (std::isfinite(*known) || is_integer(dtype))) {
      value.graph->require(exempt, cat("the fill value fits ", dtype, " without overflow"));
    }
    return converted;
  }
  const Value real = convert(value, f64);
  Value fits = (real >= bounds->least) & (real <= bounds->most);
  if (!is_integer(dtype)) fits = fits | ~(apply(Fn::abs, real) < HUGE_VAL);
  assert_all(fits | convert(size_value(*value.graph, exempt), boolean),
             cat("The fill value cannot be converted to ", dtype, " without overflow."));
  return converted;
}

}  // namespace

Value fill_value(const Arg& number, const Type& type) {
  if (number.is_tensor()) return number.as(type.dtype);
  // PyTorch fills a single element of a half type by a shortcut that makes no check.
  const Size exempt = compute_dtype(type.dtype) != type.dtype ? equal(product(type.shape), 1) : 0;
  return checked(number.tensor(), number.known(), type.dtype, exempt);
}

Value partial_fill_value(const Arg& number, DType dtype) {
  const Value value = number.tensor();
  const DType from = value.dtype();
  if (from == dtype || !(is_floating(from) || is_integer(from))) return convert(value, dtype);
  // No integer overflows float32, and a check would cost each call a wait.
  if (is_integer(from) ? dtype == f32 || dtype == bf16 : from != f64 && dtype == f32) {
    return convert(value, dtype);
  }
  const auto* held = value.node().as<op::Constant>();
  std::optional<double> known;
  if (held != nullptr) known = read_element<double>(held->value);
  return checked(convert(value, is_floating(from) ? f64 : i64), known, dtype, 0);
}

}  // namespace fusee::detail::aten
