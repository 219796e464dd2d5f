#include "backends/cpu/movement/kernels/copy.h"

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/prefetch.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

struct Pair {
  uint64_t words[2];
};

int lanes_left(int64_t count) { return count < kLanes ? static_cast<int>(count) : kLanes; }

// to[row][column] = from[column][row]
void transpose_words(float* to, int64_t to_step, const float* from, int64_t from_step, int64_t rows,
                     int64_t columns) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    const int height = lanes_left(rows - row);
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int width = lanes_left(columns - column);
      const float* source = from + column * from_step + row;
      float* target = to + row * to_step + column;
      if (height == kLanes && width == kLanes) {
        Vec square[kLanes];
        FUSEE_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = load(source + i * from_step);
        transpose(square);
        FUSEE_UNROLL
        for (int i = 0; i < kLanes; ++i) store(target + i * to_step, square[i]);
      } else {
        Vec square[kLanes];
        for (int i = 0; i < kLanes; ++i) {
          square[i] = i < width ? load_first(source + i * from_step, height) : zero();
        }
        transpose(square);
        for (int i = 0; i < height; ++i) store_first(target + i * to_step, square[i], width);
      }
    }
  }
}

// Transposes with a side this short, such as an image's channels, are shuffles.
template <class T, int side>
bool shuffle(const PlaneCopy& c) {
  auto* to = static_cast<T*>(c.to);
  const auto* from = static_cast<const T*>(c.from);
  if (c.columns == side && c.to_row_step == side) {
    const int64_t step = c.from_column_step;
    for_each_independent<kLanes>(c.rows, [=](int64_t i) {
#pragma GCC unroll 4
      for (int k = 0; k < side; ++k) to[i * side + k] = from[k * step + i];
    });
    return true;
  }
  if (c.rows == side && c.from_column_step == side) {
    const int64_t step = c.to_row_step;
    for_each_independent<kLanes>(c.columns, [=](int64_t i) {
#pragma GCC unroll 4
      for (int k = 0; k < side; ++k) to[k * step + i] = from[i * side + k];
    });
    return true;
  }
  return false;
}

// Takes at least 16 bytes. The last piece overlaps the one before, in place of a remainder.
FUSEE_INLINE void copy_bytes(char* to, const char* from, int64_t bytes) {
  if (bytes > 512) {
    __builtin_memcpy(to, from, bytes);
    return;
  }
  for (int64_t i = 0; i < bytes - 16; i += 16) __builtin_memcpy(to + i, from + i, 16);
  __builtin_memcpy(to + bytes - 16, from + bytes - 16, 16);
}

template <class T>
void copy_elements(const PlaneCopy& c) {
  // The longer side goes in the inner loop.
  const bool down = c.columns < 8 && c.rows > c.columns;
  const int64_t outer = down ? c.columns : c.rows, inner = down ? c.rows : c.columns;
  const int64_t to_step = down ? c.to_row_step : c.to_column_step;
  const int64_t from_step = down ? c.from_row_step : c.from_column_step;
  for (int64_t line = 0; line < outer; ++line) {
    T* to = static_cast<T*>(c.to) + line * (down ? c.to_column_step : c.to_row_step);
    const T* from =
        static_cast<const T*>(c.from) + line * (down ? c.from_column_step : c.from_row_step);
#pragma GCC unroll 4
    for (int64_t i = 0; i < inner; ++i) to[i * to_step] = from[i * from_step];
  }
}

template <class T>
void copy_plane(const PlaneCopy& plane) {
  const PlaneCopy c = plane;
  auto* to = static_cast<T*>(c.to);
  const auto* from = static_cast<const T*>(c.from);
  const auto bytes = c.columns * static_cast<int64_t>(sizeof(T));
  const auto each_row = [&](auto body) {
    for (int64_t row = 0; row < c.rows; ++row) {
      body(to + row * c.to_row_step, from + row * c.from_row_step);
    }
  };
  if (c.from_columns != nullptr) {
    return each_row([&](T* out, const T* in) {
      for (int64_t i = 0; i < c.columns; ++i) out[i * c.to_column_step] = in[c.from_columns[i]];
    });
  }
  if (c.to_column_step != 1) return copy_elements<T>(c);
  if (c.from_column_step == 1 && bytes >= 16) {
    // The processor does not foresee writes to part of each row, as in joining channels.
    const int64_t ahead =
        c.to_row_step > c.columns && bytes <= 1024 ? 2048 / bytes * c.to_row_step : 0;
    return each_row([&](T* out, const T* in) {
      for (int64_t i = 0; ahead > 0 && i < bytes; i += 64) {
        prefetch_to_write(reinterpret_cast<const char*>(out + ahead) + i);
      }
      copy_bytes(reinterpret_cast<char*>(out), reinterpret_cast<const char*>(in), bytes);
    });
  }
  if (c.from_column_step == 0 && c.columns >= 8) {
    return each_row([&](T* out, const T* in) {
      constexpr int kNarrow = sizeof(T) < 4 ? 16 : 8;
      const T value = *in;
      int64_t done = 0;
      for (; done + 4 * kNarrow <= c.columns; done += 4 * kNarrow) {
#pragma GCC unroll 4
        for (int i = 0; i < 4 * kNarrow; ++i) out[done + i] = value;
      }
      for_each_independent<kNarrow>(c.columns - done, [=](int64_t i) { out[done + i] = value; });
    });
  }
  if constexpr (sizeof(T) == sizeof(float)) {
    if (c.from_column_step == -1 && c.columns >= kLanes) {
      return each_row([&](T* out, const T* in) {
        for_each_independent<kLanes>(c.columns, [=](int64_t i) { out[i] = in[-i]; });
      });
    }
    if (c.from_row_step == 1) {
      if (shuffle<T, 2>(c) || shuffle<T, 3>(c) || shuffle<T, 4>(c)) return;
      if (c.rows >= 4 && c.columns >= 4) {
        return transpose_words(static_cast<float*>(c.to), c.to_row_step,
                               static_cast<const float*>(c.from), c.from_column_step, c.rows,
                               c.columns);
      }
    }
    // A quarter turn is a transpose into the rows in reverse.
    if (c.from_row_step == -1 && c.rows >= 4 && c.columns >= 4) {
      const int64_t last = c.rows - 1;
      return transpose_words(static_cast<float*>(c.to) + last * c.to_row_step, -c.to_row_step,
                             static_cast<const float*>(c.from) - last, c.from_column_step, c.rows,
                             c.columns);
    }
  }
  copy_elements<T>(c);
}

CopyKernel for_size(int64_t bytes) {
  if (bytes == 1) return copy_plane<uint8_t>;
  if (bytes == 2) return copy_plane<uint16_t>;
  if (bytes == 4) return copy_plane<uint32_t>;
  if (bytes == 8) return copy_plane<uint64_t>;
  return copy_plane<Pair>;
}

constexpr CopyKernels kTable{for_size};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const CopyKernels& kernel_table<CopyKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
