// A product's constant float32 operand, as matrices that a format reads a panel at a time.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

// The leading axes of a stack of matrices, with size 1 for any along which one matrix repeats.
Dims distinct_matrices(const Tensor& stack);

// A convolution has a matrix for each group, whose depth runs over taps, then channels. The operand
// is computed when it is first read, since what is packed may be shared with an earlier graph.
class FloatWeights {
 public:
  FloatWeights(const Context& context, const Node& node);

  // Names how the operand is read, as part of the form of what is derived from it.
  template <class T, class Make>
  std::shared_ptr<const T> derive(std::string_view format, Make make) const {
    return context_.constants.derive<T>(operand_,
                                        cat(format, ' ', name(context_.isa), ' ', groups_), [&] {
                                          evaluate();
                                          return make();
                                        });
  }

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  bool is_one_matrix() const { return is_one_matrix_; }
  bool is_conv() const { return groups_ > 0; }

  // The rest may be used within `derive` alone.
  int64_t matrices() const;
  const Tensor& values() const { return values_; }  // Before any scales.

  // Calls `visit(matrix, column, columns, scratch)` for every panel, on all threads.
  void for_each_panel(int64_t scratch_words,
                      const std::function<void(int64_t, int64_t, int64_t, float*)>& visit) const;
  int64_t panel_width() const { return gemm_.panel_width; }
  int64_t panel_words() const { return depth_ * panel_width(); }
  // Writes [depth, panel width], filled up with zeros. `scratch` holds as much.
  void read_panel(int64_t matrix, int64_t column, float* panel, float* scratch) const;
  // The same with a convolution's depth as it lies: channels, then taps.
  void read_filters(int64_t matrix, int64_t column, float* panel) const;

 private:
  void evaluate() const;

  const Context& context_;
  const GemmKernels& gemm_;
  ValueId operand_;
  int64_t groups_ = 0;  // Of a convolution.
  int64_t depth_;
  int64_t columns_;
  int64_t taps_ = 1;
  bool is_one_matrix_;
  mutable bool is_evaluated_ = false;
  mutable Tensor values_;
  // One for each filter. Multiplying as they are packed spares a copy of every weight into which a
  // batch norm is folded.
  mutable std::optional<Tensor> scales_;
};

}  // namespace fusee::detail::cpu
