#include "backends/cpu/narrow/arithmetic.h"

#include <atomic>
#include <iterator>

#include "backends/cpu/extensions.h"
#include "backends/cpu/narrow/unit_check.h"
#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::cpu {
namespace {

using enum Unit;

// Fewer rows mostly wait for their weights, and would not fill a tile.
constexpr int64_t kManyRows = 16;

constexpr const char* kUnitNames[] = {"", "vnni", "avx512-bf16", "amx", "amx"};

enum class Verdict : uint8_t { untried, works, refused, wrong };

Verdict try_unit(Isa isa, Unit unit) {
  if (isa == Isa::avx512 && (unit == amx_bf16 || unit == amx_int8) && !request_amx()) {
    return Verdict::refused;
  }
  return passes_check(isa, unit) ? Verdict::works : Verdict::wrong;
}

Verdict verdict_on(Isa isa, Unit unit) {
  if (isa == Isa::avx512_emulated) return try_unit(isa, unit);  // Tests break it and mend it.
  // Threads that come at once each try it, for a lock could be held across a fork.
  static std::atomic<Verdict> verdicts[2][std::size(kUnitNames)];
  std::atomic<Verdict>& verdict = verdicts[isa == Isa::avx512 ? 1 : 0][static_cast<int>(unit)];
  if (verdict == Verdict::untried) verdict = try_unit(isa, unit);
  return verdict;
}

}  // namespace

Offer offer_for(Isa isa, WeightFormat format, bool may_round) {
  const Extensions has = extensions(isa);
  const Unit integers = has.vnni ? vnni : plain;
  if (format == WeightFormat::int8) return {integers, has.amx_int8 ? amx_int8 : plain};
  if (format == WeightFormat::int4) return {integers};
  if (format != WeightFormat::bfloat16 || !may_round) return {};
  return {.many_rows = has.amx_bf16 ? amx_bf16 : has.avx512_bf16 ? avx512_bf16 : plain};
}

Arithmetic choose_arithmetic(Isa isa, Offer offer, int64_t rows) {
  std::string faults;
  for (const Unit unit : {rows >= kManyRows ? offer.many_rows : plain, offer.any_rows}) {
    if (unit == plain) continue;
    const char* unit_name = kUnitNames[static_cast<int>(unit)];
    const Verdict verdict = verdict_on(isa, unit);
    if (verdict == Verdict::works) return {unit, cat(' ', unit_name, faults)};
    faults += cat(" (", unit_name,
                  verdict == Verdict::refused ? " refused by Linux)" : " failed its check)");
  }
  return {plain, faults};
}

const IntegerKernels& integer_kernels(Isa isa, Unit unit) {
  const auto& family = kernels<NarrowGemmKernels>(isa);
  return unit == plain ? family.integers : family.vnni;
}

const MatrixKernels& matrix_kernels(Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return kernel_table<MatrixKernels, Isa::avx512>();
#endif
#ifdef FUSEE_EMULATE_AVX512
  if (isa == Isa::avx512_emulated) return kernel_table<MatrixKernels, Isa::avx512_emulated>();
#endif
  throw Error(cat("The instruction set ", name(isa), " has no matrix unit."));
}

NarrowKernel narrow_kernel(Isa isa, Unit unit, WeightFormat format) {
  if (unit == avx512_bf16) return matrix_kernels(isa).multiply_bfloat16;
  if (unit == amx_bf16) return matrix_kernels(isa).multiply_bfloat16_amx;
  if (unit == amx_int8) return matrix_kernels(isa).multiply_int8_amx;
  const auto& family = kernels<NarrowGemmKernels>(isa);
  const IntegerKernels& integers = integer_kernels(isa, unit);
  const NarrowKernel by_format[] = {family.multiply_bfloat16, family.multiply_float16,
                                    integers.multiply_int8, integers.multiply_int4};
  return by_format[static_cast<int>(format)];
}

}  // namespace fusee::detail::cpu
