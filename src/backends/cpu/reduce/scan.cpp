// Running sums, products and extremes.

#include <cmath>

#include "backends/cpu/steps/families.h"

namespace fusee::detail::cpu {
namespace {

constexpr int64_t kStrip = 64;

template <Reduction kind, class T>
T combine(T total, T x) {
  if constexpr (kind == Reduction::sum) return total + x;
  if constexpr (kind == Reduction::product) return total * x;
  if constexpr (kind == Reduction::max) return total < x || std::isnan(x) ? x : total;
  if constexpr (kind == Reduction::min) return x < total || std::isnan(x) ? x : total;
}

// Scans `columns` neighbouring lines of a dense [length, inner] matrix.
using ScanKernel = void (*)(void* out, const void* in, const AroundAxis& a, int64_t columns);

template <Reduction kind, class T, class Total>
void scan_strip(void* result, const void* data, const AroundAxis& a, int64_t columns) {
  T* out = static_cast<T*>(result);
  const T* in = static_cast<const T*>(data);
  const int64_t length = a.length, inner = a.inner;
  if (inner == 1) {
    Total total = out[0] = in[0];
    for (int64_t i = 1; i < length; ++i) {
      // An extreme seldom changes, and a predicted branch keeps it out of the chain of latencies.
      const bool stays = (kind == Reduction::max && in[i] < static_cast<T>(total)) ||
                         (kind == Reduction::min && static_cast<T>(total) < in[i]);
      if (!stays) total = combine<kind, Total>(total, in[i]);
      out[i] = total;
    }
    return;
  }
  Total totals[kStrip];
  for (int64_t c = 0; c < columns; ++c) totals[c] = out[c] = in[c];
  for (int64_t i = 1; i < length; ++i) {
    out += inner, in += inner;
    for (int64_t c = 0; c < columns; ++c)
      out[c] = totals[c] = combine<kind, Total>(totals[c], in[c]);
  }
}

// As in PyTorch, floats accumulate in double. Integers accumulate unsigned, and so wrap.
template <class T, class Total>
ScanKernel kernel_for(Reduction kind) {
  if (kind == Reduction::sum) return scan_strip<Reduction::sum, T, Total>;
  if (kind == Reduction::product) return scan_strip<Reduction::product, T, Total>;
  return kind == Reduction::max ? scan_strip<Reduction::max, T, T>
                                : scan_strip<Reduction::min, T, T>;
}

ScanKernel find_kernel(Reduction kind, DType dtype) {
  if (dtype == f32) return kernel_for<float, double>(kind);
  if (dtype == f64) return kernel_for<double, double>(kind);
  if (dtype == i32) return kernel_for<int32_t, uint32_t>(kind);
  if (dtype == i64) return kernel_for<int64_t, uint64_t>(kind);
  return nullptr;
}

}  // namespace

PlanFunction plan_scan(const Node& node, const op::Scan& op) {
  const ScanKernel kernel = find_kernel(op.kind, node.type.dtype);
  if (kernel == nullptr) return {};
  return [&node, kernel, axis = op.axis](Planner& planner) {
    const View x = planner.dense(planner.read(node.inputs[0]));
    const AroundAxis a(x.shape, axis);
    const int64_t strips = pieces(a.inner, kStrip), size = element_size(x.dtype);
    const auto count = static_cast<double>(x.numel());
    emit_ranges(planner, {.kernel = "scan", .flops = count, .bytes = 2.0 * x.bytes()},
                a.outer * strips, 2 * count,
                [=, in = x.ref, out = planner.result().ref](const Frame& frame, int64_t begin,
                                                            int64_t end, std::byte*) {
                  for (int64_t unit = begin; unit < end; ++unit) {
                    const int64_t column = unit % strips * kStrip;
                    const int64_t offset = (unit / strips * a.length * a.inner + column) * size;
                    kernel(frame.at(out) + offset, frame.at(in) + offset, a,
                           std::min(kStrip, a.inner - column));
                  }
                });
  };
}

}  // namespace fusee::detail::cpu
