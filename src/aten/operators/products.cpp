// Matrix products and attention.
#include <cmath>

#include "aten/pointwise.h"
#include "aten/spatial.h"
#include "ir/control.h"
#include "ir/shape_rules.h"

namespace fusee::detail::aten {
namespace {

// `torch.matmul`, which takes vectors too.
Value product_of(Value a, Value b) {
  const Value result = matmul(with_rank(a, 2), b.rank() == 1 ? unsqueeze(b, 1) : b);
  Axes added;
  if (a.rank() == 1) added.push_back(result.rank() - 2);
  if (b.rank() == 1) added.push_back(result.rank() - 1);
  return squeeze(result, added);
}

// beta * self + alpha * (a @ b), where a beta of 0 hides even a NaN in self.
Value product_added(const Call& call, Value a, Value b) {
  const Value addend = call.self();
  const Value product = product_of(widen(a), widen(b));
  Value result = scaled_by(call, "alpha", product);
  if (call["beta"].known() != 0) result = result + scaled_by(call, "beta", widen(addend));
  return convert(result, addend.dtype());
}

Value linear(const Call& call) {
  const Value weight = call["weight"].tensor();
  const Value result =
      product_of(widen(call.self()), widen(weight.rank() == 2 ? swap_axes(weight, 0, 1) : weight));
  return convert(call.has("bias") ? result + widen(call["bias"].tensor()) : result, weight.dtype());
}

// [..., H, L, X] as [B, H, L, X], where `batch` is the result's leading axes. An operand that
// varies over none of them keeps a batch of 1 if it may.
Value in_four_axes(Value x, const Shape& batch, bool may_stay_small) {
  x = with_rank(x, static_cast<int>(std::max<size_t>(batch.size(), 1)) + 3);
  const int last = x.rank() - 4;
  Shape shape = x.shape();
  const bool stays =
      may_stay_small && (last == 0 || product(std::span(shape).first(last + 1)) == 1);
  if (!stays) std::ranges::copy(batch, shape.begin());
  return flatten(broadcast(x, shape), 0, last);
}

// Attending to an identity matrix gives the weights themselves, of which some are then dropped.
Value attend(const op::Attention& op, std::vector<Value> operands, double dropout) {
  if (dropout == 0) return swap_axes(emit(op, operands), 1, 2);
  const Value v = operands[2];
  const Shape shape = v.shape();
  const Value same = apply(Fn::equal, positions(v, 1), iota(*v.graph, shape[1]));
  operands[2] = broadcast(convert(same, v.dtype()), {shape[0], shape[1], shape[2], shape[1]});
  const Value weights = swap_axes(emit(op, operands), 1, 2);
  const Value kept = select(random_values(*v.graph, f32, weights.shape()) < dropout,
                            scalar_like(v, 0), weights / (1 - dropout));
  const Value grouped = split_axis(kept, 1, {shape[2], floor_div(kept.size(1), shape[2])});
  return flatten(matmul(grouped, unsqueeze(swap_axes(v, 1, 2), 2)), 1, 2);
}

Value attention(const Call& call) {
  std::vector<Value> operands = {call["query"].tensor(), call["key"].tensor(),
                                 call["value"].tensor()};
  // The kernel behind the public function takes grouped heads without being told.
  const bool grouped = call.has("enable_gqa") ? call["enable_gqa"].flag()
                                              : operands[0].size(-3) != operands[1].size(-3);
  // A lone leading axis is a batch, which unlike the heads may be empty.
  const auto rank = [](Value x) { return x.rank(); };
  const bool headless = !grouped && std::ranges::max(operands, {}, rank).rank() == 3;
  const auto with_head = [&](Value x) { return headless ? unsqueeze(with_rank(x, 3), 1) : x; };
  for (Value& operand : operands) operand = with_head(operand);
  Shape leading;  // Of the result, up to its heads.
  for (Value operand : operands) {
    Shape shape = operand.shape();
    shape.resize(shape.size() - 2);
    if (grouped) shape.back() = operands[0].size(-3);
    leading = broadcast_shapes(call.graph(), leading, shape);
  }
  const Shape batch(leading.begin(), leading.end() - (leading.empty() ? 0 : 1));
  const Size heads = leading.empty() ? 1 : leading.back();
  const bool shares_heads =
      grouped || with_rank(operands[1], 3).size(-3) == with_rank(operands[2], 3).size(-3);
  for (size_t i = 0; i < operands.size(); ++i) {
    Value x = in_four_axes(operands[i], batch, false);
    if (i == 0 || !shares_heads) x = broadcast(x, {x.size(0), heads, x.size(2), x.size(3)});
    operands[i] = swap_axes(x, 1, 2);
  }
  const DType dtype = operands[0].dtype();
  if (call.has("attn_mask")) {
    const Value mask = in_four_axes(with_head(call["attn_mask"].tensor()), batch, true);
    operands.push_back(mask.dtype() == boolean ? mask : convert(mask, dtype));
  }

  std::optional<double> scale = call["scale"].known();
  const Size width = operands[0].size(3);
  if (!call.has("scale") && width.is_constant()) {
    scale = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(width.evaluate({}), 1)));
  }
  if (!scale) {
    const Value factor = call.has("scale")
                             ? call["scale"].as(f64)
                             : 1 / apply(Fn::sqrt, convert(size_value(call.graph(), width), f64));
    // Scaled queries are not rounded to a half type, as they are not when the scale is known.
    for (Value& operand : operands) operand = widen(operand);
    operands[0] = operands[0] * convert(factor, operands[0].dtype());
  }
  const Value result =
      attend({scale.value_or(1), call["is_causal"].flag()}, operands, call["dropout_p"].real());
  if (headless) leading.pop_back();
  leading.insert(leading.end(), {result.size(2), result.size(3)});
  return reshape(convert(result, dtype), leading);
}

