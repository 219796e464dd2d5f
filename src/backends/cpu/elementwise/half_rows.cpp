#include "backends/cpu/elementwise/half_rows.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace fusee::detail::cpu {

#ifdef __x86_64__
namespace {

[[gnu::target("avx,f16c")]] bool narrow_rows(const RowArguments& args) {
  for (int64_t row = 0, columns = args.columns; row < args.rows; ++row) {
    auto* out = static_cast<uint16_t*>(args.out) + row * args.out_step;
    const auto* in = static_cast<const float*>(args.in[0]) + row * args.in_step[0];
    int64_t i = 0;
    for (; i + 8 <= columns; i += 8) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
    }
    for (; i < columns; ++i) out[i] = _cvtss_sh(in[i], _MM_FROUND_TO_NEAREST_INT);
  }
  return true;
}

[[gnu::target("avx,f16c")]] bool widen_rows(const RowArguments& args) {
  for (int64_t row = 0, columns = args.columns; row < args.rows; ++row) {
    auto* out = static_cast<float*>(args.out) + row * args.out_step;
    const auto* in = static_cast<const uint16_t*>(args.in[0]) + row * args.in_step[0];
    int64_t i = 0;
    for (; i + 8 <= columns; i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i));
      _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
    }
    for (; i < columns; ++i) out[i] = _cvtsh_ss(in[i]);
  }
  return true;
}

}  // namespace

RowFunction half_conversion(Isa isa, DType from, DType to) {
  // Every processor with AVX2 has F16C, which is older.
  if (isa == Isa::baseline) return {};
  if (from == f32 && to == f16) return {.kernel = narrow_rows};
  return from == f16 && to == f32 ? RowFunction{.kernel = widen_rows} : RowFunction{};
}
#else
RowFunction half_conversion(Isa /*isa*/, DType /*from*/, DType /*to*/) { return {}; }
#endif

}  // namespace fusee::detail::cpu
