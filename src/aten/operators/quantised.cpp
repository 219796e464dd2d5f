// The operators that torchao's PT2E flow leaves in a program. `quantise` and `dequantise` compute
// in float32, so where PyTorch computes in float64 these are plain arithmetic instead.
#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

// A scale or a zero point, ready to broadcast over the input.
Value aligned(const Call& call, Value parameter) {
  if (!call.has("axis")) return reshape(parameter, {});
  Shape shape(call.self().rank(), 1);
  shape[call["axis"].axis(call.self().rank())] = parameter.numel();
  return reshape(parameter, shape);
}

Value scale_of(const Call& call) {
  if (call.has("scales")) return aligned(call, call["scales"].tensor());
  return aligned(call, call["scale"].as(f64));
}

std::optional<Value> zero_of(const Call& call, DType dtype) {
  const std::string_view name = call.has("zero_point") ? "zero_point" : "zero_points";
  return call.has(name) ? std::optional(aligned(call, call[name].as(dtype))) : std::nullopt;
}

Value quantise(const Call& call) {
  const Value inverse = 1 / scale_of(call);
  // Scales that are a float64 tensor promote the input, as a Python float does not.
  const DType dtype = call.has("axis") && inverse.dtype() == f64 ? f64 : f32;
  const Value x = convert(call.self(), dtype), factor = convert(inverse, dtype);
  const Value zero = *zero_of(call, dtype);
  if (dtype == f32 && call["quant_min"].known() && call["quant_max"].known()) {
    const op::Quantise op{call["dtype"].dtype(), call["quant_min"].integer(),
                          call["quant_max"].integer()};
    return emit(op, {x, factor, zero});
  }
  const Value shifted = apply(Fn::round, x * factor) + zero;
  const auto bound = [&](std::string_view name) { return reshape(call[name].as(dtype), {}); };
  return convert(apply(Fn::min, apply(Fn::max, shifted, bound("quant_min")), bound("quant_max")),
                 call["dtype"].dtype());
}

Value dequantise(const Call& call) {
  call.ignore({"quant_min", "quant_max", "dtype"});
  const DType result = call.has("out_dtype") ? call["out_dtype"].dtype() : f32;
  const DType dtype = compute_dtype(result);
  const Value scale = convert(scale_of(call), dtype);
  const Value zero = zero_of(call, dtype).value_or(scalar_like(scale, 0));
  if (dtype == f32) return convert(emit(op::Dequantise{}, {call.self(), scale, zero}), result);
  return convert((convert(call.self(), dtype) - zero) * scale, result);
}

// The scale and zero point that cover a tensor and zero.
Results choose_parameters(const Call& call) {
  call.ignore({"dtype"});
  const Value all = reshape(widen(call.self()), {call.self().numel()});
  const Value low = apply(Fn::min, reduce(all, Reduction::min, {0}), 0);
  const Value high = apply(Fn::max, reduce(all, Reduction::max, {0}), 0);
  const double least = call["quant_min"].real(), most = call["quant_max"].real();
  const Value scale = apply(Fn::max, (high - low) / (most - least), call["eps"].real());
  const Value zero = least - apply(Fn::round, low / scale);
  return {convert(scale, f64), convert(apply(Fn::min, apply(Fn::max, zero, least), most), i64)};
}

const Family family([](Table& table) {
  table.add("quantized_decomposed::quantize_per_tensor quantized_decomposed::quantize_per_channel",
            quantise);
  table.add(
      "quantized_decomposed::dequantize_per_tensor quantized_decomposed::dequantize_per_channel",
      dequantise);
  table.add("quantized_decomposed::choose_qparams", choose_parameters);
});

}  // namespace
}  // namespace fusee::detail::aten
