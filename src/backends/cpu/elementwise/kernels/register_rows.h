// An interpreter of cheap float32 functions, whose accumulator is eight vector registers.
#pragma once

#include <cstdint>

#include "ir/functions.h"

namespace fusee::detail::cpu {

// Loads are what limits the interpreter, so it makes none that it can avoid.
struct RegisterSource {
  enum Kind : uint8_t { none, pack, scalar, accumulator };

  Kind kind = none;
  uint8_t place = 0;  // In the table of operands.
};

// A truth value is the float 0 or 1.
struct RegisterInstruction {
  Fn fn;                  // Never `not_equal`.
  bool reversed = false;  // The accumulator is the second operand. Not for `max` and `min`.
  RegisterSource load;    // What the accumulator takes first.
  RegisterSource operand;
  RegisterSource then;  // A comparison chooses between these two.
  RegisterSource otherwise;
  RegisterSource store;  // Where the accumulator goes afterwards.
};

// Column i lies at `data + (i & mask)`: the mask is -1 for a row, and 0 for what stays in place.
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
  void (*run)(const RegisterRun& run);
};

}  // namespace fusee::detail::cpu
