#include <cmath>

#include "api/handles.h"
#include "core/element.h"
#include "ir/attribute_names.h"
#include "ir/completion.h"
#include "ir/control.h"

namespace fusee {
namespace {

namespace op = detail::op;
using detail::axis_of;
using detail::cat;
using detail::Handles;
using detail::Reduction;
using detail::Size;

detail::Value inner(const Value& value) { return Handles::inner(value); }

Value beside(const Value& other, detail::Value value) {
  return Handles::outer(Handles::builder(other), value);
}

Value node(const detail::Op& op, const Values& operands) {
  std::vector<detail::Value> values;
  for (const Value& operand : operands) values.push_back(inner(operand));
  const detail::Value result = emit(op, values);
  return beside(operands[0], result);
}

Size size_beside(const Value& x, const Dim& dim) { return size_in(*Handles::builder(x), dim); }

detail::Shape shape_beside(const Value& x, const std::vector<Dim>& dims) {
  return shape_in(*Handles::builder(x), dims);
}

detail::Axes axes_of(const Value& x, std::vector<int> axes) {
  for (int& axis : axes) axis = axis_of(x, axis);
  return axes;
}

template <detail::Spelled T>
T spelled(std::string_view name) {
  const auto names = spellings(T{});
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw Error(cat(detail::quote(name), " is not one of ", detail::join(names), '.'));
  }
  return static_cast<T>(found - names.begin());
}

// A number may be rounded to a float dtype, though not to an infinity, and must be exact in any
// other.
Value value_like(const Operand& operand, const Value& like) {
  return std::visit(
      [&]<class T>(const T& held) {
        if constexpr (std::is_same_v<T, Value>) {
          return held;
        } else {
          const DType dtype = like.dtype();
          const Tensor tensor = detail::scalar_tensor(dtype, held);
          const bool exact =
              detail::read_element<T>(tensor) == held &&
              (detail::read_element<double>(tensor) < 0) == (static_cast<double>(held) < 0);
          const bool overflows = std::isfinite(static_cast<double>(held)) &&
                                 std::isinf(detail::read_element<double>(tensor));
          if (is_floating(dtype) || is_complex(dtype) ? overflows : !exact) {
            throw Error(
                cat(held, " does not fit in ", dtype, ". Convert the other operand first."));
          }
          return beside(like, constant(*inner(like).graph, tensor));
        }
      },
      Handles::held(operand));
}

Value reduced(const Value& x, Reduction kind, const std::vector<int>& axes, bool keep) {
  const detail::Value result = reduce(inner(x), kind, axes_of(x, axes));
  return beside(x, keep ? result : squeeze(result, axes_of(x, axes)));
}

Value scanned(const Value& x, Reduction kind, int axis) {
  return node(op::Scan{kind, axis_of(x, axis)}, {x});
}

op::Sliding sliding_of(const Value& x, const Sliding& given, const detail::Ints& usual_stride) {
  const size_t axes = usual_stride.size();
  const detail::Shape before =
      given.before.empty() ? detail::Shape(axes, 0) : shape_beside(x, given.before);
  return {given.stride.empty() ? usual_stride : given.stride,
          given.dilation.empty() ? detail::Ints(axes, 1) : given.dilation, before,
          given.after.empty() ? before : shape_beside(x, given.after)};
}

}  // namespace

Value elementwise(std::string_view function, const std::vector<Operand>& operands) {
  const std::optional<detail::Fn> fn = detail::function_named(function);
  if (!fn) throw UnsupportedError(cat("There is no function ", detail::quote(function), '.'));
  const Value* like = nullptr;
  for (size_t i = *fn == detail::Fn::select ? 1 : 0; i < operands.size() && like == nullptr; ++i) {
    like = std::get_if<Value>(&Handles::held(operands[i]));
  }
  if (like == nullptr) throw Error(cat(function, " needs a value to take its dtype from."));
  Values values;
  for (const Operand& operand : operands) values.push_back(value_like(operand, *like));
  return node(op::Elementwise{*fn}, values);
}

Value convert(const Value& data, DType dtype) {
  element_size(dtype);  // Throws for a number that is no dtype.
  return beside(data, convert(inner(data), dtype));
}

Value bitcast(const Value& x, DType dtype) {
  // Kernels count on a bool being 0 or 1.
  if (dtype == boolean) return convert(bitcast(x, u8), boolean);
  return x.dtype() == dtype ? x : node(op::Bitcast{dtype}, {x});
}

Value reshape(const Value& x, const std::vector<Dim>& shape) {
  // Before anything is asked of the sizes, since the graph may be used after an error.
  const auto unknown = std::ranges::count(shape, -1, &Dim::fixed);
  const auto is_positive = [](const Dim& dim) { return dim.fixed().value_or(1) > 0; };
  if (unknown > 0 && std::ranges::count_if(shape, is_positive) + 1 != std::ssize(shape)) {
    throw Error("In a reshape with a size of -1, all the others must be positive.");
  }
  return beside(
      x, reshape(inner(x), completed(*inner(x).graph, shape_beside(x, shape), inner(x).shape())));
}

Value transpose(const Value& x, const std::vector<int>& order) {
  return node(op::Transpose{axes_of(x, order)}, {x});
}

Value broadcast(const Value& x, const std::vector<Dim>& shape) {
  return node(op::Broadcast{shape_beside(x, shape)}, {x});
}

Value slice(const Value& x, int axis, const Dim& start, const Dim& length, int64_t step) {
  return node(op::Slice{axis_of(x, axis), size_beside(x, start), size_beside(x, length), step},
              {x});
}

