#include "ir/composites.h"

#include <limits>

namespace fusee::detail {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Value softmax(Value x, Value largest, int axis) {
  const Value weights = apply(Fn::exp, x - largest);
  return weights / reduce(weights, Reduction::sum, {axis});
}

Value norm(const op::Norm& op, Value x, Value weight, Value bias) {
  const Axes last = {x.rank() - 1};
  if (op.centre) x = centred(x, last);
  return x / apply(Fn::sqrt, mean(x * x, last) + op.epsilon) * weight + bias;
}

// [B, S, G, D] as [B, heads, S, D].
Value by_head(Value x, const Size& heads) {
  x = swap_axes(x, 1, 2);
  if (x.size(1) == heads) return x;
  const Shape shape = x.shape();
  x = broadcast(unsqueeze(x, 2),
                {shape[0], shape[1], floor_div(heads, shape[1]), shape[2], shape[3]});
  return reshape(x, {shape[0], heads, shape[2], shape[3]});
}

Value attention(const op::Attention& op, std::span<const Value> operands) {
  const Size heads = operands[0].size(2);
  const Value q = by_head(widen(operands[0]), heads);
  const Value k = by_head(widen(operands[1]), heads);
  const Value v = by_head(widen(operands[2]), heads);
  Value scores = matmul(q, swap_axes(k, 2, 3)) * op.scale;
  const Value zero = scalar_like(scores, 0);
  const Value hidden = scalar_like(scores, -infinity);
  if (operands.size() == 4) {
    const Value mask = operands[3];
    scores = scores + (mask.dtype() == boolean ? select(mask, zero, hidden) : widen(mask));
  }
  if (op.causal) scores = select(positions(scores, 3) <= positions(scores, 2), scores, hidden);
  const Value largest = peak(scores, {3});
  const Value weights =
      select(apply(Fn::equal, largest, hidden), zero, softmax(scores, largest, 3));
  return swap_axes(matmul(weights, v), 1, 2);
}

Value blend(int axis, Value x, Value indices, Value weights) {
  Shape aligned = indices.shape();
  aligned.resize(x.rank() + 1 - axis, 1);
  const Value terms =
      emit(op::Take{axis}, {x, apply(Fn::max, indices, 0)}) * reshape(weights, aligned);
  const Value kept = select(reshape(indices < 0, aligned), scalar_like(x, 0), terms);
  return squeeze(reduce(kept, Reduction::sum, {axis}), {axis});
}

// The sums are spelled out because their order decides the step's last bit, and so the rounding.
Value round_blocks(const op::RoundBlocks& op, Value x) {
  const int last = x.rank() - 1;
  const Size length = x.size(last), blocks = floor_div(length + 31, 32);
  Shape after(x.rank(), 0);
  after[last] = blocks * 32 - length;
  const Value padded = emit(op::Pad{Shape(x.rank(), 0), after}, {x, scalar_like(x, 0)});
  const Size rows = product(std::span<const Size>(x.shape()).first(last));
  const Value quads = reshape(padded, {rows * blocks, 8, 2, 2});
  const auto pairs = [](Value all) { return slice(all, 3, 0, 1) + slice(all, 3, 1, 1); };
  const auto largest = [](Value all) { return reduce(all, Reduction::max, {1, 2, 3}); };
  const Value magnitudes = apply(Fn::abs, quads), terms = pairs(magnitudes);
  Value totals = slice(terms, 1, 0, 1);
  for (int quad = 1; quad < 8; ++quad) totals = totals + slice(terms, 1, quad, 1);
  const Value peak = largest(apply(Fn::max, magnitudes, apply(Fn::abs, pairs(quads))));
  const Value step =
      apply(Fn::max, apply(Fn::max, peak / 127, largest(totals) / op.total), 0x1p-100);
  const Value rounded = apply(Fn::round, quads * (1 / step)) * step;
  return slice(reshape(rounded, padded.shape()), last, 0, length);
}

Value quantise(const op::Quantise& op, Value x, Value inverse_scale, Value zero) {
  const Value shifted = apply(Fn::round, x * inverse_scale) + zero;
  const Value raised = apply(Fn::max, shifted, static_cast<double>(op.low));
  return convert(apply(Fn::min, raised, static_cast<double>(op.high)), op.dtype);
}

// The numbers that each byte holds, one after another.
Value unpack(Value bytes, int per_byte) {
  const int bits = 8 / per_byte;
  const Value shifts = convert(iota(*bytes.graph, per_byte) * bits, u8);
  const Value shifted = apply(Fn::shift_right, unsqueeze(bytes, bytes.rank()), shifts);
  return flatten(apply(Fn::bit_and, shifted, (1 << bits) - 1), bytes.rank() - 1, bytes.rank());
}

Value dequantise(const op::Dequantise& op, Value values, Value scale, Value zero) {
  values = convert(op.per_byte > 1 ? unpack(values, op.per_byte) : values, f32);
  scale = convert(scale, f32), zero = convert(zero, f32);
  if (op.group == 0) return (values - zero) * scale;
  Shape groups = values.shape();
  groups.back() = floor_div(groups.back(), op.group);
  groups.emplace_back(op.group);
  const auto for_each_group = [](Value x) { return unsqueeze(x, x.rank()); };
  return reshape((reshape(values, groups) - for_each_group(zero)) * for_each_group(scale),
                 values.shape());
}

Value expand(const Op& op, std::span<const Value> operands) {
  if (const auto* which = std::get_if<op::RoundBlocks>(&op)) {
    return round_blocks(*which, operands[0]);
  }
  if (const auto* which = std::get_if<op::Softmax>(&op)) {
    const Value x = widen(operands[0]);
    return softmax(x, peak(x, {which->axis}), which->axis);
  }
  if (const auto* which = std::get_if<op::Norm>(&op)) {
    return norm(*which, widen(operands[0]), widen(operands[1]), widen(operands[2]));
  }
  if (const auto* which = std::get_if<op::Blend>(&op)) {
    return blend(which->axis, widen(operands[0]), operands[1], widen(operands[2]));
  }
  return attention(std::get<op::Attention>(op), operands);
}

}  // namespace

Value peak(Value x, const Axes& axes) {
  const Shape none(x.rank(), 0);
  Shape after = none;
  for (const int axis : axes) after[axis] = always(less(0, x.size(axis))) ? 0 : 1;
  if (after != none) x = emit(op::Pad{none, after}, {x, scalar_like(x, -infinity)});
  return reduce(x, Reduction::max, axes);
}

Value centred(Value x, const Axes& axes) {
  const Value rough = x - mean(x, axes);
  return rough - mean(rough, axes);
}

bool is_composite(const Op& op) {
  return std::holds_alternative<op::Softmax>(op) || std::holds_alternative<op::Norm>(op) ||
         std::holds_alternative<op::Attention>(op) || std::holds_alternative<op::Blend>(op) ||
         std::holds_alternative<op::RoundBlocks>(op) || std::holds_alternative<op::Quantise>(op) ||
         std::holds_alternative<op::Dequantise>(op);
}

Value expand_composite(const Op& op, std::span<const Value> operands) {
  if (const auto* which = std::get_if<op::Quantise>(&op)) {
    return quantise(*which, operands[0], operands[1], operands[2]);
  }
  if (const auto* which = std::get_if<op::Dequantise>(&op)) {
    return dequantise(*which, operands[0], operands[1], operands[2]);
  }
  return convert(expand(op, operands), operands[0].dtype());
}

}  // namespace fusee::detail
