// Row kernels for float32, on the vector type.

#include "backends/cpu/elementwise/kernels/cheap_functions.h"
#include "backends/cpu/elementwise/kernels/cheap_rows.h"
#include "backends/cpu/elementwise/scalar_rows.h"
#include "backends/cpu/simd/math.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

using Wide = Vecs<kInterleave>;
constexpr int kWidth = kInterleave * kLanes;

// ---- Cheap functions, a vector at a time.

template <Fn fn>
FUSEE_INLINE Vec of_two(Vec a, Vec b, Vec /*c*/) {
  return cheap<fn>(a, b);
}

// ---- Costly functions, a pack at a time.

// For the rare arguments that a vector function does not cover.
template <float (*function)(float, float)>
[[gnu::noinline]] void by_library(float* x, const float* y) {
  for (int i = 0; i < kWidth; ++i) x[i] = function(x[i], y[i]);
}

// Lanes outside `rare` keep `usual`, so that no result depends on its neighbours.
template <float (*function)(float, float)>
FUSEE_INLINE Wide unless(const Pack<Mask, kInterleave>& rare, const Wide& usual, const Wide& x,
                         const Wide& y) {
  if (!any(rare)) [[likely]] {
    return usual;
  }
  float first[kWidth], second[kWidth];
  store(first, x);
  store(second, y);
  by_library<function>(first, second);
  return select(rare, load_pack<kInterleave>(first), usual);
}

float library_sin(float x, float) { return __builtin_sinf(x); }
float library_cos(float x, float) { return __builtin_cosf(x); }
float library_tan(float x, float) { return __builtin_tanf(x); }
float library_pow(float x, float y) { return __builtin_powf(x, y); }
float library_atan2(float x, float y) { return __builtin_atan2f(x, y); }
float library_hypot(float x, float y) { return __builtin_hypotf(x, y); }

template <Fn fn>
float divide_one(float x, float y) {
  return fn == Fn::fmod ? __builtin_fmodf(x, y)
                        : (fn == Fn::floor_mod ? floored_remainder(x, y) : floored_quotient(x, y));
}

FUSEE_INLINE Wide angle(const Wide& y, const Wide& x) {
  const Wide slope = atan(y / x);
  const Wide usual = select(x < 0.0F, slope + copysign(3.14159265F, y), slope);
  return unless<library_atan2>(is_nan(usual) | equals(x, 0.0F), usual, y, x);
}

FUSEE_INLINE Wide length(const Wide& x, const Wide& y) {
  const Wide usual = sqrt(fma(x, x, y * y));
  return unless<library_hypot>(is_nan(usual) | (usual < 1e-15F) | (1e18F < usual), usual, x, y);
}

// `fmod`, `floor_mod` and `floor_div`. While the quotient is small, one fused multiply-add gives
// the exact remainder.
template <Fn fn>
FUSEE_INLINE Wide division(const Wide& x, const Wide& y) {
  const Wide ratio = x / y;
  Wide whole = floor(abs(ratio));
  Wide rest = fnma(whole, abs(y), abs(x));
  const auto overshot = rest < 0.0F;
  whole = select(overshot, whole - 1.0F, whole);
  rest = copysign(select(overshot, rest + abs(y), rest), x);
  const auto rounds_away = rest * copysign(1.0F, y) < 0.0F;
  Wide usual = rest;
  if constexpr (fn == Fn::floor_mod) usual = select(rounds_away, rest + y, rest);
  if constexpr (fn == Fn::floor_div)
    usual = copysign(select(rounds_away, whole + 1.0F, whole), ratio);
  return unless<divide_one<fn>>(is_nan(rest) | (0x1p20F < whole), usual, x, y);
}

FUSEE_INLINE Wide power(const Wide& x, const Wide& y) {
  const auto rare = is_nan(x) | is_nan(y) | (kLargest < abs(x)) | (kLargestExponent < abs(y));
  // Squares and cubes are exact wherever they can be, as in PyTorch.
  const auto square = x * x;
  const Wide usual =
      select(equals(y, 2.0F), square, select(equals(y, 3.0F), square * x, pow(x, y)));
  return unless<library_pow>(rare, select(equals(y, 1.0F), x, usual), x, y);
}

