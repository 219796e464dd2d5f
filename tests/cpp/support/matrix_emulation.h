// The functions of simd/matrix.h, on a processor without their instructions. They follow the
// pseudo-code in Intel's manual, and abort wherever the processor would fault. They also abort on a
// thread that fails to release its tiles.
#pragma once

#include <simde/x86/avx512/dpbf16.h>

#include <cstdio>
#include <cstdlib>

namespace fusee::detail::cpu::avx512_emulated {
namespace model {

inline void demand(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "AMX demands that %s.\n", rule);
  std::abort();
}

inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126F ? x * 0 : x; }

inline float widened(uint32_t pair, int half) {
  return flushed(__builtin_bit_cast(float, pair >> 16 * half << 16));
}

inline uint16_t narrowed(float x) {
  const auto word = __builtin_bit_cast(uint32_t, flushed(x));
  return __builtin_isnan(x) ? word >> 16 | 0x40 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
}

struct Tile {
  int rows;
  int row_bytes;
  uint32_t words[16][16];
};

struct Unit {
  ~Unit() { demand(!configured, "a thread releases its tiles"); }

  Tile& operator[](int t) {
    demand(configured, "the tiles are configured");
    demand(t >= 0 && t < 8 && tiles[t].rows > 0, "a tile has a shape");
    demand(tiles[t].row_bytes % 4 == 0, "a row is whole words");
    return tiles[t];
  }

  bool configured = false;
  Tile tiles[8];
};

inline thread_local Unit unit;

// Within one instruction, the even depths have one sum and the odd ones another.
inline void add_bfloat16_row(uint32_t* c, const uint32_t* a, const Tile& b, int depth) {
  float sums[2][16] = {};
  for (int k = 0; k < depth; ++k) {
    for (int half = 0; half < 2; ++half) {
      const float x = widened(a[k], half);
      for (int n = 0; n < 16; ++n) {
        sums[half][n] = flushed(__builtin_fmaf(x, widened(b.words[k][n], half), sums[half][n]));
      }
    }
  }
  for (int n = 0; n < b.row_bytes / 4; ++n) {
    const float before = flushed(__builtin_bit_cast(float, c[n]));
    c[n] = __builtin_bit_cast(uint32_t, flushed(before + flushed(sums[0][n] + sums[1][n])));
  }
}

template <class A, class B>
void add_byte_row(uint32_t* c, const uint32_t* a, const Tile& b, int depth) {
  for (int k = 0; k < depth; ++k) {
    for (int shift = 0; shift < 32; shift += 8) {
      const int x = static_cast<A>(a[k] >> shift);
      for (int n = 0; n < 16; ++n) c[n] += x * static_cast<B>(b.words[k][n] >> shift);
    }
  }
}

[[gnu::noinline]] inline void multiply(Dot dot, Tile& c, const Tile& a, const Tile& b) {
  demand(&c != &a && &c != &b && &a != &b, "a product has three different tiles");
  demand(c.rows == a.rows && c.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows,
         "the shapes of a product fit");
  const auto add_row = dot == Dot::bfloat16             ? add_bfloat16_row
                       : dot == Dot::signed_by_unsigned ? add_byte_row<int8_t, uint8_t>
                       : dot == Dot::unsigned_by_signed ? add_byte_row<uint8_t, int8_t>
                                                        : add_byte_row<uint8_t, uint8_t>;
  for (int m = 0; m < c.rows; ++m) add_row(c.words[m], a.words[m], b, b.rows);
}

[[gnu::noinline]] inline void load(Tile& tile, const float* p, int64_t stride) {
  __builtin_memset(tile.words, 0, sizeof tile.words);
  for (int row = 0; row < tile.rows; ++row) {
    __builtin_memcpy(tile.words[row], p + row * stride, tile.row_bytes);
  }
}

[[gnu::noinline]] inline void store(const Tile& tile, float* p, int64_t stride) {
  for (int row = 0; row < tile.rows; ++row) {
    __builtin_memcpy(p + row * stride, tile.words[row], tile.row_bytes);
  }
}

}  // namespace model

inline Vec round_pairs(Vec a, Vec b) {
  uint16_t halves[32];
  for (int i = 0; i < 16; ++i) {
    halves[i] = model::narrowed(a.raw[i]), halves[16 + i] = model::narrowed(b.raw[i]);
  }
  return __builtin_bit_cast(Vec, halves);
}

// SIMDe's version keeps denormals.
[[gnu::noinline]] inline void add_bfloat16_pairs(Vec& sums, Vec w, Vec x) {
  using Halves = uint16_t __attribute__((vector_size(64)));
  const auto normal = [](Vec pairs) {
    auto halves = reinterpret_cast<Halves>(pairs.raw);
    for (int i = 0; i < 32; ++i) halves[i] &= (halves[i] & 0x7F80) == 0 ? 0x8000 : 0xFFFF;
    return __builtin_bit_cast(simde__m512bh, halves);
  };
  sums.raw = simde_mm512_dpbf16_ps(sums.raw, normal(w), normal(x));
  for (int i = 0; i < 16; ++i) sums.raw[i] = model::flushed(sums.raw[i]);
}

// This reads the bytes where the manual has them, so that it also checks the struct.
inline void configure_tiles(const TileShapes& shapes) {
  using model::demand, model::unit;
  const auto* bytes = reinterpret_cast<const uint8_t*>(&shapes);
  demand(!unit.configured, "the last kernel released its tiles");
  demand(bytes[0] == 1 && bytes[1] == 0, "the palette is 1 and the first row 0");
  for (int i = 2; i < 64; ++i) {
    demand((i >= 16 && i < 32) || (i >= 48 && i < 56) || bytes[i] == 0, "reserved bytes are 0");
  }
  for (int t = 0; t < 8; ++t) {
    const int rows = bytes[48 + t], row_bytes = bytes[16 + 2 * t] | bytes[17 + 2 * t] << 8;
    demand(rows <= 16 && row_bytes <= 64, "a tile has at most 16 rows of 64 bytes");
    demand((rows == 0) == (row_bytes == 0), "a tile has both rows and bytes, or neither");
    unit.tiles[t] = {rows, row_bytes, {}};
  }
  unit.configured = true;
}

inline void release_tiles() { model::unit.configured = false; }

template <int t>
void zero_tile() {
  __builtin_memset(model::unit[t].words, 0, sizeof(model::Tile::words));
}

template <int t>
void load_tile(const float* p, int64_t stride) {
  model::load(model::unit[t], p, stride);
}

template <int t>
void store_tile(float* p, int64_t stride) {
  model::store(model::unit[t], p, stride);
}

template <Dot dot, int c, int a, int b>
void multiply_tiles() {
  model::multiply(dot, model::unit[c], model::unit[a], model::unit[b]);
}

}  // namespace fusee::detail::cpu::avx512_emulated
