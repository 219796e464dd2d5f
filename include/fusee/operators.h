#pragma once

// The IR's operators. Each checks its operands at the call and throws an `Error` that says what
// does not fit; what depends on a call's sizes is checked when the model runs. Elementwise operands
// broadcast as in NumPy, and must have one dtype. docs/cpp.md has the details.

#include <functional>
#include <variant>

#include "fusee/graph.h"

namespace fusee {

/// A value, or a plain number, which takes the dtype of the value beside it and must fit in that.
class Operand {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Operand(Value value) : held_(std::move(value)) {}
  template <std::signed_integral T>
  Operand(T number) : held_(static_cast<int64_t>(number)) {}
  template <std::unsigned_integral T>
  Operand(T number) : held_(static_cast<uint64_t>(number)) {}
  template <std::floating_point T>
  Operand(T number) : held_(static_cast<double>(number)) {}
  // NOLINTEND(*-explicit-*)

 private:
  friend struct detail::Handles;

  std::variant<int64_t, uint64_t, double, Value> held_;
};

// ---- Elementwise functions.

/// Any elementwise function by its name in the text form, such as "lgamma".
Value elementwise(std::string_view function, const std::vector<Operand>& operands);

inline Value neg(const Value& x) { return elementwise("neg", {x}); }
inline Value abs(const Value& x) { return elementwise("abs", {x}); }
inline Value bit_not(const Value& x) { return elementwise("bit_not", {x}); }
inline Value floor(const Value& x) { return elementwise("floor", {x}); }
inline Value ceil(const Value& x) { return elementwise("ceil", {x}); }
inline Value round(const Value& x) { return elementwise("round", {x}); }
inline Value trunc(const Value& x) { return elementwise("trunc", {x}); }
inline Value sqrt(const Value& x) { return elementwise("sqrt", {x}); }
inline Value exp(const Value& x) { return elementwise("exp", {x}); }
inline Value expm1(const Value& x) { return elementwise("expm1", {x}); }
inline Value log(const Value& x) { return elementwise("log", {x}); }
inline Value log1p(const Value& x) { return elementwise("log1p", {x}); }
inline Value log2(const Value& x) { return elementwise("log2", {x}); }
inline Value log10(const Value& x) { return elementwise("log10", {x}); }
inline Value sin(const Value& x) { return elementwise("sin", {x}); }
inline Value cos(const Value& x) { return elementwise("cos", {x}); }
inline Value tan(const Value& x) { return elementwise("tan", {x}); }
inline Value asin(const Value& x) { return elementwise("asin", {x}); }
inline Value acos(const Value& x) { return elementwise("acos", {x}); }
inline Value atan(const Value& x) { return elementwise("atan", {x}); }
inline Value sinh(const Value& x) { return elementwise("sinh", {x}); }
inline Value cosh(const Value& x) { return elementwise("cosh", {x}); }
inline Value tanh(const Value& x) { return elementwise("tanh", {x}); }
inline Value asinh(const Value& x) { return elementwise("asinh", {x}); }
inline Value acosh(const Value& x) { return elementwise("acosh", {x}); }
inline Value atanh(const Value& x) { return elementwise("atanh", {x}); }
inline Value erf(const Value& x) { return elementwise("erf", {x}); }
inline Value erfc(const Value& x) { return elementwise("erfc", {x}); }
inline Value sigmoid(const Value& x) { return elementwise("sigmoid", {x}); }
inline Value silu(const Value& x) { return elementwise("silu", {x}); }
inline Value gelu(const Value& x) { return elementwise("gelu", {x}); }
inline Value gelu_tanh(const Value& x) { return elementwise("gelu_tanh", {x}); }
inline Value conj(const Value& x) { return elementwise("conj", {x}); }
inline Value relu(const Value& x) { return elementwise("max", {x, 0}); }

// clang-format off
inline Value add(const Operand& a, const Operand& b) { return elementwise("add", {a, b}); }
inline Value sub(const Operand& a, const Operand& b) { return elementwise("sub", {a, b}); }
inline Value mul(const Operand& a, const Operand& b) { return elementwise("mul", {a, b}); }
inline Value div(const Operand& a, const Operand& b) { return elementwise("div", {a, b}); }
inline Value floor_div(const Operand& a, const Operand& b) { return elementwise("floor_div", {a, b}); }
inline Value fmod(const Operand& a, const Operand& b) { return elementwise("fmod", {a, b}); }
inline Value floor_mod(const Operand& a, const Operand& b) { return elementwise("floor_mod", {a, b}); }
inline Value pow(const Operand& a, const Operand& b) { return elementwise("pow", {a, b}); }
inline Value atan2(const Operand& a, const Operand& b) { return elementwise("atan2", {a, b}); }
inline Value max(const Operand& a, const Operand& b) { return elementwise("max", {a, b}); }
inline Value min(const Operand& a, const Operand& b) { return elementwise("min", {a, b}); }
inline Value bit_and(const Operand& a, const Operand& b) { return elementwise("bit_and", {a, b}); }
inline Value bit_or(const Operand& a, const Operand& b) { return elementwise("bit_or", {a, b}); }
inline Value bit_xor(const Operand& a, const Operand& b) { return elementwise("bit_xor", {a, b}); }
inline Value shift_left(const Operand& a, const Operand& b) { return elementwise("shift_left", {a, b}); }
inline Value shift_right(const Operand& a, const Operand& b) { return elementwise("shift_right", {a, b}); }
inline Value equal(const Operand& a, const Operand& b) { return elementwise("equal", {a, b}); }
inline Value not_equal(const Operand& a, const Operand& b) { return elementwise("not_equal", {a, b}); }
inline Value less(const Operand& a, const Operand& b) { return elementwise("less", {a, b}); }
inline Value less_equal(const Operand& a, const Operand& b) { return elementwise("less_equal", {a, b}); }
// clang-format on

inline Value where(const Value& condition, const Operand& then, const Operand& otherwise) {
  return elementwise("select", {condition, then, otherwise});
}

inline Value operator-(const Value& x) { return neg(x); }
inline Value operator~(const Value& x) { return bit_not(x); }
inline Value operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Value operator&(const Operand& a, const Operand& b) { return bit_and(a, b); }
inline Value operator|(const Operand& a, const Operand& b) { return bit_or(a, b); }
inline Value operator^(const Operand& a, const Operand& b) { return bit_xor(a, b); }
inline Value operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline Value operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
inline Value operator>(const Operand& a, const Operand& b) { return less(b, a); }
inline Value operator>=(const Operand& a, const Operand& b) { return less_equal(b, a); }

// ---- Types.

Value convert(const Value& data, DType dtype);

/// `data` in the dtype of `like`, whose shape and elements do not matter.
inline Value convert_like(const Value& data, const Value& like) {
  return convert(data, like.dtype());
}

/// The same bytes as another dtype. Between widths the last axis grows or shrinks. As a bool, any
/// byte but 0 is true.
Value bitcast(const Value& x, DType dtype);

// ---- Shapes.

Value reshape(const Value& x, const std::vector<Dim>& shape);  ///< One size may be -1.
Value transpose(const Value& x, const std::vector<int>& order);
Value broadcast(const Value& x, const std::vector<Dim>& shape);

/// Elements start, start + step, ... of one axis, which must all lie within it.
Value slice(const Value& x, int axis, const Dim& start, const Dim& length, int64_t step = 1);

/// `x` with the slice that has the update's length replaced.
Value update_slice(const Value& x, const Value& update, int axis, const Dim& start,
                   int64_t step = 1);

Value concat(const std::vector<Value>& parts, int axis);
Value pad(const Value& x, const std::vector<Dim>& before, const std::vector<Dim>& after,
          const Operand& fill = 0);

// ---- Indexing. Indices are int64, and one out of range is an `InputError` when the model runs.

/// As `numpy.take`. Negative indices count from the end.
Value take(const Value& x, const Value& indices, int axis);

/// As `torch.gather` and `torch.scatter`. `combine` is "replace", "add", "multiply", "max" or
/// "min".
Value gather(const Value& x, const Value& indices, int axis);
Value scatter(const Value& x, const Value& indices, const Value& updates, int axis,
              std::string_view combine = "replace");

/// With indices and weights of shape [T, M], the axis becomes M sums of T weighted elements each.
Value blend(const Value& x, const Value& indices, const Value& weights, int axis);

/// The row-major positions of a bool value's true elements.
Value true_positions(const Value& mask);

/// The positions of a stable sort, in which NaN is the largest value.
Value argsort(const Value& x, int axis, bool descending = false);

/// For sorted rows [B, N] and values [B, M], where each value would go: before its equals, or
/// after.
Value search_sorted(const Value& sorted, const Value& values, bool after_equals = false);

// ---- Reductions and scans. They keep the dtype, so convert a bool or a narrow integer before
// summing it. An empty list of axes reduces nothing.

Value sum(const Value& x, const std::vector<int>& axes, bool keep_axes = false);
Value product(const Value& x, const std::vector<int>& axes, bool keep_axes = false);
Value reduce_max(const Value& x, const std::vector<int>& axes, bool keep_axes = false);
Value reduce_min(const Value& x, const std::vector<int>& axes, bool keep_axes = false);
Value mean(const Value& x, const std::vector<int>& axes, bool keep_axes = false);
Value argmax(const Value& x, int axis, bool keep_axis = false);
Value argmin(const Value& x, int axis, bool keep_axis = false);
Value cumsum(const Value& x, int axis);
Value cumprod(const Value& x, int axis);
Value cummax(const Value& x, int axis);
Value cummin(const Value& x, int axis);
Value logcumsumexp(const Value& x, int axis);

// ---- Layers.

/// [..., M, K] times [..., K, N], whose leading axes broadcast.
Value matmul(const Value& a, const Value& b);

/// How a window slides. Each list has an entry for each spatial axis, or is empty for the default.
struct Sliding {
  std::vector<int64_t> stride;    ///< 1 for a convolution, and the window's extent for pooling.
  std::vector<int64_t> dilation;  ///< 1.
  std::vector<Dim> before;        ///< No padding.
  std::vector<Dim> after;         ///< The same as before.
};

/// x [N, spatial..., C] with a weight [O, C / groups, extents...] gives [N, spatial..., O].
Value conv(const Value& x, const Value& weight, const Sliding& sliding = {}, int64_t groups = 1);

/// Over x [N, spatial..., C]. Padding counts for nothing.
Value max_pool(const Value& x, const std::vector<int64_t>& extent, const Sliding& sliding = {});
Value sum_pool(const Value& x, const std::vector<int64_t>& extent, const Sliding& sliding = {});

Value softmax(const Value& x, int axis);

/// Over the last axis.
Value layer_norm(const Value& x, const Value& weight, const Value& bias, double epsilon = 1e-5);
Value rms_norm(const Value& x, const Value& weight, double epsilon = 1e-6);

struct AttentionOptions {
  std::optional<Value> mask;    ///< Broadcasts to [B, H, L, S]: added, or if bool, true to attend.
  std::optional<double> scale;  ///< 1 / sqrt(D), for which D must be fixed.
  bool causal = false;
};

/// q [B, L, H, D], k [B, S, G, D] and v [B, S, G, E] give [B, L, H, E], where G divides H.
Value attention(const Value& q, const Value& k, const Value& v,
                const AttentionOptions& options = {});

/// An unscaled transform of the last axis: "forward", "backward", "from_real" or "to_real".
Value fft(const Value& x, std::string_view kind, const Dim& points);

/// A routine of linear algebra by its name in the text form, such as "cholesky".
Value linalg(std::string_view routine, const std::vector<Value>& operands);

// ---- Control. Conditions are 0-d bool.

using Values = std::vector<Value>;

/// Makes a call fail with this message unless every element of `condition` is true.
void require(const Value& condition, const std::string& message);

/// The values that one of two branches gives. Their sizes may differ; dtypes and ranks may not.
Values cond(const Value& condition, const std::function<Values()>& then,
            const std::function<Values()>& otherwise);

/// Applies `body` to the values while `test` holds of them. Their types must not change.
Values while_loop(const Values& initial, const std::function<Value(const Values&)>& test,
                  const std::function<Values(const Values&)>& body);

}  // namespace fusee
