// Scatter. Threads divide an axis other than the indexed one, so no two meet at an element, and
// each element's updates keep their order.

#include <cstring>
#include <unordered_map>

#include "backends/cpu/steps/families.h"
#include "eval/arithmetic.h"
#include "eval/eval.h"
#include "runtime/planning/views.h"

namespace fusee::detail::cpu {
namespace {

struct Target {
  int64_t size;  // Of the indexed axis.
  int64_t step;
  OriginPtr origin;
};

// One row of updates, with the steps of the result, the indices and the updates along it.
using RowKernel = void (*)(const Target&, void* out, const int64_t* indices, const void* updates,
                           int64_t length, const std::array<int64_t, 3>& steps);

template <class T, T (*combine)(T, T)>
void scatter_row(const Target& target, void* result, const int64_t* indices, const void* source,
                 int64_t length, const std::array<int64_t, 3>& steps) {
  T* out = static_cast<T*>(result);
  const T* updates = static_cast<const T*>(source);
  const auto offset_of = [&, size = target.size, step = target.step](int64_t index) {
    if (index < 0 || index >= size) [[unlikely]]
      eval::refuse_index(index, size, target.origin);
    return index * step;
  };
  const auto [out_step, index_step, update_step] = steps;
  int64_t i = 0;
  if (out_step == 1 && index_step == 0 && update_step == 1) {
    // Blocks of a fixed length vectorise at -O2.
    for (T* row = out + offset_of(*indices); i + 4 <= length; i += 4) {
      T block[4];
      for (int j = 0; j < 4; ++j) block[j] = combine(row[i + j], updates[i + j]);
      for (int j = 0; j < 4; ++j) row[i + j] = block[j];
    }
  }
  for (; i < length; ++i) {
    T& element = out[i * out_step + offset_of(indices[i * index_step])];
    element = combine(element, updates[i * update_step]);
  }
}

template <class T>
T second(T /*old*/, T update) {
  return update;
}

template <class T>
RowKernel combining(Combine combine) {
  if (combine == Combine::add) return scatter_row<T, eval::plus<T>>;
  if (combine == Combine::multiply) return scatter_row<T, eval::times<T>>;
  return combine == Combine::max ? scatter_row<T, eval::maximum<T>>
                                 : scatter_row<T, eval::minimum<T>>;
}

RowKernel find_kernel(Combine combine, DType dtype) {
  if (combine == Combine::replace && !is_complex(dtype)) {
    const int64_t size = element_size(dtype);
    if (size == 1) return scatter_row<uint8_t, second>;
    if (size == 2) return scatter_row<uint16_t, second>;
    return size == 4 ? scatter_row<uint32_t, second> : scatter_row<uint64_t, second>;
  }
  if (dtype == f32) return combining<float>(combine);
  if (dtype == f64) return combining<double>(combine);
  return dtype == i64 ? combining<int64_t>(combine) : nullptr;
}

// Runs the reference's scatter on a list of the elements that the indices name.
void scatter_named_elements(const Node& node, const Tensor& out, const Tensor& indices,
                            const Tensor& updates) {
  const auto& op = *node.as<op::Scatter>();
  std::array strides = {out.strides(), indices.strides()};
  strides[0][op.axis] = 0;
  std::unordered_map<int64_t, int64_t> places;  // In the list, by the element's offset.
  const Tensor listed_indices = Tensor::empty(i64, {indices.numel()});
  auto* next = listed_indices.data<int64_t>();
  for_each_row<2>(indices.shape(), strides, [&](auto offsets, int64_t length, auto steps) {
    for (int64_t i = 0; i < length; ++i) {
      const int64_t index = indices.data<int64_t>()[offsets[1] + i * steps[1]];
      const int64_t extent = out.shape()[op.axis];
      if (index < 0 || index >= extent) eval::refuse_index(index, extent, node.origin);
      const int64_t offset = offsets[0] + i * steps[0] + index * out.strides()[op.axis];
      *next++ = places.try_emplace(offset, std::ssize(places)).first->second;
    }
  });
  const int64_t size = element_size(out.dtype());
  const auto at = [size](const Tensor& x, int64_t i) { return x.data<std::byte>() + i * size; };
  Tensor listed = Tensor::empty(out.dtype(), {std::ssize(places)});
  for (const auto& [offset, place] : places) std::memcpy(at(listed, place), at(out, offset), size);
  const Tensor dense = updates.dense();
  const Tensor operands[] = {listed, listed_indices,
                             Tensor(dense.dtype(), {dense.numel()}, {1}, dense.data())};
  const Type type{out.dtype(), to_shape(listed.shape())};
  listed = eval::evaluate({op::Scatter{0, op.combine}, {}, type}, operands, {});
  for (const auto& [offset, place] : places) std::memcpy(at(out, offset), at(listed, place), size);
}

// The reference reads and writes all of its target, which a few updates in place should not cost.
PlanFunction plan_without_kernel(const Node& node) {
  return [&node](Planner& planner) {
    constexpr int64_t kElementsPerSparseUpdate = 16;
    const View out = planner.result();
    const View indices = planner.read(node.inputs[1]), updates = planner.read(node.inputs[2]);
    planner.copy(planner.read(node.inputs[0]), out);
    if (indices.numel() == 0) return;
    planner.emit({.kernel = "reference",
                  .bytes = 3.0 * static_cast<double>(updates.bytes()),
                  .run = [=, &node](const Frame& frame, int64_t, std::byte*) {
                    const Tensor all[] = {as_tensor(frame, out), as_tensor(frame, indices),
                                          as_tensor(frame, updates)};
                    if (indices.numel() <= out.numel() / kElementsPerSparseUpdate) {
                      return scatter_named_elements(node, all[0], all[1], all[2]);
                    }
                    const Node sized{node.op, {}, {out.dtype, to_shape(out.shape)}, node.origin};
                    all[0].copy_from(eval::evaluate(sized, all, {}));
                  }});
  };
}

}  // namespace

PlanFunction plan_scatter(const Node& node, const op::Scatter& op) {
  const RowKernel kernel = find_kernel(op.combine, node.type.dtype);
  if (kernel == nullptr) return plan_without_kernel(node);
  return [&node, kernel, axis = static_cast<size_t>(op.axis)](Planner& planner) {
    const View out = planner.result();
    const View indices = planner.read(node.inputs[1]);
    const View updates = planner.read(node.inputs[2]);
    planner.copy(planner.read(node.inputs[0]), out);
    if (indices.numel() == 0) return;
    const Target target{out.shape[axis], out.strides[axis], node.origin};
    std::array<Dims, 3> strides = {out.strides, indices.strides, updates.strides};
    strides[0][axis] = 0;
    size_t divided = 0;
    while (divided < indices.shape.size() && (divided == axis || indices.shape[divided] == 1)) {
      ++divided;
    }
    const bool divisible = divided < indices.shape.size();
    if (!divisible) divided = axis;
    const int64_t extent = indices.shape[divided], size = element_size(out.dtype);
    // Parts of the last axis should be whole cache lines, and long.
    const int64_t most = strides[0][divided] == 1 ? pieces(extent, 64) : extent;
    const int64_t parts = divisible ? std::min<int64_t>(most, planner.threads()) : 1;
    emit_ranges(planner, {.kernel = "scatter", .bytes = 3.0 * updates.bytes()}, parts,
                static_cast<double>(indices.numel()),
                [=](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  const int64_t first = extent * begin / parts;
                  Dims shape = indices.shape;
                  shape[divided] = extent * end / parts - first;
                  for_each_row<3>(shape, strides, [&](auto offsets, int64_t length, auto steps) {
                    for (size_t i = 0; i < 3; ++i) offsets[i] += first * strides[i][divided];
                    kernel(target, frame.at(out.ref) + offsets[0] * size,
                           frame.at<int64_t>(indices.ref) + offsets[1],
                           frame.at(updates.ref) + offsets[2] * size, length, steps);
                  });
                });
  };
}

}  // namespace fusee::detail::cpu
