// Pooling and depthwise convolution, a row of the output at a time.

#include "backends/cpu/conv/kernels/window.h"

#include "backends/cpu/conv/conv_step.h"
#include "backends/cpu/steps/families.h"

namespace fusee::detail::cpu {
namespace {

// The kernels slide along the last spatial axis. This finds the rows that the other axes select.
class Window {
 public:
  // `x` is `evenly_spaced`, and `result` is dense.
  Window(const View& x, const View& result, const Dims& extents, const op::Sliding& sliding,
         Bindings symbols)
      : in_(x.ref), out_(result.ref), rows_(result.numel() / result.shape.back()) {
    const size_t last = extents.size() - 1;
    Dims whole = x.shape;
    whole.back() = pixel_stride(x);
    const Dims before = evaluate(sliding.before, symbols), steps = dense_strides(whole);
    int64_t taps = extents.product();
    for (size_t i = 0; i < last; ++i) {
      taps /= extents[i];
      axes_.push_back({x.shape[i + 1], result.shape[i + 1], extents[i], sliding.stride[i],
                       sliding.dilation[i], before[i], steps[i + 1], taps});
      most_lines_ *= std::min(extents[i], std::max<int64_t>(x.shape[i + 1], 1));
    }
    image_step_ = steps[0];
    positions_ = result.shape[last + 1];
    rows_ /= positions_;
    geometry_ = {.channels = x.shape.back(),
                 .pixel_stride = x.shape.back(),
                 .input_stride = whole.back(),
                 .width = x.shape[last + 1],
                 .extent = extents[last],
                 .stride = sliding.stride[last],
                 .dilation = sliding.dilation[last],
                 .before = before[last]};
    // Pieces of a long row fit in the L1 cache, for an epilogue to find them there.
    piece_ = std::max<int64_t>(4096 / geometry_.channels / kWindowPositions, 1) * kWindowPositions;
    pieces_ = pieces(positions_, piece_);
    task_ = {.scratch_bytes = most_lines_ * static_cast<int64_t>(sizeof(WindowLine)),
             .flops = static_cast<double>(result.numel()) * static_cast<double>(extents.product()),
             .bytes = static_cast<double>(x.bytes() + result.bytes())};
  }

  const WindowRow& geometry() const { return geometry_; }

  // Calls `compute(frame, row, first)` for pieces of rows, where `first` counts the positions in
  // all the rows before this one.
  template <class Compute>
  void emit(Planner& planner, std::string name, int flops_per_tap, Compute compute) const {
    Task task = task_;
    task.kernel = std::move(name);
    task.flops *= flops_per_tap;
    emit_ranges(planner, std::move(task), rows_ * pieces_, task_.flops / 8,
                [self = *this, compute = std::move(compute)](const Frame& frame, int64_t begin,
                                                             int64_t end, std::byte* scratch) {
                  WindowRow row = self.geometry_;
                  for (int64_t unit = begin; unit < end; ++unit) {
                    const int64_t index = unit / self.pieces_;
                    row.begin = unit % self.pieces_ * self.piece_;
                    row.end = std::min(row.begin + self.piece_, self.positions_);
                    if (unit == begin || row.begin == 0) {
                      self.select(frame, index, reinterpret_cast<WindowLine*>(scratch), row);
                    }
                    compute(frame, row, index * self.positions_);
                  }
                });
  }

 private:
  struct Axis {
    int64_t size, positions, extent, stride, dilation, before;
    int64_t step;      // In the input.
    int64_t tap_step;  // In the window.
  };

  void select(const Frame& frame, int64_t index, WindowLine* lines, WindowRow& row) const {
    row.out = frame.at<float>(out_) + index * positions_ * row.channels;
    int64_t position[max_rank];
    for (size_t i = axes_.size(); i-- > 0; index /= axes_[i].positions)
      position[i] = index % axes_[i].positions;
    row.lines = lines;
    row.line_count =
        add_lines(lines, position, 0, {frame.at<float>(in_) + index * image_step_, 0}) - lines;
  }

  WindowLine* add_lines(WindowLine* end, const int64_t* position, size_t depth,
                        WindowLine line) const {
    if (depth == axes_.size()) {
      *end = line;
      return end + 1;
    }
    const Axis& axis = axes_[depth];
    for (int64_t tap = 0; tap < axis.extent; ++tap) {
      const int64_t at = position[depth] * axis.stride - axis.before + tap * axis.dilation;
      if (at < 0 || at >= axis.size) continue;
      end = add_lines(end, position, depth + 1,
                      {line.in + at * axis.step, line.tap + tap * axis.tap_step});
    }
    return end;
  }

