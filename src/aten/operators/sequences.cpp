// Evenly spaced numbers, and the windows of signal processing.
#include <numbers>

#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

Value real(Graph& graph, const Size& size) { return convert(size_value(graph, size), f64); }

DType spaced_dtype(const Call& call) {
  const bool complex =
      is_complex(call["start"].tensor().dtype()) || is_complex(call["end"].tensor().dtype());
  return call.expected() ? call.expected()->dtype : call.dtype_or(complex ? c64 : f32);
}

// Each half counts from its own end, so that both ends are exact.
Value spaced(const Call& call, const std::function<Value(Value)>& shape) {
  call.ignore({"dtype"});
  Graph& graph = call.graph();
  const DType dtype = spaced_dtype(call);
  const DType wide = is_complex(dtype) ? c128 : f64;
  const Size steps = call["steps"].size();
  const Value start = convert(call["start"].as(dtype), wide);
  const Value end = convert(call["end"].as(dtype), wide);
  const Value last = convert(size_value(graph, max(steps - 1, 1)), wide);
  const Value step = (end - start) / last;
  const Size half = min(max(floor_div(steps, 2), 1), steps), rest = steps - half;
  const Value from_end = size_value(graph, rest - 1) - iota(graph, rest);
  const Value halves[] = {convert(shape(start + step * convert(iota(graph, half), wide)), dtype),
                          convert(shape(end - step * convert(from_end, wide)), dtype)};
  return concat(halves, 0);
}

// `shape` takes the position in the window, from -1 to 1.
Table::Lowering window(Value (*shape)(const Call&, Value)) {
  return [shape](const Call& call) {
    Graph& graph = call.graph();
    const Size length = call["window_length"].size();
    const bool periodic = !call.has("periodic") || call["periodic"].flag();
    const Value at = convert(iota(graph, length), f64);
    const Value values = shape(call, 2 * at / real(graph, periodic ? length : length - 1) - 1);
    return convert(select(real(graph, length) > 1, values, scalar_like(at, 1)),
                   call.dtype_or(call.default_float()));
  };
}

Value cosine(Value x, double turns) { return apply(Fn::cos, x * (turns * std::numbers::pi)); }

Value number_or(const Call& call, std::string_view name, double otherwise) {
  return call.has(name) ? call[name].as(f64) : scalar(call.graph(), f64, otherwise);
}

Value kaiser(const Call& call, Value x) {
  const Value beta = apply(Fn::abs, number_or(call, "beta", 12));
  const Value inner = beta * apply(Fn::sqrt, 1 - x * x);
  return apply(Fn::bessel_i0e, inner) / apply(Fn::bessel_i0e, beta) * apply(Fn::exp, inner - beta);
}

const Family family([](Table& table) {
  table.add("linspace", [](const Call& call) { return spaced(call, std::identity()); });
  table.add("logspace", [](const Call& call) {
    return spaced(call, [&](Value x) { return apply(Fn::pow, call["base"].as(x.dtype()), x); });
  });
  table.add("hann_window", window([](const Call&, Value x) { return 0.5 + 0.5 * cosine(x, 1); }));
  table.add("hamming_window", window([](const Call& call, Value x) {
              return number_or(call, "alpha", 0.54) + number_or(call, "beta", 0.46) * cosine(x, 1);
            }));
  table.add("blackman_window", window([](const Call&, Value x) {
              return 0.42 + 0.5 * cosine(x, 1) + 0.08 * cosine(x, 2);
            }));
  table.add("bartlett_window", window([](const Call&, Value x) { return 1 - apply(Fn::abs, x); }));
  table.add("kaiser_window", window(kaiser));
});

}  // namespace
}  // namespace fusee::detail::aten
