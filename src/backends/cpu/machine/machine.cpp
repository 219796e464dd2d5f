#include "backends/cpu/machine/machine.h"

#include <unistd.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "fusee/error.h"

namespace fusee::detail::cpu {
namespace {

constexpr Isa kNativeIsas[] = {Isa::baseline, Isa::neon, Isa::avx2, Isa::avx512};

Isa isa_cap() {
  const char* text = std::getenv("FUSEE_ISA");
  if (text == nullptr || *text == '\0') return Isa::avx512;
  for (Isa isa : kNativeIsas) {
    if (std::string_view(text) == name(isa)) return isa;
  }
  throw Error(std::string("FUSEE_ISA is '") + text +
              "', but must be baseline, neon, avx2 or avx512.");
}

CacheSizes query_cache_sizes() {
  CacheSizes sizes{.l1 = 32 << 10, .l2 = 512 << 10};
#ifdef _SC_LEVEL2_CACHE_SIZE
  // Some virtual machines report nothing, and some a cache that many cores share.
  const int64_t l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  const int64_t l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (l1 >= 16 << 10 && l1 <= 128 << 10) sizes.l1 = l1;
  if (l2 >= 128 << 10 && l2 <= 4 << 20) sizes.l2 = l2;
#endif
  return sizes;
}

}  // namespace

const char* name(Isa isa) {
  constexpr const char* kNames[] = {"baseline", "neon", "avx2", "avx512", "avx512_emulated"};
  return kNames[static_cast<int>(isa)];
}

bool is_usable(Isa isa) {
#ifdef __x86_64__
  // These builtins also check that the operating system saves the wide registers.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (isa == Isa::avx2) return avx2;
  if (isa == Isa::avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  }
#ifdef FUSEE_EMULATE_AVX512
  if (isa == Isa::avx512_emulated) return avx2;
#endif
#elif defined(__aarch64__)
  if (isa == Isa::neon) return true;
#endif
  return isa == Isa::baseline;
}

Isa best_isa() {
  const Isa cap = isa_cap();
  Isa best = Isa::baseline;
  for (Isa isa : kNativeIsas) {
    if (isa <= cap && is_usable(isa)) best = isa;
  }
  return best;
}

std::vector<Isa> usable_isas() {
  std::vector<Isa> isas;
  for (Isa isa : {Isa::baseline, Isa::neon, Isa::avx2, Isa::avx512, Isa::avx512_emulated}) {
    if (is_usable(isa)) isas.push_back(isa);
  }
  return isas;
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = query_cache_sizes();
  return sizes;
}

}  // namespace fusee::detail::cpu