  Ref in_, out_;
  std::vector<Axis> axes_;
  WindowRow geometry_;
  Task task_;
  int64_t rows_;
  int64_t positions_ = 0;
  int64_t image_step_ = 0;
  int64_t most_lines_ = 1;
  int64_t piece_ = 0;
  int64_t pieces_ = 0;
};

// [C, 1, extents...] as [1, extents..., C].
Dims channels_last(Dims dims) {
  std::rotate(dims.begin(), dims.begin() + 1, dims.end());
  return dims;
}

Tensor taps_first(const Tensor& w) {
  return Tensor(f32, channels_last(w.shape()), channels_last(w.strides()), w.data(), w.owner())
      .clone();
}

}  // namespace

PlanFunction plan_pool(Isa isa, const Node& node, const op::Pool& op) {
  const WindowKernels& family = kernels<WindowKernels>(isa);
  if (op.extent.empty() || (op.kind != Reduction::max && op.kind != Reduction::sum)) return {};
  const bool largest = op.kind == Reduction::max;
  return [&node, &op, largest,
          kernel = largest ? family.max_pool : family.sum_pool](Planner& planner) {
    const Window window(evenly_spaced(planner, planner.read(node.inputs[0])), planner.result(),
                        Dims(op.extent), op.sliding, planner.symbols());
    window.emit(planner, largest ? "max pool" : "sum pool", 1,
                [kernel](const Frame&, const WindowRow& row, int64_t) { kernel(row); });
  };
}

bool is_depthwise(const Graph& graph, ValueId conv) {
  const Node& node = graph[conv];
  const auto* op = node.as<op::Conv>();
  if (op == nullptr || node.type.dtype != f32 || op->groups == 1) return false;
  const Shape& weight = graph[node.inputs[1]].type.shape;
  return weight.size() > 2 && weight[0] == op->groups && weight[1] == 1;
}

bool filters_one_channel(const Graph& graph, ValueId conv) {
  const Node& node = graph[conv];
  const Shape& weight = graph[node.inputs[1]].type.shape;
  return weight.size() > 2 && weight[0] == 1 && weight[1] == 1 &&
         node.as<op::Conv>()->sliding.stride.back() == 1;
}

std::shared_ptr<const Tensor> depthwise_filters(const Context& context, ValueId filters) {
  return context.constants.derive<Tensor>(filters, "depthwise", taps_first);
}

Step depthwise_step(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  const ValueId weight = node.inputs[1];
  Epilogue epilogue(context, group);
  Step step{.reads = epilogue.reads()};
  step.reads.push_back(node.inputs[0]);
  std::shared_ptr<const Tensor> packed;
  if (context.constants.known(weight)) {
    packed = depthwise_filters(context, weight);
    step.packed_bytes = packed->bytes();
  } else {
    step.reads.push_back(weight);
  }
  step.plan = [&node, weight, packed, epilogue = std::move(epilogue),
               &family = kernels<WindowKernels>(context.isa)](Planner& planner) {
    Ref filters;
    if (!packed) {
      const View w = planner.read(weight);
      filters = planner.dense({w.ref, f32, channels_last(w.shape), channels_last(w.strides)}).ref;
    }
    const Dims shape = planner.shape(weight);
    const Dims extents(std::span(shape.begin() + 2, shape.end()));
    const View result = planner.result();
    const Window window(evenly_spaced(planner, planner.read(node.inputs[0])), result, extents,
                        node.as<op::Conv>()->sliding, planner.symbols());
    window.emit(planner, cat("depthwise ", join(extents, "x")), 2,
                [kernel = family.depthwise(window.geometry()),
                 fixed = packed ? packed->data<float>() : nullptr, filters,
                 after = epilogue.plan(planner, result)](const Frame& frame, WindowRow& row,
                                                         int64_t first) {
                  row.weights = fixed != nullptr ? fixed : frame.at<float>(filters);
                  row.epilogue = after.in_registers(frame);
                  if (row.epilogue.residual != nullptr)
                    row.epilogue.residual += first * row.epilogue.residual_stride;
                  kernel(row);
                  after.run_rest(frame, {.row = first + row.begin,
                                         .rows = row.end - row.begin,
                                         .column = 0,
                                         .columns = row.channels});
                });
  };
  return step;
}

}  // namespace fusee::detail::cpu
