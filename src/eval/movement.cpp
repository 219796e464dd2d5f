#include "core/strides.h"
#include "eval/families.h"

namespace fusee::detail::eval {
namespace {

// Overwrites the elements of `out` at `start`, `start + step` and so on of one axis.
void write_slice(const Tensor& out, int axis, int64_t start, int64_t step, const Tensor& part) {
  if (part.numel() == 0) return;
  Dims strides = out.strides();
  std::byte* first = out.data<std::byte>() + start * strides[axis] * element_size(out.dtype());
  if (part.shape()[axis] > 1) strides[axis] *= step;  // A step that is never taken may be huge.
  Tensor(out.dtype(), part.shape(), strides, first).copy_from(part);
}

}  // namespace

Tensor compute(const op::Concat& op, const Call& call) {
  Tensor out = call.empty_result();
  int64_t start = 0;
  for (const Tensor& part : call.operands) {
    write_slice(out, op.axis, start, 1, part);
    start += part.shape()[op.axis];
  }
  return out;
}

Tensor compute(const op::Pad& op, const Call& call) {
  const Tensor& x = call.operands[0];
  const Tensor fill(call.dtype, call.shape, Dims::filled(x.rank(), 0), call.operands[1].data());
  Tensor out = fill.clone();
  if (x.numel() == 0) return out;
  int64_t offset = 0;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    offset += op.before[axis].evaluate(call.symbols) * out.strides()[axis];
  }
  std::byte* first = out.data<std::byte>() + offset * element_size(call.dtype);
  Tensor(call.dtype, x.shape(), out.strides(), first).copy_from(x);
  return out;
}

Tensor compute(const op::UpdateSlice& op, const Call& call) {
  Tensor out = call.operands[0].clone();
  write_slice(out, op.axis, op.start.evaluate(call.symbols), op.step, call.operands[1]);
  return out;
}

Tensor compute(const op::Bitcast& /*op*/, const Call& call) {
  const Tensor& x = call.operands[0];
  Tensor out = call.empty_result();
  Tensor(x.dtype(), x.shape(), dense_strides(x.shape()), out.data()).copy_from(x);
  return out;
}

}  // namespace fusee::detail::eval
