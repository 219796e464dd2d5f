// Statically quantised rows, in the form that kernels/static_int8.h describes.
#pragma once

#include "backends/cpu/gemm/inputs/rows.h"
#include "backends/cpu/gemm/quantiser.h"

namespace fusee::detail::cpu {

// How a product's input becomes the bytes that its kernel multiplies.
struct ByteInput {
  std::shared_ptr<const Quantiser> quantiser;  // If the graph gives floats.
  uint8_t shift = 0;                           // If it gives bytes, this is added to them.
  uint8_t padding = 0;                         // Before the shift.
};

// The word that counts as a row's header is its flag, which comes last.
inline constexpr DepthLayout kStaticLayout{
    .unit = kStaticBlock, .row_words = kStaticBlock / 4, .header_words = 1};

// For rows of floats that are one pixel each.
RowEncoding quantising(std::shared_ptr<const Quantiser> quantiser);

// The patches of dense bytes, which are the graph's or the quantiser's. They span the whole depth.
RowsPtr byte_rows(const Patches& patches, const ByteInput& input);

}  // namespace fusee::detail::cpu
