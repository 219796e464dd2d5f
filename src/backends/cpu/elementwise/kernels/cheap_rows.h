// The loop of a float32 row kernel whose function takes a few instructions.
#pragma once

#include "backends/cpu/elementwise/kernels/rows.h"
#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

using CheapFunction = Vec (*)(Vec, Vec, Vec);

inline constexpr int kNeither = -1;

// Operand `repeating` has one element for each row.
template <CheapFunction function, int operands, int repeating>
void each_row(const RowArguments& args) {
  constexpr int kSecond = operands > 1 ? 1 : 0, kThird = operands - 1;
  const int64_t out_step = args.out_step, a_step = args.in_step[0];
  const int64_t b_step = args.in_step[kSecond], c_step = args.in_step[kThird];
  const int64_t whole = args.columns / kLanes * kLanes;
  const int tail = static_cast<int>(args.columns - whole);
  auto* out = static_cast<float*>(args.out);
  const auto* a = static_cast<const float*>(args.in[0]);
  const auto* b = static_cast<const float*>(args.in[kSecond]);
  const auto* c = static_cast<const float*>(args.in[kThird]);
  for (int64_t rows = args.rows; rows > 0; --rows) {
    const Vec same = broadcast(repeating == 0 ? *a : *b);
    const auto compute = [&](auto get) {
      const Vec x = repeating == 0 ? same : get(a);
      return function(x, operands == 1 ? x : (repeating == 1 ? same : get(b)),
                      operands == 3 ? get(c) : x);
    };
#pragma GCC unroll 2
    for (int64_t i = 0; i < whole; i += kLanes) {
      store(out + i, compute([i](const float* p) { return load(p + i); }));
    }
    if (tail != 0) {
      store_first(out + whole, compute([=](const float* p) { return load_first(p + whole, tail); }),
                  tail);
    }
    out += out_step, a += a_step, b += b_step, c += c_step;
  }
}

// Short rows that adjoin, as an image's few channels do, and meet operands that are the same for
// each, are taken as fewer, longer rows that end on a whole vector. False for any others.
[[gnu::noinline]] inline bool join_short_rows(const RowArguments& args, int operands,
                                              void (*kernel)(const RowArguments&)) {
  constexpr int64_t kLongest = 24, kJoined = 8;
  const int64_t columns = args.columns;
  if (columns > kLongest || args.rows < 8 * kJoined || args.out_step != columns) return false;
  for (int k = 0; k < operands; ++k) {
    if (args.in_step[k] != 0 && args.in_step[k] != columns) return false;
  }
  float repeated[3][kLongest * kJoined + kLanes];
  RowArguments joined = args, rest = args;
  joined.rows = args.rows / kJoined;
  joined.columns = joined.out_step = columns * kJoined;
  rest.rows = args.rows % kJoined;
  rest.out = static_cast<float*>(args.out) + joined.rows * joined.columns;
  for (int k = 0; k < operands; ++k) {
    const auto* in = static_cast<const float*>(args.in[k]);
    joined.in_step[k] *= kJoined;
    rest.in[k] = in + joined.rows * joined.in_step[k];
    if (args.in_step[k] != 0) continue;
    joined.in[k] = repeated[k];
    for (int64_t row = 0; row < kJoined; ++row) {
      for (int64_t i = 0; i < columns; i += kLanes) {
        const int count = columns - i < kLanes ? static_cast<int>(columns - i) : kLanes;
        store(repeated[k] + row * columns + i, load_first(in + i, count));
      }
    }
  }
  kernel(joined);
  kernel(rest);
  return true;
}

template <CheapFunction function, int operands, int repeating = kNeither>
bool cheap_rows(const RowArguments& args) {
  constexpr auto kKernel = each_row<function, operands, repeating>;
  if (operands == 1 || repeating != kNeither || args.rows == 1 ||
      !join_short_rows(args, operands, kKernel))
    kKernel(args);
  return true;
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