template <Fn fn>
FUSEE_INLINE Wide costly(const Wide& x, const Wide& y) {
  if constexpr (fn == Fn::exp) return exp(x);
  if constexpr (fn == Fn::expm1) return expm1(x);
  if constexpr (fn == Fn::log) return log(x);
  if constexpr (fn == Fn::log1p) return log1p(x);
  if constexpr (fn == Fn::log2) return log2(x);
  if constexpr (fn == Fn::log10) return log10(x);
  if constexpr (fn == Fn::logb) return logb(x);
  if constexpr (fn == Fn::sin) return unless<library_sin>(kLargestAngle < abs(x), sin(x), x, x);
  if constexpr (fn == Fn::cos) return unless<library_cos>(kLargestAngle < abs(x), cos(x), x, x);
  if constexpr (fn == Fn::tan)
    return unless<library_tan>(kLargestAngle < abs(x), sin(x) / cos(x), x, x);
  if constexpr (fn == Fn::asin) return asin(x);
  if constexpr (fn == Fn::acos) return acos(x);
  if constexpr (fn == Fn::sinh) return sinh(x);
  if constexpr (fn == Fn::cosh) return cosh(x);
  if constexpr (fn == Fn::asinh) return asinh(x);
  if constexpr (fn == Fn::acosh) return acosh(x);
  if constexpr (fn == Fn::atanh) return atanh(x);
  if constexpr (fn == Fn::atan) return atan(x);
  if constexpr (fn == Fn::tanh) return tanh(x);
  if constexpr (fn == Fn::erf) return erf(x);
  if constexpr (fn == Fn::sigmoid) return sigmoid(x);
  if constexpr (fn == Fn::silu) return silu(x);
  if constexpr (fn == Fn::gelu) return gelu(x);
  if constexpr (fn == Fn::gelu_tanh) return gelu_tanh(x);
  if constexpr (fn == Fn::pow) return power(x, y);
  if constexpr (fn == Fn::atan2) return angle(x, y);
  if constexpr (fn == Fn::hypot) return length(x, y);
  if constexpr (fn >= Fn::floor_div && fn <= Fn::floor_mod) return division<fn>(x, y);
}

// Computes whole packs that follow each other in memory.
using PackRun = void (*)(float* out, const float* x, const float* y, int64_t packs);

template <Fn fn>
void run_packs(float* out, const float* x, const float* y, int64_t packs) {
  for (int64_t i = 0; i < packs * kWidth; i += kWidth) {
    store(out + i, costly<fn>(load_pack<kInterleave>(x + i), load_pack<kInterleave>(y + i)));
  }
}

// What is left of each row after its whole packs is gathered from several rows into one run, so
// that the narrow tiles of an epilogue fill packs too.
void run_remainders(const RowArguments& args, int64_t first, int operands, PackRun run) {
  constexpr int kCapacity = 32 * kLanes;
  const int count = static_cast<int>(args.columns - first);
  const int whole = count / kLanes * kLanes;
  const int padded = (count + kLanes - 1) / kLanes * kLanes;
  const int batch = kCapacity / padded;
  alignas(64) float gathered[2][kCapacity];
  for (int64_t row = 0; row < args.rows; row += batch) {
    const int rows = args.rows - row < batch ? static_cast<int>(args.rows - row) : batch;
    const int packs = (rows * padded + kWidth - 1) / kWidth;
    for (int k = 0; k < operands; ++k) {
      const int64_t step = args.in_step[k];
      const float* from = static_cast<const float*>(args.in[k]) + row * step + first;
      store(gathered[k] + (packs - 1) * kWidth, Wide{});
      for (int i = 0; i < whole; i += kLanes) {
        for (int r = 0; r < rows; ++r)
          store(gathered[k] + r * padded + i, load(from + r * step + i));
      }
      for (int r = 0; whole < count && r < rows; ++r) {
        store(gathered[k] + r * padded + whole, load_first(from + r * step + whole, count - whole));
      }
    }
    run(gathered[0], gathered[0], gathered[operands - 1], packs);
    const int64_t step = args.out_step;
    float* to = static_cast<float*>(args.out) + row * step + first;
    for (int i = 0; i < whole; i += kLanes) {
      for (int r = 0; r < rows; ++r) store(to + r * step + i, load(gathered[0] + r * padded + i));
    }
    for (int r = 0; whole < count && r < rows; ++r) {
      store_first(to + r * step + whole, load(gathered[0] + r * padded + whole), count - whole);
    }
  }
}

[[gnu::noinline]] bool costly_rows(const RowArguments& args, int operands, PackRun run) {
  const int64_t packs = args.columns / kWidth;
  const int last = operands - 1;
  for (int64_t row = 0; packs > 0 && row < args.rows; ++row) {
    run(static_cast<float*>(args.out) + row * args.out_step,
        static_cast<const float*>(args.in[0]) + row * args.in_step[0],
        static_cast<const float*>(args.in[last]) + row * args.in_step[last], packs);
  }
  if (packs * kWidth < args.columns) run_remainders(args, packs * kWidth, operands, run);
  return true;
}

