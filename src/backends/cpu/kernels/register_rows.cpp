#include "backends/cpu/kernels/register_rows.h"

#include "backends/cpu/kernels/cheap_functions.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kVectors = 8;
constexpr int kNone = RegisterInstruction::kNone;
using Accumulator = Vec[kVectors];

constexpr int64_t kWidth = int64_t{kVectors} * kLanes;

struct Operands {
  const RegisterOperand* table;
  int64_t column;

  FUSEE_INLINE float* operator[](int i) const { return table[i].data + (column & table[i].mask); }
};

template <class Body>
FUSEE_INLINE void each_vector(Body body) {
  FUSEE_UNROLL
  for (int i = 0; i < kVectors; ++i) body(i);
}

template <Fn fn>
FUSEE_INLINE void unary(Accumulator& a) {
  each_vector([&](int i) { a[i] = cheap<fn>(a[i], a[i]); });
}

template <Fn fn>
FUSEE_INLINE void binary(Accumulator& a, const RegisterInstruction& at, Operands operands) {
  const float* b = operands[at.operand];
  if ((fn == Fn::sub || fn == Fn::div) && at.reversed) {
    each_vector([&](int i) { a[i] = cheap<fn>(load(b + i * kLanes), a[i]); });
  } else {
    each_vector([&](int i) { a[i] = cheap<fn>(a[i], load(b + i * kLanes)); });
  }
}

template <Fn fn>
FUSEE_INLINE Mask holds(Vec a, Vec b) {
  if constexpr (fn == Fn::equal) return a == b;
  if constexpr (fn == Fn::not_equal) return a != b;
  if constexpr (fn == Fn::less) return a < b;
  if constexpr (fn == Fn::less_equal) return a <= b;
}

template <Fn fn>
FUSEE_INLINE void compare(Accumulator& a, const RegisterInstruction& at, Operands operands) {
  const float* b = operands[at.operand];
  if (at.then == kNone) {
    each_vector([&](int i) {
      a[i] = select(holds<fn>(a[i], load(b + i * kLanes)), broadcast(1.0F), zero());
    });
    return;
  }
  const float *then = operands[at.then], *otherwise = operands[at.otherwise];
  each_vector([&](int i) {
    a[i] = select(holds<fn>(a[i], load(b + i * kLanes)), load(then + i * kLanes),
                  load(otherwise + i * kLanes));
  });
}

FUSEE_INLINE void execute(Accumulator& a, const RegisterInstruction& at, Operands operands) {
  // clang-format off
  switch (at.fn) {
    case Fn::neg: return unary<Fn::neg>(a);
    case Fn::abs: return unary<Fn::abs>(a);
    case Fn::floor: return unary<Fn::floor>(a);
    case Fn::ceil: return unary<Fn::ceil>(a);
    case Fn::round: return unary<Fn::round>(a);
    case Fn::trunc: return unary<Fn::trunc>(a);
    case Fn::sqrt: return unary<Fn::sqrt>(a);
    case Fn::add: return binary<Fn::add>(a, at, operands);
    case Fn::sub: return binary<Fn::sub>(a, at, operands);
    case Fn::mul: return binary<Fn::mul>(a, at, operands);
    case Fn::div: return binary<Fn::div>(a, at, operands);
    case Fn::max: return binary<Fn::max>(a, at, operands);
    case Fn::min: return binary<Fn::min>(a, at, operands);
    case Fn::equal: return compare<Fn::equal>(a, at, operands);
    case Fn::not_equal: return compare<Fn::not_equal>(a, at, operands);
    case Fn::less: return compare<Fn::less>(a, at, operands);
    default: return compare<Fn::less_equal>(a, at, operands);
  }
  // clang-format on
}

[[gnu::flatten]] void run(const RegisterRun& given) {
  const RegisterRun r = given;
  Accumulator a;
  each_vector([&](int i) { a[i] = zero(); });
  for (int64_t column = 0; column < r.columns; column += kWidth) {
    const Operands operands{r.operands, column + kWidth < r.columns ? column : r.columns - kWidth};
    for (const RegisterInstruction* at = r.instructions; at != r.instructions + r.count; ++at) {
      if (at->load != kNone) {
        each_vector([&, from = operands[at->load]](int i) { a[i] = load(from + i * kLanes); });
      }
      execute(a, *at, operands);
      if (at->store != kNone) {
        each_vector([&, to = operands[at->store]](int i) { store(to + i * kLanes, a[i]); });
      }
    }
  }
}

void fill(float* pack, float value) {
  each_vector([&](int i) { store(pack + i * kLanes, broadcast(value)); });
}

constexpr RegisterKernels kTable{kWidth, fill, run};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const RegisterKernels& kernel_table<RegisterKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
