// An interpreter of cheap float32 functions, whose accumulator is eight vector registers.
#pragma once

#include <cstdint>

#include "ir/functions.h"

namespace fusee::detail::cpu {

// Operands are numbers in the table of `RegisterRun`. A truth value is the float 0 or 1.
struct RegisterInstruction {
  static constexpr int kNone = -1;

  Fn fn;
  bool reversed = false;  // For `sub` and `div`: the accumulator is the second operand.
  int load = kNone;       // What the accumulator takes first.
  int operand = kNone;
  int then = kNone;  // With these two, a comparison chooses between them.
  int otherwise = kNone;
  int store = kNone;  // Where the accumulator goes afterwards.
};

// Column i lies at `data + (i & mask)`: the mask is -1 for a row, and 0 for a pack that stays.
struct RegisterOperand {
  float* data;
  int64_t mask;
};

struct RegisterRun {
  const RegisterInstruction* instructions;
  int count;
  const RegisterOperand* operands;
  int64_t columns;  // At least a pack. The last pack overlaps the one before it.
};

struct RegisterKernels {
  int width;  // Floats in a pack.
  void (*fill)(float* pack, float value);
  void (*run)(const RegisterRun& run);
};

}  // namespace fusee::detail::cpu
