// Instruction sets, and the choice of a family of kernels for one of them.
#pragma once

namespace fusee::detail::cpu {

// Narrowest first.
enum class Isa {
  baseline,
  neon,
  avx2,
  avx512,
  // The AVX-512 kernels on portable intrinsics, so that any machine can test them. It exists in
  // development builds only, and `best_isa` never picks it.
  avx512_emulated,
};

const char* name(Isa isa);

// Whether this build holds kernels for `isa` and this processor can run them.
bool is_usable(Isa isa);

// The widest usable set, capped by the environment variable FUSEE_ISA.
Isa best_isa();

// A family is a struct of function pointers. Its file in kernels/ is compiled once for each
// instruction set, and specialises this function for `kIsa`.
template <class Family, Isa isa>
const Family& kernel_table();

template <class Family>
const Family& kernels([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::avx2) return kernel_table<Family, Isa::avx2>();
  if (isa == Isa::avx512) return kernel_table<Family, Isa::avx512>();
#elif defined(__aarch64__)
  if (isa == Isa::neon) return kernel_table<Family, Isa::neon>();
#endif
#ifdef FUSEE_EMULATE_AVX512
  if (isa == Isa::avx512_emulated) return kernel_table<Family, Isa::avx512_emulated>();
#endif
  return kernel_table<Family, Isa::baseline>();
}

}  // namespace fusee::detail::cpu
