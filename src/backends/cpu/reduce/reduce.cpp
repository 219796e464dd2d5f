// Reductions, as passes that each fold one run of neighbouring axes.

#include "backends/cpu/reduce/kernels/reduce.h"

#include <numeric>

#include "backends/cpu/steps/families.h"
#include "core/element.h"

namespace fusee::detail::cpu {
namespace {

// A long axis is folded in chunks, and then the chunks' results are. That keeps sums accurate, and
// gives threads work in an order that does not depend on how many there are.
constexpr int64_t kRowChunk = 4096;
constexpr int64_t kColumnChunk = 128;
constexpr int64_t kStrip = 512;

struct Folder {
  Planner& planner;
  Folds folds;
  DType dtype;

  // From [outer, length, inner] to [outer, chunks, inner].
  void emit(Ref in, Ref out, const AroundAxis& a, int64_t chunk) const {
    const int64_t size = element_size(dtype);
    const int64_t chunks = pieces(a.length, chunk), strips = pieces(a.inner, kStrip);
    const auto count = static_cast<double>(a.outer * a.length * a.inner);
    emit_ranges(
        planner, {.kernel = "reduce", .flops = count, .bytes = count * size},
        a.outer * chunks * strips, count / 8,
        [=, folds = folds](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
          if (a.inner == 1 && chunks == 1) {
            folds.each_row(frame.at(out) + begin * size, frame.at(in) + begin * a.length * size,
                           a.length, end - begin, a.length);
            return;
          }
          for (int64_t unit = begin; unit < end; ++unit) {
            const int64_t line = unit / strips, column = unit % strips * kStrip;
            const int64_t first = line % chunks * chunk, length = std::min(chunk, a.length - first);
            std::byte* to = frame.at(out) + (line * a.inner + column) * size;
            const std::byte* from =
                frame.at(in) + ((line / chunks * a.length + first) * a.inner + column) * size;
            if (a.inner == 1) {
              folds.each_row(to, from, 0, 1, length);
            } else {
              folds.each_column(to, from, a.inner, length, std::min(kStrip, a.inner - column));
            }
          }
        });
  }

  void fold(Ref in, Ref out, AroundAxis a) const {
    const int64_t chunk = a.inner == 1 ? kRowChunk : kColumnChunk;
    while (a.length > chunk) {
      const int64_t chunks = pieces(a.length, chunk);
      const Ref partial = planner.temporary(dtype, {a.outer, chunks, a.inner}).ref;
      emit(in, partial, a, chunk);
      in = partial;
      a.length = chunks;
    }
    emit(in, out, a, chunk);
  }
};

View permuted(const View& view, const Dims& order) {
  View result = view;
  for (size_t i = 0; i < order.size(); ++i) {
    result.shape[i] = view.shape[order[i]];
    result.strides[i] = view.strides[order[i]];
  }
  return result;
}

// Folds the axes on which `result` is shorter than `x`, which has elements.
void plan_folds(const Folder& folder, View x, View result) {
  Planner& planner = folder.planner;
  // A transposed operand is reduced in the order in which it lies.
  Dims order = Dims::filled(x.shape.size(), 0);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return x.strides[axis]; });
  if (!x.is_dense() && permuted(x, order).is_dense()) {
    x = permuted(x, order);
    result = permuted(result, order);
  }
  x = planner.dense(x);
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (x.shape[axis] == result.shape[axis]) continue;
    AroundAxis around(x.shape, axis);
    Dims shape = x.shape;
    shape[axis] = 1;
    for (size_t next = axis + 1; next < shape.size() && result.shape[next] == 1; ++next) {
      around.length *= shape[next];
      around.inner /= shape[next];
      shape[next] = 1;
    }
    const bool last = shape == result.shape && result.is_dense();
    const View out = last ? result : planner.temporary(x.dtype, shape);
    folder.fold(x.ref, out.ref, around);
    if (last) return;
    x = out;
  }
  planner.copy(x, result);
}

// The first position of each line's extreme, which is NaN if the line holds one.
template <class T>
void search(int64_t* out, const T* in, const T* extremes, const AroundAxis& a, int64_t columns) {
  const int64_t length = a.length, inner = a.inner;
  if (inner == 1) {
    const T extreme = *extremes;
    const T* found = std::isnan(extreme)
                         ? std::find_if(in, in + length, [](T x) { return std::isnan(x); })
                         : std::find(in, in + length, extreme);
    *out = found - in;
    return;
  }
  for (int64_t at = length; at-- > 0;) {
    const T* row = in + at * inner;
    for (int64_t c = 0; c < columns; ++c) {
      if (row[c] == extremes[c] || std::isnan(row[c])) out[c] = at;
    }
  }
}

