#include "backends/cpu/machine/extensions.h"

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace fusee::detail::cpu {
namespace {

bool is_set_to(const char* variable, std::string_view value) {
  const char* text = std::getenv(variable);
  return text != nullptr && text == value;
}

bool is_allowed(const char* variable) { return !is_set_to(variable, "0"); }

#if defined(__x86_64__) && defined(__linux__)

// Parts of the state that the operating system saves, as XCR0 and `arch_prctl` number them.
constexpr int kTileConfiguration = 17;
constexpr int kTileData = 18;

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// All zeros if the processor has no such leaf.
Leaf cpuid(unsigned leaf, unsigned part) {
  Leaf found;
  __get_cpuid_count(leaf, part, &found.eax, &found.ebx, &found.ecx, &found.edx);
  return found;
}

bool has(uint32_t bits, int bit) { return (bits >> bit & 1) != 0; }

bool has_tiles() {
  if (!has(cpuid(7, 0).edx, 24)) return false;
  uint32_t saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const Leaf palette = cpuid(0x1D, 1);
  const unsigned tiles = palette.ebx >> 16, bytes = palette.ebx & 0xFFFF;
  return has(saved, kTileConfiguration) && has(saved, kTileData) && tiles >= 8 && bytes >= 64 &&
         (palette.ecx & 0xFFFF) >= 16;
}

// AMD's processors from Zen 3 on, whose family is 0xF and an extension.
bool has_adders() { return __builtin_cpu_is("amd") && (cpuid(1, 0).eax >> 20 & 0xFF) >= 0xA; }

// A processor that can use either set has XCR0, and saves that set's registers.
Extensions query(Isa isa) {
  const Leaf first = cpuid(7, 0), second = first.eax >= 1 ? cpuid(7, 1) : Leaf{};
  if (isa == Isa::avx2) return {.vnni = has(second.eax, 4), .adders = has_adders()};
  const bool bf16 = has(second.eax, 5), tiles = has_tiles();
  return {.vnni = has(first.ecx, 11),
          .avx512_bf16 = bf16,
          .amx_bf16 = tiles && bf16 && has(first.edx, 22),
          .amx_int8 = tiles && has(first.edx, 25),
          .adders = has_adders()};
}

// On Sapphire Rapids, vdpbf16ps takes twice as long as the two FMAs that it replaces.
bool gains_from_avx512_bf16() { return __builtin_cpu_is("amd"); }

#else

Extensions query(Isa /*isa*/) { return {}; }

bool gains_from_avx512_bf16() { return false; }

#endif

// A virtual machine traps each CPUID, so it is asked once.
template <Isa isa>
Extensions queried() {
  static const Extensions found = query(isa);
  return found;
}

Extensions present(Isa isa) {
  if (isa == Isa::avx2) return queried<Isa::avx2>();
  if (isa == Isa::avx512) return queried<Isa::avx512>();
  return isa == Isa::avx512_emulated ? Extensions{true, true, true, true, true} : Extensions{};
}

}  // namespace

Extensions extensions(Isa isa) {
  const Extensions found = present(isa);
  const bool bf16 = is_allowed("FUSEE_BF16"), amx = is_allowed("FUSEE_AMX");
  return {.vnni = found.vnni && is_allowed("FUSEE_VNNI"),
          .avx512_bf16 = found.avx512_bf16 && bf16 &&
                         (gains_from_avx512_bf16() || is_set_to("FUSEE_BF16", "1")),
          .amx_bf16 = found.amx_bf16 && amx && bf16,
          .amx_int8 = found.amx_int8 && amx,
          .adders = isa >= Isa::avx2 &&
                    (found.adders ? is_allowed("FUSEE_PAIRED") : is_set_to("FUSEE_PAIRED", "1"))};
}

bool request_amx() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr long kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
  // It holds for every thread, and in a forked child. A refusal stands, so that plans agree.
  static std::atomic<int> answer = 0;
  if (answer == 0)
    answer = syscall(SYS_arch_prctl, kRequestPermission, long{kTileData}) == 0 ? 1 : -1;
  return answer == 1;
#else
  return false;
#endif
}

}  // namespace fusee::detail::cpu
