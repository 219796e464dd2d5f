// The elementwise nodes that follow a product or a convolution. A leading bias, residual and clamp
// are applied in registers, and the rest to each tile while it is still in the cache. So is a last
// `quantise`, which makes the result bytes.
#pragma once

#include "backends/cpu/elementwise/elementwise_program.h"
#include "backends/cpu/gemm/kernels/gemm.h"
#include "backends/cpu/gemm/tile_grid.h"

namespace fusee::detail::cpu {

class Quantiser;

// Rows are all the result's axes but the last.
class PlannedEpilogue {
 public:
  RegisterEpilogue in_registers(const Frame& frame) const;

  bool has_rest() const { return !rest_.empty(); }
  // With `rows`, the region's rows lie there and not in the result.
  void run_rest(const Frame& frame, const Region& region, float* rows = nullptr) const {
    rest_.run_tile(frame, region.row, region.rows, region.column, region.columns, rows);
  }

  bool requantises() const { return quantiser_ != nullptr; }
  // After the rest. `rows` is as there, and both it and the result have rows of `stride` elements.
  void requantise(const Region& region, const float* rows, uint8_t* result, int64_t stride) const;

  double operand_bytes() const { return residual_bytes_ + rest_.operand_bytes(); }

 private:
  friend class Epilogue;

  RegisterEpilogue in_registers_;  // without its addresses
  std::optional<Ref> bias_;
  std::optional<Ref> residual_;
  double residual_bytes_ = 0;
  BoundProgram rest_;
  const Quantiser* quantiser_ = nullptr;
};

class Epilogue {
 public:
  Epilogue(const Context& context, const Group& group);

  std::vector<ValueId> reads() const;
  PlannedEpilogue plan(Planner& planner, const View& result) const;

 private:
  struct Prefix {
    size_t nodes = 1;  // with the anchor
    std::optional<ValueId> bias;
    std::optional<ValueId> residual;
    std::optional<float> low;
    std::optional<float> high;
  };

  static Prefix match_prefix(const Context& context, const Group& group);

  std::shared_ptr<const Quantiser> quantiser_;
  Prefix prefix_;
  ElementwiseProgram rest_;
};

}  // namespace fusee::detail::cpu
