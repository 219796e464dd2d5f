// What only some processors of an instruction set have.
#pragma once

#include "backends/cpu/machine/isa.h"

namespace fusee::detail::cpu {

struct Extensions {
  bool vnni = false;         // AVX-512's, or with AVX2, AVX-VNNI.
  bool avx512_bf16 = false;  // Only where it is faster than float32, or with FUSEE_BF16=1.
  bool amx_bf16 = false;
  bool amx_int8 = false;
  bool adders = false;  // Whether floats are added beside the FMA units, or FUSEE_PAIRED is 1.
};

// Those that this processor has, less any that FUSEE_VNNI, FUSEE_BF16, FUSEE_AMX or FUSEE_PAIRED
// forbids by being 0. The emulated set has them all.
Extensions extensions(Isa isa);

// Asks Linux to let this process use AMX, which makes each signal's frame 8 KB larger for good.
// It refuses if a thread's alternate signal stack is too small for that.
bool request_amx();

}  // namespace fusee::detail::cpu
