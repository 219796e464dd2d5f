#include "backends/cpu/elementwise/kernels/register_rows.h"

#include "backends/cpu/elementwise/kernels/cheap_functions.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kVectors = 8;
using Accumulator = Vec[kVectors];

constexpr int64_t kWidth = int64_t{kVectors} * kLanes;

struct Operands {
  const RegisterOperand* table;
  int64_t column;

  FUSEE_INLINE float* pack(RegisterSource source) const {
    return table[source.place].data + (column & table[source.place].mask);
  }

  // Calls `body` with a function that gives each vector of a pack or a scalar.
  template <class Body>
  FUSEE_INLINE void with(RegisterSource source, Body body) const {
    if (source.kind == RegisterSource::scalar) {
      body([value = broadcast(*table[source.place].data)](int) { return value; });
    } else {
      body([from = pack(source)](int i) { return load(from + i * kLanes); });
    }
  }

  template <class Body>
  FUSEE_INLINE void with(RegisterSource source, const Accumulator& a, Body body) const {
    if (source.kind != RegisterSource::accumulator) return with(source, body);
    body([&a](int i) { return a[i]; });
  }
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
  operands.with(at.operand, [&](auto b) {
    if ((fn == Fn::sub || fn == Fn::div) && at.reversed) {
      each_vector([&](int i) { a[i] = cheap<fn>(b(i), a[i]); });
    } else {
      each_vector([&](int i) { a[i] = cheap<fn>(a[i], b(i)); });
    }
  });
}

template <class Test>
FUSEE_INLINE void choose(Accumulator& a, const RegisterInstruction& at, Operands operands,
                         Test test) {
  operands.with(at.operand, [&](auto b) {
    operands.with(at.then, a, [&](auto then) {
      operands.with(at.otherwise, a, [&](auto otherwise) {
        each_vector([&](int i) { a[i] = select(test(a[i], b(i)), then(i), otherwise(i)); });
      });
    });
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
    case Fn::equal: return choose(a, at, operands, [](Vec x, Vec y) { return x == y; });
    case Fn::less:
      if (at.reversed) return choose(a, at, operands, [](Vec x, Vec y) { return y < x; });
      return choose(a, at, operands, [](Vec x, Vec y) { return x < y; });
    default:
      if (at.reversed) return choose(a, at, operands, [](Vec x, Vec y) { return y <= x; });
      return choose(a, at, operands, [](Vec x, Vec y) { return x <= y; });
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
      if (at->load.kind != RegisterSource::none) {
        operands.with(at->load, [&](auto from) { each_vector([&](int i) { a[i] = from(i); }); });
      }
      execute(a, *at, operands);
      if (at->store.kind != RegisterSource::none) {
        each_vector([&, to = operands.pack(at->store)](int i) { store(to + i * kLanes, a[i]); });
      }
    }
  }
}

constexpr RegisterKernels kTable{kWidth, run};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const RegisterKernels& kernel_table<RegisterKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
