#include "backends/cpu/gemm/weights/units.h"

#include "backends/cpu/machine/extensions.h"
#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::cpu {
namespace {

using enum Unit;

// Fewer rows mostly wait for their weights, and would not fill a tile.
constexpr int64_t kManyRows = 16;

constexpr const char* kUnitNames[] = {"", " vnni", " avx512-bf16", " amx", " amx"};

bool is_permitted(Isa isa, Unit unit) {
  return isa != Isa::avx512 || (unit != amx_bf16 && unit != amx_int8) || request_amx();
}

}  // namespace

Offer offer_for(Isa isa, WeightFormat format, bool may_round) {
  const Extensions has = extensions(isa);
  const Unit integers = has.vnni ? vnni : plain;
  if (format == WeightFormat::int8 || format == WeightFormat::int4) {
    return {integers, has.amx_int8 && may_round ? amx_int8 : plain};
  }
  if (format != WeightFormat::bfloat16 || !may_round) return {};
  return {.many_rows = has.amx_bf16 ? amx_bf16 : has.avx512_bf16 ? avx512_bf16 : plain};
}

Arithmetic choose_arithmetic(Isa isa, Offer offer, int64_t rows) {
  const Unit best =
      rows >= kManyRows && offer.many_rows != plain ? offer.many_rows : offer.any_rows;
  const Unit unit = is_permitted(isa, best) ? best : offer.any_rows;
  return {unit, offer.any_rows,
          cat(kUnitNames[static_cast<int>(unit)], unit == best ? "" : " (amx refused by Linux)")};
}

MicrokernelCosts vector_costs(double rate, int64_t rows) {
  const bool waits = rows <= 4;  // Few rows hide no wait for memory.
  return {.rate = rate,
          .read_cycles = waits ? 0.5 : 0.15,
          .tile_cycles = waits ? 4000.0 : 500.0,
          .least_rows = 3};
}

// AMX's peak is 256 words, of which it often gives a quarter, and it is up to four times slower on
// a core at some times than at others.
MicrokernelCosts unit_costs(double words, int elements_in_word, int64_t row_unit) {
  return {.rate = words * elements_in_word,
          .read_cycles = 0.4,
          .tile_cycles = 2000,
          .row_unit = row_unit,
          .unsteadiness = 0.25};
}

const IntegerKernels& integer_kernels(Isa isa, Unit unit) {
  const auto& family = kernels<QuantisedKernels>(isa);
  return unit == plain ? family.integers : family.vnni;
}

const AmxKernels& amx_kernels(Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return kernel_table<AmxKernels, Isa::avx512>();
#endif
#ifdef FUSEE_EMULATE_AVX512
  if (isa == Isa::avx512_emulated) return kernel_table<AmxKernels, Isa::avx512_emulated>();
#endif
  throw Error(cat("The instruction set ", name(isa), " has no AMX."));
}

}  // namespace fusee::detail::cpu