template <class T>
void plan_positions(Planner& planner, const View& x, const View& extremes, const AroundAxis& a) {
  const int64_t strips = pieces(a.inner, kStrip);
  emit_ranges(planner, {.kernel = "search", .bytes = static_cast<double>(x.bytes())},
              a.outer * strips, static_cast<double>(x.numel()),
              [a, strips, in = x.ref, wanted = extremes.ref, out = planner.result().ref](
                  const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                for (int64_t unit = begin; unit < end; ++unit) {
                  const int64_t outer = unit / strips, column = unit % strips * kStrip;
                  const int64_t line = outer * a.inner + column;
                  search(frame.at<int64_t>(out) + line,
                         frame.at<T>(in) + outer * a.length * a.inner + column,
                         frame.at<T>(wanted) + line, a, std::min(kStrip, a.inner - column));
                }
              });
}

void plan_identity(Planner& planner, int value) {
  const View result = planner.result();
  planner.emit({.kernel = "fill",
                .bytes = static_cast<double>(result.bytes()),
                .run = [result, value](const Frame& frame, int64_t, std::byte*) {
                  const Tensor out(result.dtype, result.shape, result.strides,
                                   frame.at(result.ref));
                  for (int64_t i = 0, count = out.numel(); i < count; ++i)
                    write_element(out, i, value);
                }});
}

// The terms of a float64 sum: float32 elements, or their squared distances from `centres`.
struct WideTerms {
  ValueId elements;
  std::optional<ValueId> centres;
};

// Whether the operand of a conversion surely has memory of its own, and is not fused into it.
bool reads_stored_value(const Graph& graph, ValueId conversion) {
  const ValueId operand = graph[conversion].inputs[0];
  if (!graph[operand].is_elementwise()) return true;
  // Readers are seldom far away, so this is much less than listing those of every value.
  const auto is_read = [&](ValueId value, const auto& accepts) {
    for (ValueId reader = value + 1; reader < graph.size(); ++reader) {
      if (std::ranges::count(graph[reader].inputs, value) > 0 && accepts(reader)) return true;
    }
    return std::ranges::count(graph.outputs(), value) > 0;
  };
  return is_read(operand, [&](ValueId reader) { return reader != conversion; }) &&
         is_read(conversion, [&](ValueId reader) { return !graph[reader].is_elementwise(); });
}

// Whether `shape` broadcasts to `whole`, which is at least as long.
bool repeats_to(const Shape& shape, const Shape& whole) {
  return std::equal(
      shape.rbegin(), shape.rend(), whole.rbegin(),
      [](const Size& size, const Size& wanted) { return size == 1 || size == wanted; });
}

std::optional<WideTerms> wide_terms(const Graph& graph, const Node& sum) {
  ValueId at = sum.inputs[0];
  const Shape& shape = graph[at].type.shape;
  std::optional<ValueId> centres;
  if (const Node& square = graph[at]; square.is(Fn::mul) && square.inputs[0] == square.inputs[1]) {
    const Node& deviation = graph[square.inputs[0]];
    if (!deviation.is(Fn::sub)) return std::nullopt;
    at = deviation.inputs[0];
    centres = deviation.inputs[1];
    // A value of another shape than its readers' is not fused into them.
    if (!repeats_to(graph[*centres].type.shape, sum.type.shape) || sum.type.shape == shape)
      return std::nullopt;
  }
  if (!graph[at].is<op::Convert>() || graph[at].type.shape != shape) return std::nullopt;
  const ValueId elements = graph[at].inputs[0];
  if (graph[elements].type.dtype != f32 || !reads_stored_value(graph, at)) return std::nullopt;
  return WideTerms{elements, centres};
}