// ---- The table.

template <Fn fn>
RowFunction unary() {
  return {.kernel = cheap_rows<of_two<fn>, 1>, .cycles = (fn == Fn::sqrt ? 5.0F : 1.5F) / kLanes};
}

template <Fn fn>
RowFunction binary() {
  return {.kernel = cheap_rows<of_two<fn>, 2>,
          .repeating = {cheap_rows<of_two<fn>, 2, 0>, cheap_rows<of_two<fn>, 2, 1>},
          .cycles = (fn == Fn::div ? 4.0F : 2.0F) / kLanes};
}

template <Fn fn>
RowFunction packed() {
  constexpr int kOperands = fn >= Fn::add && fn != Fn::logb ? 2 : 1;
  return {.kernel = [](const RowArguments& a) { return costly_rows(a, kOperands, run_packs<fn>); },
          .cycles = 12.0F * kOperands * kOperands / kLanes};
}

void run_exp2(float* out, const float* x, const float* /*y*/, int64_t packs) {
  for (int64_t i = 0; i < packs * kWidth; i += kWidth) {
    store(out + i, exp2(load_pack<kInterleave>(x + i)));
  }
}

// The baseline's multiply-add rounds twice.
RowFunction if_fused(const RowFunction& function) {
  return kIsa == Isa::baseline ? RowFunction{} : function;
}

RowFunction function(Fn fn) {
  // clang-format off
  switch (fn) {
    case Fn::neg: return unary<Fn::neg>();
    case Fn::abs: return unary<Fn::abs>();
    case Fn::floor: return unary<Fn::floor>();
    case Fn::ceil: return unary<Fn::ceil>();
    case Fn::round: return unary<Fn::round>();
    case Fn::trunc: return unary<Fn::trunc>();
    case Fn::sqrt: return unary<Fn::sqrt>();
    case Fn::add: return binary<Fn::add>();
    case Fn::sub: return binary<Fn::sub>();
    case Fn::mul: return binary<Fn::mul>();
    case Fn::div: return binary<Fn::div>();
    case Fn::max: return binary<Fn::max>();
    case Fn::min: return binary<Fn::min>();
    case Fn::exp: return packed<Fn::exp>();
    case Fn::expm1: return packed<Fn::expm1>();
    case Fn::log: return packed<Fn::log>();
    case Fn::log1p: return packed<Fn::log1p>();
    case Fn::log2: return packed<Fn::log2>();
    case Fn::log10: return packed<Fn::log10>();
    case Fn::logb: return packed<Fn::logb>();
    case Fn::sin: return packed<Fn::sin>();
    case Fn::cos: return packed<Fn::cos>();
    case Fn::tan: return packed<Fn::tan>();
    case Fn::asin: return packed<Fn::asin>();
    case Fn::acos: return packed<Fn::acos>();
    case Fn::sinh: return packed<Fn::sinh>();
    case Fn::cosh: return packed<Fn::cosh>();
    case Fn::asinh: return packed<Fn::asinh>();
    case Fn::acosh: return packed<Fn::acosh>();
    case Fn::atanh: return packed<Fn::atanh>();
    case Fn::atan: return packed<Fn::atan>();
    case Fn::tanh: return packed<Fn::tanh>();
    case Fn::erf: return packed<Fn::erf>();
    case Fn::sigmoid: return packed<Fn::sigmoid>();
    case Fn::silu: return packed<Fn::silu>();
    case Fn::gelu: return packed<Fn::gelu>();
    case Fn::gelu_tanh: return packed<Fn::gelu_tanh>();
    case Fn::pow: return packed<Fn::pow>();
    case Fn::atan2: return packed<Fn::atan2>();
    case Fn::hypot: return packed<Fn::hypot>();
    case Fn::fmod: return if_fused(packed<Fn::fmod>());
    case Fn::floor_mod: return if_fused(packed<Fn::floor_mod>());
    case Fn::floor_div: return if_fused(packed<Fn::floor_div>());
    default: return {};
  }
  // clang-format on
}

constexpr FloatRows kTable{
    .function = function,
    .exp2 = {.kernel = [](const RowArguments& a) { return costly_rows(a, 1, run_exp2); },
             .cycles = 8.0F / kLanes}};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const FloatRows& kernel_table<FloatRows, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
