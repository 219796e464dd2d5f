#include <cstring>

#include "core/strides.h"
#include "eval/combination.h"
#include "eval/eval.h"
#include "eval/families.h"

namespace fusee::detail::eval {
namespace {

// The call's indices into an axis of its first operand: dense, and all within the axis.
Tensor checked_indices(const Call& call, int axis, bool wrap) {
  const int64_t size = call.operands[0].shape()[axis];
  Tensor indices = call.operands[1].clone();
  for (int64_t& index : std::span(indices.data<int64_t>(), indices.numel())) {
    if (index >= size || index < (wrap ? -size : 0)) refuse_index(index, size, call.origin);
    if (index < 0) index += size;
  }
  return indices;
}

// For each index of a gather or scatter, the offset of the element of `x` that it names.
Tensor indexed_offsets(const Call& call, int axis, const Tensor& x) {
  Tensor indices = checked_indices(call, axis, false);
  Dims strides = x.strides();
  strides[axis] = 0;
  auto* next = indices.data<int64_t>();
  for_each_row<1>(indices.shape(), {strides}, [&](auto offsets, int64_t length, auto steps) {
    for (int64_t i = 0; i < length; ++i, ++next) {
      *next = offsets[0] + i * steps[0] + *next * x.strides()[axis];
    }
  });
  return indices;
}

Reduction reduction_for(Combine combine) {
  if (combine == Combine::add) return Reduction::sum;
  if (combine == Combine::multiply) return Reduction::product;
  return combine == Combine::max ? Reduction::max : Reduction::min;
}

}  // namespace

Tensor compute(const op::Take& op, const Call& call) {
  const Tensor indices = checked_indices(call, op.axis, op.wrap);
  Tensor out = call.empty_result();
  if (out.numel() == 0) return out;
  const Tensor x = call.operands[0].dense();
  const int64_t row_bytes = dense_strides(x.shape())[op.axis] * element_size(call.dtype);
  const int64_t block_bytes = row_bytes * x.shape()[op.axis];
  auto* to = out.data<std::byte>();
  for (int64_t block = 0, end = x.bytes(); block < end; block += block_bytes) {
    for (const int64_t index : std::span(indices.data<int64_t>(), indices.numel())) {
      std::memcpy(to, x.data<std::byte>() + block + index * row_bytes, row_bytes);
      to += row_bytes;
    }
  }
  return out;
}

Tensor compute(const op::Gather& op, const Call& call) {
  const Tensor& x = call.operands[0];
  const Tensor offsets = indexed_offsets(call, op.axis, x);
  Tensor out = call.empty_result();
  const int64_t size = element_size(call.dtype);
  for (int64_t i = 0, count = out.numel(); i < count; ++i) {
    const int64_t from = offsets.data<int64_t>()[i];
    std::memcpy(out.data<std::byte>() + i * size, x.data<std::byte>() + from * size, size);
  }
  return out;
}

Tensor compute(const op::Scatter& op, const Call& call) {
  const bool replaces = op.combine == Combine::replace;
  const DType dtype = replaces ? call.dtype : wide_dtype(call.dtype);
  Tensor out = converted_copy(call.operands[0], dtype);
  const Tensor updates = converted(call.operands[2], dtype);
  const Tensor offsets = indexed_offsets(call, op.axis, out);
  const auto* to = offsets.data<int64_t>();
  const int64_t count = offsets.numel();
  if (replaces) {
    const int64_t size = element_size(dtype);
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(out.data<std::byte>() + to[i] * size, updates.data<std::byte>() + i * size, size);
    }
    return out;
  }
  with_wide_type(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) {
      T& element = out.data<T>()[to[i]];
      element = combine(reduction_for(op.combine), element, updates.data<T>()[i]);
    }
  });
  return converted(out, call.dtype);
}

}  // namespace fusee::detail::eval
