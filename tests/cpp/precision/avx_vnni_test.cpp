// Runs the real AVX-VNNI kernels on a processor that lacks their one new instruction, by carrying
// it out in the handler of the signal that it raises.
#if defined(__x86_64__) && defined(__linux__)

#include <gtest/gtest.h>
#include <ucontext.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/extensions.h"
#include "backends/cpu/narrow/unit_check.h"
#include "support/setting.h"

namespace fusee::detail::testing {
namespace {

volatile std::sig_atomic_t emulated = 0;

// The vector registers in a signal's frame, which is laid out as XSAVE leaves it.
class Registers {
 public:
  explicit Registers(void* frame) : frame_(static_cast<uint8_t*>(frame)) {
    // Parts that hold only zeros need not have been written.
    uint8_t& written = frame_[512];
    if ((written & 2) == 0) std::memset(frame_ + kLowHalves, 0, 256);
    if ((written & 4) == 0) std::memset(frame_ + kHighHalves, 0, 256);
    written |= 6;
  }

  uint8_t* lane(int number, int index) const {
    return frame_ + (index < 4 ? kLowHalves : kHighHalves) + 16 * number + 4 * (index % 4);
  }

 private:
  static constexpr int kLowHalves = 160;
  static constexpr int kHighHalves = 576;
  uint8_t* frame_;
};

// VEX.256.66.0F38.W0 50, on three registers. AVX-512's encoding would end the process.
void vpdpbusd(int /*signal*/, siginfo_t* /*details*/, void* context) {
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  const auto* code = reinterpret_cast<const uint8_t*>(machine.gregs[REG_RIP]);
  if (code[0] != 0xC4 || (code[1] & 0x1F) != 2 || (code[2] & 0x87) != 5 || code[3] != 0x50 ||
      code[4] < 0xC0) {
    std::abort();
  }
  const int sums = (code[4] >> 3 & 7) | (~code[1] >> 4 & 8), unsigneds = ~code[2] >> 3 & 15;
  const int signeds = (code[4] & 7) | (~code[1] >> 2 & 8);
  const Registers registers(machine.fpregs);
  for (int lane = 0; lane < 8; ++lane) {
    const uint8_t *a = registers.lane(unsigneds, lane), *b = registers.lane(signeds, lane);
    uint32_t sum = 0;
    std::memcpy(&sum, registers.lane(sums, lane), sizeof sum);
    for (int i = 0; i < 4; ++i) sum += a[i] * static_cast<int8_t>(b[i]);
    std::memcpy(registers.lane(sums, lane), &sum, sizeof sum);
  }
  machine.gregs[REG_RIP] += 5;
  emulated = 1;
}

TEST(AvxVnni, IsUsedOnlyWherePresentAndGivesThePlainKernelsBits) {
  if (!cpu::is_usable(cpu::Isa::avx2)) GTEST_SKIP() << "This needs AVX2.";
  struct sigaction action = {}, before = {};
  action.sa_sigaction = vpdpbusd;
  action.sa_flags = SA_SIGINFO;
  ASSERT_EQ(sigaction(SIGILL, &action, &before), 0);
  for (const int64_t rows : {1, 2, 3, 4, 11}) {
    EXPECT_TRUE(cpu::passes_check(cpu::Isa::avx2, cpu::Unit::vnni, rows)) << rows;
  }
  sigaction(SIGILL, &before, nullptr);
  const Setting allowed("FUSEE_VNNI", "1");
  EXPECT_FALSE(emulated != 0 && cpu::extensions(cpu::Isa::avx2).vnni);
}

}  // namespace
}  // namespace fusee::detail::testing

#endif
