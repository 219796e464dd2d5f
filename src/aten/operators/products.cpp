// Matrix products and attention.
#include <cmath>

#include "aten/pointwise.h"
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
Value product_added(const Call& call) {
  const Value addend = call.self();
  const Value product = product_of(widen(call.at(1).tensor()), widen(call.at(2).tensor()));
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

Value attention(const Call& call) {
  if (call["dropout_p"].real() != 0) unsupported("dropout; call .eval() on the module");
  std::vector<Value> operands = {call["query"].tensor(), call["key"].tensor(),
                                 call["value"].tensor()};
  const bool grouped = call.has("enable_gqa") && call["enable_gqa"].flag();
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
    const Value mask = in_four_axes(call["attn_mask"].tensor(), batch, true);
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
    operands[0] = operands[0] * convert(factor, dtype);
  }
  const Value result =
      swap_axes(emit(op::Attention{scale.value_or(1), call["is_causal"].flag()}, operands), 1, 2);
  leading.insert(leading.end(), {result.size(2), result.size(3)});
  return reshape(result, leading);
}

const Family family([](Table& table) {
  table.add("matmul linalg_matmul mm bmm mv dot",
            [](const Call& call) { return product_of(call.self(), call.at(1).tensor()); });
  table.add("addmm baddbmm addmv", product_added);
  table.add("linear", linear);
  table.add("outer ger",
            binary(Promotion::usual, [](Value a, Value b) { return unsqueeze(a, 1) * b; }));
  table.add("scaled_dot_product_attention", attention);
});

}  // namespace
}  // namespace fusee::detail::aten