Value update_slice(const Value& x, const Value& update, int axis, const Dim& start, int64_t step) {
  return node(op::UpdateSlice{axis_of(x, axis), size_beside(x, start), step}, {x, update});
}

Value concat(const std::vector<Value>& parts, int axis) {
  return node(op::Concat{parts.empty() ? 0 : axis_of(parts[0], axis)}, parts);
}

Value pad(const Value& x, const std::vector<Dim>& before, const std::vector<Dim>& after,
          const Operand& fill) {
  return node(op::Pad{shape_beside(x, before), shape_beside(x, after)}, {x, value_like(fill, x)});
}

Value take(const Value& x, const Value& indices, int axis) {
  return node(op::Take{axis_of(x, axis), true}, {x, indices});
}

Value gather(const Value& x, const Value& indices, int axis) {
  return node(op::Gather{axis_of(x, axis)}, {x, indices});
}

Value scatter(const Value& x, const Value& indices, const Value& updates, int axis,
              std::string_view combine) {
  return node(op::Scatter{axis_of(x, axis), spelled<detail::Combine>(combine)},
              {x, indices, updates});
}

Value blend(const Value& x, const Value& indices, const Value& weights, int axis) {
  return node(op::Blend{axis_of(x, axis)}, {x, indices, weights});
}

Value true_positions(const Value& mask) { return beside(mask, true_positions(inner(mask))); }

Value argsort(const Value& x, int axis, bool descending) {
  return node(op::Argsort{axis_of(x, axis), descending, size_beside(x, x.dim(axis))}, {x});
}

Value search_sorted(const Value& sorted, const Value& values, bool after_equals) {
  return node(op::Search{after_equals}, {sorted, values});
}

Value sum(const Value& x, const std::vector<int>& axes, bool keep_axes) {
  return reduced(x, Reduction::sum, axes, keep_axes);
}

Value product(const Value& x, const std::vector<int>& axes, bool keep_axes) {
  return reduced(x, Reduction::product, axes, keep_axes);
}

Value reduce_max(const Value& x, const std::vector<int>& axes, bool keep_axes) {
  return reduced(x, Reduction::max, axes, keep_axes);
}

Value reduce_min(const Value& x, const std::vector<int>& axes, bool keep_axes) {
  return reduced(x, Reduction::min, axes, keep_axes);
}

Value mean(const Value& x, const std::vector<int>& axes, bool keep_axes) {
  if (!is_floating(x.dtype()) && !is_complex(x.dtype())) {
    throw Error(cat("mean does not take ", x.dtype(), ". Convert it first."));
  }
  const detail::Value result = convert(mean(widen(inner(x)), axes_of(x, axes)), x.dtype());
  return beside(x, keep_axes ? result : squeeze(result, axes_of(x, axes)));
}

Value argmax(const Value& x, int axis, bool keep_axis) {
  return reduced(x, Reduction::argmax, {axis}, keep_axis);
}
Value argmin(const Value& x, int axis, bool keep_axis) {
  return reduced(x, Reduction::argmin, {axis}, keep_axis);
}

Value cumsum(const Value& x, int axis) { return scanned(x, Reduction::sum, axis); }
Value cumprod(const Value& x, int axis) { return scanned(x, Reduction::product, axis); }
Value cummax(const Value& x, int axis) { return scanned(x, Reduction::max, axis); }
Value cummin(const Value& x, int axis) { return scanned(x, Reduction::min, axis); }
Value logcumsumexp(const Value& x, int axis) { return node(op::LogScan{axis_of(x, axis)}, {x}); }

Value matmul(const Value& a, const Value& b) { return node(op::Matmul{}, {a, b}); }

Value conv(const Value& x, const Value& weight, const Sliding& sliding, int64_t groups) {
  const detail::Ints ones(std::max(x.rank() - 2, 0), 1);
  return node(op::Conv{sliding_of(x, sliding, ones), groups}, {x, weight});
}

Value max_pool(const Value& x, const std::vector<int64_t>& extent, const Sliding& sliding) {
  return node(op::Pool{Reduction::max, extent, sliding_of(x, sliding, extent)}, {x});
}

Value sum_pool(const Value& x, const std::vector<int64_t>& extent, const Sliding& sliding) {
  return node(op::Pool{Reduction::sum, extent, sliding_of(x, sliding, extent)}, {x});
}

Value softmax(const Value& x, int axis) { return node(op::Softmax{axis_of(x, axis)}, {x}); }

Value layer_norm(const Value& x, const Value& weight, const Value& bias, double epsilon) {
  return node(op::Norm{epsilon, true}, {x, weight, bias});
}

Value rms_norm(const Value& x, const Value& weight, double epsilon) {
  return node(op::Norm{epsilon, false},
              {x, weight, broadcast(value_like(-0.0, x), weight.shape())});
}

Value attention(const Value& q, const Value& k, const Value& v, const AttentionOptions& options) {
  const std::optional<int64_t> width = q.dim(-1).fixed();
  if (!options.scale && !width)
    throw Error("attention needs a scale where the heads' width varies.");
  const double scale = options.scale ? *options.scale : 1 / std::sqrt(std::max<double>(*width, 1));
  Values operands = {q, k, v};
  if (options.mask) operands.push_back(beside(*options.mask, with_rank(inner(*options.mask), 4)));
  return node(op::Attention{scale, options.causal}, operands);
}

Value fft(const Value& x, std::string_view kind, const Dim& points) {
  return node(op::Fft{spelled<detail::Fourier>(kind), size_beside(x, points)}, {x});
}

Value linalg(std::string_view routine, const std::vector<Value>& operands) {
  return node(op::Linalg{spelled<detail::Routine>(routine)}, operands);
}

}  // namespace fusee
