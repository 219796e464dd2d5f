#include "backends/cpu/gemm/weights/float_weights.h"

#include <utility>

#include "backends/cpu/gemm/weights/packed_weights.h"
#include "core/checked.h"
#include "runtime/thread_pool.h"

namespace fusee::detail::cpu {
namespace {

// Multiplies each of a panel's first `count` columns by its scale, in blocks that vectorise.
void scale_columns(const float* scales, int64_t count, int64_t depth, int64_t width, float* panel) {
  constexpr int kBlock = 4;
  for (float* row = panel; row != panel + depth * width; row += width) {
    int64_t column = 0;
    for (; column + kBlock <= count; column += kBlock) {
      float block[kBlock];
      for (int j = 0; j < kBlock; ++j) block[j] = row[column + j] * scales[column + j];
      for (int j = 0; j < kBlock; ++j) row[column + j] = block[j];
    }
    for (; column < count; ++column) row[column] *= scales[column];
  }
}

bool scales_each_filter(const Graph& graph, const Node& node) {
  if (!node.is(Fn::mul)) return false;
  Shape one_each(node.type.rank(), 1);
  one_each[0] = node.type.shape[0];
  return graph[node.inputs[0]].type.shape == node.type.shape &&
         graph[node.inputs[1]].type.shape == one_each;
}

}  // namespace

Dims distinct_matrices(const Tensor& stack) {
  Dims shape(std::span(stack.shape().data(), stack.shape().size() - 2));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (stack.strides()[axis] == 0 && shape[axis] > 1) shape[axis] = 1;
  }
  return shape;
}

FloatWeights::FloatWeights(const Context& context, const Node& node)
    : context_(context), gemm_(kernels<GemmKernels>(context.isa)), operand_(node.inputs[1]) {
  const Dims shape = detail::evaluate(context.graph[operand_].type.shape, {});
  if (const auto* conv = node.as<op::Conv>()) {
    groups_ = conv->groups;
    taps_ = Dims(std::span(shape.data() + 2, shape.size() - 2)).product();
    depth_ = shape[1] * taps_;
    columns_ = shape[0] / groups_;
    is_one_matrix_ = groups_ == 1;
  } else {
    depth_ = shape[shape.size() - 2];
    columns_ = shape.back();
    is_one_matrix_ = Dims(std::span(shape.data(), shape.size() - 2)).product() == 1;
  }
}

void FloatWeights::evaluate() const {
  if (std::exchange(is_evaluated_, true)) return;
  const Node& node = context_.graph[operand_];
  const bool scaled = is_conv() && scales_each_filter(context_.graph, node);
  values_ = context_.constants.evaluate(scaled ? node.inputs[0] : operand_);
  if (is_conv()) values_ = values_.dense();
  if (scaled) scales_ = context_.constants.evaluate(node.inputs[1]).dense();
}

int64_t FloatWeights::matrices() const {
  return is_conv() ? groups_ : distinct_matrices(values_).product();
}

void FloatWeights::for_each_panel(
    int64_t scratch_words,
    const std::function<void(int64_t, int64_t, int64_t, float*)>& visit) const {
  const int64_t width = panel_width(), panels = ceil_div(columns_, width);
  ParallelRegion(context_.threads)
      .for_each(matrices() * panels, scratch_words * int64_t{sizeof(float)},
                [&](int64_t tile, std::byte* scratch) {
                  const int64_t column = tile % panels * width;
                  visit(tile / panels, column, std::min(width, columns_ - column),
                        reinterpret_cast<float*>(scratch));
                });
}

void FloatWeights::read_filters(int64_t matrix, int64_t column, float* panel) const {
  const int64_t first = matrix * columns_ + column;
  const int64_t count = std::min(panel_width(), columns_ - column);
  gemm_.pack({.depth = depth_,
              .columns = count,
              .source = values_.data<float>() + first * depth_,
              .depth_stride = 1,
              .column_stride = depth_,
              .panels = panel});
  if (scales_) scale_columns(scales_->data<float>() + first, count, depth_, panel_width(), panel);
}

void FloatWeights::read_panel(int64_t matrix, int64_t column, float* panel, float* scratch) const {
  const int64_t width = panel_width();
  if (is_conv()) {
    read_filters(matrix, column, taps_ == 1 ? panel : scratch);
    for (int64_t tap = 0; taps_ > 1 && tap < taps_; ++tap) {
      gemm_.pack({.depth = depth_ / taps_,
                  .columns = width,
                  .source = scratch + tap * width,
                  .depth_stride = taps_ * width,
                  .column_stride = 1,
                  .panels = panel + tap * (depth_ / taps_) * width});
    }
    return;
  }
  const Dims stack = distinct_matrices(values_);
  const Dims& strides = values_.strides();
  gemm_.pack({.depth = depth_,
              .columns = std::min(width, columns_ - column),
              .source = values_.data<float>() +
                        element_offset(matrix, stack, strides, stack.size()) +
                        column * strides.back(),
              .depth_stride = strides[stack.size()],
              .column_stride = strides.back(),
              .panels = panel});
}

}  // namespace fusee::detail::cpu
