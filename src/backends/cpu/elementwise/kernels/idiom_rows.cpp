#include "backends/cpu/elementwise/kernels/idiom_rows.h"

#include "backends/cpu/elementwise/kernels/cheap_rows.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

FUSEE_INLINE Vec leaky_relu(Vec x, Vec slope, Vec /*c*/) {
  return select(x > zero(), x, x * slope);
}

FUSEE_INLINE Vec hardswish(Vec x, Vec /*b*/, Vec /*c*/) {
  const Vec six = broadcast(6);
  return x * min(six, max(zero(), x + broadcast(3))) / six;
}

FUSEE_INLINE Vec multiply_add(Vec x, Vec a, Vec b) { return x * a + b; }

constexpr IdiomRows kTable{
    .leaky_relu = {.kernel = cheap_rows<leaky_relu, 2>,
                   .repeating = {nullptr, cheap_rows<leaky_relu, 2, 1>},
                   .cycles = 2.0F / kLanes},
    .hardswish = {.kernel = cheap_rows<hardswish, 1>, .cycles = 4.0F / kLanes},
    .multiply_add = {.kernel = cheap_rows<multiply_add, 3>, .cycles = 2.0F / kLanes}};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const IdiomRows& kernel_table<IdiomRows, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
