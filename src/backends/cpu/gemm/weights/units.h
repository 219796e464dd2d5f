// Which instructions multiply quantised weights.
#pragma once

#include <string>

#include "backends/cpu/gemm/kernels/avx512/amx.h"
#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/machine/isa.h"

namespace fusee::detail::cpu {

// `plain` is the instruction set's own.
enum class Unit : uint8_t { plain, vnni, avx512_bf16, amx_bf16, amx_int8 };

struct Offer {
  Unit any_rows = Unit::plain;
  Unit many_rows = Unit::plain;
};

// The best that the processor has and the environment allows. `may_round` says whether the
// activations may be rounded as the unit needs: to bfloat16, or to one scale for each row.
Offer offer_for(Isa isa, WeightFormat format, bool may_round);

struct Arithmetic {
  Unit unit = Unit::plain;
  Unit fallback = Unit::plain;  // For the rows that the unit cannot round well.
  std::string suffix;           // Of the kernel's name: the unit, and why no better one is used.
};

// For a product of so many rows. The first to need AMX gets permission to use it.
Arithmetic choose_arithmetic(Isa isa, Offer offer, int64_t rows);

// `rate` is the products in a cycle.
MicrokernelCosts vector_costs(double rate, int64_t rows);
// For AMX and AVX512-BF16. `words` is the products of words in a cycle.
MicrokernelCosts unit_costs(double words, int elements_in_word, int64_t row_unit);

const IntegerKernels& integer_kernels(Isa isa, Unit unit);

// For AVX-512 alone.
const AmxKernels& amx_kernels(Isa isa);

}  // namespace fusee::detail::cpu
