// What the driver needs to know of one way to multiply: its inner loop, the form in which that
// reads rows and weights, and what it costs. A word is four bytes, and is addressed as a float.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "backends/cpu/gemm/kernels/gemm.h"
#include "core/checked.h"

namespace fusee::detail::cpu {

// The depth comes in units, such as the elements that share a scale. It is cut only between them.
struct DepthLayout {
  int64_t unit = 1;          // Elements.
  int64_t row_words = 1;     // Of a unit of one row.
  int64_t header_words = 0;  // Before a row's first unit.
  int64_t panel_words = 0;   // Of a unit of a panel.

  int64_t row_offset(int64_t depth) const { return ceil_div(depth, unit) * row_words; }
  int64_t row_size(int64_t depth) const { return header_words + row_offset(depth); }
};

// How rows of floats become the numbers that a microkernel reads.
struct RowEncoding {
  std::string name;  // Of the task that encodes rows which several tiles share.
  double cycles;     // For each element.
  std::function<void(const EncodingBlock&)> encode;
  // Whether rows are written with no gaps, as whole units. A convolution then encodes each pixel
  // once, and gathers its patches from those.
  bool is_gapless = false;
};

struct MicrokernelCosts {
  double rate;                // Products in a cycle.
  double read_cycles = 0.08;  // For a word of the weights, which is mostly prefetched.
  double tile_cycles = 500;
  int64_t least_rows = 4;   // Fewer take as long, waiting for their weights.
  int64_t row_unit = 1;     // Rows are multiplied so many at a time.
  double unsteadiness = 0;  // The share by which one core may lag another for a whole step.
};

struct ByteInput;

struct Microkernel {
  std::string name;              // What reports add to "gemm", such as " int8 vnni".
  const char* family = nullptr;  // What they say in its place, if anything.
  void (*multiply)(const GemmBlock&);
  void (*pack)(const PanelPacking&) = nullptr;  // If it takes a right operand that is not constant.
  int64_t element_words = 1;                    // Of a result.
  int64_t panel_width;
  int64_t panel_stride;  // In words.
  int64_t column_unit;   // Tiles start at multiples of this.
  bool takes_half_panels = false;
  // Whether the driver cuts a tile into blocks for L2. If not, the kernel orders its own reads.
  bool wants_blocks = false;
  DepthLayout layout;
  std::optional<RowEncoding> encoding;
  std::shared_ptr<const ByteInput> bytes;  // If its rows are statically quantised.
  MicrokernelCosts costs;
  const float* table = nullptr;  // As in `GemmBlock`, from the first column on.
  int64_t table_stride = 0;
  int64_t scratch_words = 0;
  int64_t row_scratch_words = 0;  // More, for each row.
  // Rows whose encoding has set this word of their header are multiplied again, by `fallback`.
  int64_t fallback_flag = 0;
  std::shared_ptr<const Microkernel> fallback;
};

}  // namespace fusee::detail::cpu