Value bilinear(const Call& call) {
  Value weight = widen(call["weight"].tensor());  // [O, I, J]
  Value a = widen(call["input1"].tensor()), b = widen(call["input2"].tensor());
  // The matrix product sums over the longer input, which leaves the least for the second sum.
  if (always(less(b.size(-1), a.size(-1)))) std::swap(a, b), weight = swap_axes(weight, 1, 2);
  const Value mixed = product_of(b, swap_axes(flatten(weight, 0, 1), 0, 1));
  const int last = a.rank() - 1;
  Value result = split_axis(mixed, last, {weight.size(0), weight.size(1)}) * unsqueeze(a, last);
  result = squeeze(reduce(result, Reduction::sum, {last + 1}), {last + 1});
  if (call.has("bias")) result = result + widen(call["bias"].tensor());
  return convert(result, call.self().dtype());
}

// Each run of a's rows times a matrix of its own, as in a mixture of experts. The runs' lengths are
// sizes from data, so a matrix that no row asks for is never read.
Value grouped_product(const Call& call) {
  const Value a = call.self(), b = call["mat2"].tensor();
  const DType dtype = call.has("out_dtype") ? call["out_dtype"].dtype() : a.dtype();
  if (!call.has("offs")) return convert(matmul(widen(a), widen(b)), dtype);
  const std::optional<int64_t> groups = b.size(0).constant();
  if (a.rank() != 2 || b.rank() != 3 || !groups) unsupported("groups other than of rows");
  const Value ends = call["offs"].as(i64);
  std::vector<Value> parts;
  Value start = scalar_like(ends, 0);
  Size total = 0;
  for (int64_t group = 0; group < *groups; ++group) {
    const Value end = reshape(slice(ends, 0, group, 1), {});
    const Size count = size_from(end - start, Range{});
    const Value rows = emit(op::Take{}, {a, iota(call.graph(), count) + start});
    parts.push_back(matmul(widen(rows), widen(squeeze(slice(b, 0, group, 1), {0}))));
    start = end, total = total + count;
  }
  const Value all = concat(parts, 0);
  return convert(emit(op::Pad{{0, 0}, {a.size(0) - total, 0}}, {all, scalar_like(all, 0)}), dtype);
}

const Family family([](Table& table) {
  table.add("matmul linalg_matmul mm bmm mv dot",
            [](const Call& call) { return product_of(call.self(), call.at(1).tensor()); });
  table.add("addmm baddbmm addmv", [](const Call& call) {
    return product_added(call, call.at(1).tensor(), call.at(2).tensor());
  });
  table.add("addbmm", [](const Call& call) {
    return product_added(call, flatten(swap_axes(call["batch1"].tensor(), 0, 1), 1, 2),
                         flatten(call["batch2"].tensor(), 0, 1));
  });
  table.add("_grouped_mm", grouped_product);
  table.add("linear", linear);
  table.add("outer ger",
            binary(Promotion::usual, [](Value a, Value b) { return unsqueeze(a, 1) * b; }));
  table.add("bilinear", bilinear);
  table.add("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", attention);
});

}  // namespace
}  // namespace fusee::detail::aten
