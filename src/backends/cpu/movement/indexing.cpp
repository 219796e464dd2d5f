// Take and gather. Both read their source where it lies, since it may be a large table.

#include <array>
#include <cstring>

#include "backends/cpu/elementwise/planes.h"
#include "backends/cpu/steps/families.h"
#include "eval/eval.h"

namespace fusee::detail::cpu {
namespace {

// out[i] = x[i, with the index in place of one axis], where `x` has stride 0 on the indexed axes.
struct Lookup {
  Planes planes;  // Of the result, the source and the indices.
  Ref out, x, indices;
  int64_t size;  // Of the indexed axis.
  int64_t step;
  bool wrap;
  OriginPtr origin;

  int64_t offset_of(int64_t index) const {
    const int64_t position = wrap && index < 0 ? index + size : index;
    if (position < 0 || position >= size) [[unlikely]] {
      eval::refuse_index(index, size, origin);
    }
    return position * step;
  }
};

template <size_t bytes>
void look_up(const Lookup& lookup, const Frame& frame, const Block& block) {
  using T = std::array<std::byte, bytes>;
  const Planes& planes = lookup.planes;
  const Planes::Layout &to = planes.layouts[0], &from = planes.layouts[1], &by = planes.layouts[2];
  T* out = frame.at<T>(lookup.out) + planes.offset(to, block);
  const T* x = frame.at<T>(lookup.x) + planes.offset(from, block);
  const int64_t* indices = frame.at<int64_t>(lookup.indices) + planes.offset(by, block);
  const int64_t x_step = from.column_step, index_step = by.column_step, columns = block.columns;
  // In locals, since for all the compiler knows a write of bytes could change the lookup.
  const auto size = static_cast<uint64_t>(lookup.size);
  const int64_t step = lookup.step;
  for (int64_t row = 0; row < block.rows; ++row) {
    if (index_step == 0 && x_step == 1) {
      std::memcpy(out, x + lookup.offset_of(*indices), columns * bytes);
    } else {
      for (int64_t i = 0; i < columns; ++i) {
        const int64_t index = indices[i * index_step];
        const bool plain = static_cast<uint64_t>(index) < size;
        out[i] = x[i * x_step + (plain ? index * step : lookup.offset_of(index))];
      }
    }
    out += to.row_step, x += from.row_step, indices += by.row_step;
  }
}

// `x_strides` and `index_strides` go with the result's shape.
void emit_lookup(Planner& planner, const Node& node, const View& x, const Dims& x_strides,
                 const View& indices, const Dims& index_strides, int axis, bool wrap) {
  const View result = planner.result();
  Dims shape = result.shape;
  std::vector<Dims> strides = {dense_strides(shape), x_strides, index_strides};
  merge_axes(shape, strides);
  Lookup lookup{planes_in_order(shape, std::move(strides)),
                result.ref,
                x.ref,
                indices.ref,
                x.shape[axis],
                x.strides[axis],
                wrap,
                node.origin};
  const int64_t size = element_size(result.dtype);
  const auto kernel = size == 1   ? look_up<1>
                      : size == 2 ? look_up<2>
                      : size == 4 ? look_up<4>
                      : size == 8 ? look_up<8>
                                  : look_up<16>;
  const Blocks blocks(lookup.planes, 2048);
  const double cycles = lookup.planes.layouts[2].column_step == 0 ? 0 : 2.0 * result.numel();
  emit_ranges(
      planner, {.kernel = std::string(op_name(node.op)), .bytes = 2.0 * result.bytes()},
      blocks.count(), cycles,
      [=, lookup = std::move(lookup)](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
        blocks.for_each(begin, end, [&](const Block& block) { kernel(lookup, frame, block); });
      });
}

}  // namespace

PlanFunction plan_take(const Node& node, const op::Take& op) {
  return [&node, &op](Planner& planner) {
    const View x = planner.read(node.inputs[0]);
    const View indices = planner.read(node.inputs[1]);
    Dims x_strides, index_strides;
    for (int axis = 0; axis < static_cast<int>(x.shape.size()); ++axis) {
      if (axis == op.axis) {
        for (int64_t stride : indices.strides)
          x_strides.push_back(0), index_strides.push_back(stride);
      } else {
        x_strides.push_back(x.strides[axis]), index_strides.push_back(0);
      }
    }
    emit_lookup(planner, node, x, x_strides, indices, index_strides, op.axis, op.wrap);
  };
}

PlanFunction plan_gather(const Node& node, const op::Gather& op) {
  return [&node, axis = op.axis](Planner& planner) {
    const View x = planner.read(node.inputs[0]);
    const View indices = planner.read(node.inputs[1]);
    Dims x_strides = x.strides;
    x_strides[axis] = 0;
    emit_lookup(planner, node, x, x_strides, indices, indices.strides, axis, false);
  };
}

}  // namespace fusee::detail::cpu