// Sums chunks of the last run of reduced axes, and gives what is left to be folded.
View plan_wide_chunks(Planner& planner, const ReduceKernels& family, const WideTerms& terms,
                      const Axes& axes) {
  const View x = planner.dense(planner.read(terms.elements));
  Dims shape = x.shape;
  AroundAxis a(shape, axes.back());
  shape[axes.back()] = 1;
  for (size_t i = axes.size() - 1; i > 0 && axes[i - 1] + 1 == axes[i]; --i) {
    a.length *= shape[axes[i - 1]];
    a.outer /= shape[axes[i - 1]];
    shape[axes[i - 1]] = 1;
  }
  std::optional<Ref> centres;
  if (terms.centres) {
    View spread = planner.read(*terms.centres);
    spread.strides = broadcast_strides(spread.shape, spread.strides, shape);
    spread.shape = shape;
    centres = planner.dense(spread).ref;
  }
  const int64_t chunk = a.inner == 1 ? kRowChunk : kColumnChunk;
  const int64_t chunks = pieces(a.length, chunk), strips = pieces(a.inner, kStrip);
  shape[axes.back()] = chunks;
  const View partial = planner.temporary(f64, shape);
  const auto count = static_cast<double>(x.numel());
  emit_ranges(planner, {.kernel = "wide sum", .flops = count, .bytes = count * sizeof(float)},
              a.outer * chunks * strips, count / 4,
              [=, &family, in = x.ref, out = partial.ref](const Frame& frame, int64_t begin,
                                                          int64_t end, std::byte*) {
                for (int64_t unit = begin; unit < end;) {
                  const int64_t line = unit / strips, column = unit % strips * kStrip;
                  const int64_t outer = line / chunks, first = line % chunks * chunk;
                  const int64_t length = std::min(chunk, a.length - first);
                  double* to = frame.at<double>(out) + line * a.inner + column;
                  const float* from =
                      frame.at<float>(in) + (outer * a.length + first) * a.inner + column;
                  const double* centre =
                      centres ? frame.at<double>(*centres) + outer * a.inner + column : nullptr;
                  const int64_t units = a.inner == 1 && chunks == 1 ? end - unit : 1;
                  if (a.inner == 1) {
                    family.wide_row_sums(to, from, centre, length, units, length);
                  } else {
                    family.wide_column_sums(to, from, centre, a.inner, length,
                                            std::min(kStrip, a.inner - column));
                  }
                  unit += units;
                }
              });
  return partial;
}

Fold fold_of(Reduction kind) {
  if (kind == Reduction::sum) return Fold::sum;
  if (kind == Reduction::product) return Fold::product;
  return kind == Reduction::max || kind == Reduction::argmax ? Fold::max : Fold::min;
}

}  // namespace

std::optional<Step> wide_sum_step(const Context& context, ValueId value) {
  const Node& node = context.graph[value];
  const auto* op = node.as<op::Reduce>();
  if (op == nullptr || op->kind != Reduction::sum || op->axes.empty() || node.type.dtype != f64) {
    return std::nullopt;
  }
  const std::optional<WideTerms> terms = wide_terms(context.graph, node);
  if (!terms) return std::nullopt;
  Step step{.reads = {terms->elements}};
  if (terms->centres) step.reads.push_back(*terms->centres);
  step.plan = [op, terms = *terms,
               &family = kernels<ReduceKernels>(context.isa)](Planner& planner) {
    if (planner.read(terms.elements).numel() == 0) return plan_identity(planner, 0);
    plan_folds({planner, family.find(Fold::sum, f64), f64},
               plan_wide_chunks(planner, family, terms, op->axes), planner.result());
  };
  return step;
}

PlanFunction plan_reduce(const Context& context, const Node& node, const op::Reduce& op) {
  const DType dtype = context.graph[node.inputs[0]].type.dtype;
  const Folds folds = kernels<ReduceKernels>(context.isa).find(fold_of(op.kind), dtype);
  if (folds.each_row == nullptr) return {};
  return [&node, &op, folds, dtype](Planner& planner) {
    const Folder folder{planner, folds, dtype};
    View x = planner.read(node.inputs[0]);
    if (x.numel() == 0) return plan_identity(planner, op.kind == Reduction::product ? 1 : 0);
    if (op.kind != Reduction::argmax && op.kind != Reduction::argmin) {
      return plan_folds(folder, x, planner.result());
    }
    x = planner.dense(x);
    const View extremes = planner.temporary(dtype, planner.result().shape);
    plan_folds(folder, x, extremes);
    const auto plan = dtype == f32   ? plan_positions<float>
                      : dtype == f64 ? plan_positions<double>
                      : dtype == i32 ? plan_positions<int32_t>
                      : dtype == i64 ? plan_positions<int64_t>
                                     : plan_positions<uint8_t>;
    plan(planner, x, extremes, AroundAxis(x.shape, op.axes[0]));
  };
}

}  // namespace fusee::detail::cpu
