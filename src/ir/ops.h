#pragma once

// The IR's operators. Values are immutable and have no layout; each operator gives one value.
// `fields` lists an operator's attributes for the text form, which also decides equality.

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/size.h"
#include "ir/functions.h"

namespace fusee::detail {

struct Type {
  DType dtype = f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

void append(std::string& out, const Type& type);  // Such as float32[s0, 3].

using Axes = std::vector<int>;  // Never negative.
using Ints = std::vector<int64_t>;

// max and min give NaN if any element is. argmax and argmin give the int64 position of the first
// NaN, or else of the first extreme.
enum class Reduction : uint8_t { sum, product, max, min, argmax, argmin };

// What a scatter does with the element that is already there.
enum class Combine : uint8_t { replace, add, multiply, max, min };

// A discrete Fourier transform of n points, without scaling. The spectrum of a real signal has
// only the first n // 2 + 1 bins; what in it no real signal could give is ignored.
enum class Fourier : uint8_t { forward, backward, from_real, to_real };

// How coarsely a backend may round the float32 operands of a product, where that is faster. It need
// not round them at all, and the result keeps its dtype.
enum class Accuracy : uint8_t {
  exact,
  int16,     // Both, to an error of about 1e-4 of the magnitudes near each element.
  bfloat16,  // The first, to that type.
  int8,      // The first, to 8-bit integers with scales that follow from its own row.
};

// A routine of linear algebra, on each matrix of a batch. Several results share one matrix. None
// fails: a matrix that is unfit shows in the result.
enum class Routine : uint8_t {
  cholesky,     // (a [n, n]) reads and gives a lower triangle. It stops at a pivot that is not
                // positive, and leaves that on the diagonal.
  lu,           // (a [m, n]) gives [m + 1, n]: L below U, then the row that each step swapped in.
  unswap,       // (swaps [1, n], int64) gives the order that those swaps leave n rows in.
  solve_lower,  // (a [n, n], b [n, k]) gives x with a x = b, reading a's lower triangle.
  qr,           // (a [m, n]) gives [m + 1, n]: reflectors below R, then their factors.
  reflect,      // (reflectors [m, k], factors [1, k], c [m, n]) gives Q c, where k <= m.
  eigh,         // (a [n, n]) reads the lower triangle of a Hermitian matrix, and gives [n + 1, n]:
                // the eigenvalues, ascending, then an eigenvector in each row.
  svd,          // (a [n, n]) gives [2 n + 1, n]: the singular values, descending, then in rows the
                // left singular vectors, then the right ones.
  exp,          // (a [n, n])
};

namespace op {

// ---- Sources.

struct Input {
  static constexpr std::string_view name = "input";
  std::string label;
  Type type;
  void fields(auto&& f) { f("label", label), f("type", type); }
};

struct Constant {
  static constexpr std::string_view name = "constant";
  Tensor value;
  void fields(auto&& f) { f("value", value); }
};

// A size as a 0-d int64.
struct SizeValue {
  static constexpr std::string_view name = "size";
  Size value;
  void fields(auto&& f) { f("value", value); }
};

// 0, 1, ..., length - 1 as int64.
struct Iota {
  static constexpr std::string_view name = "iota";
  Size length;
  void fields(auto&& f) { f("length", length); }
};

// ---- Views of (x), which a backend can serve by changing strides.

struct Reshape {
  static constexpr std::string_view name = "reshape";
  Shape shape;
  void fields(auto&& f) { f("shape", shape); }
};

// Axis i of the result is axis order[i] of x.
struct Transpose {
  static constexpr std::string_view name = "transpose";
  Axes order;
  void fields(auto&& f) { f("order", order); }
};

struct Broadcast {
  static constexpr std::string_view name = "broadcast";
  Shape shape;
  void fields(auto&& f) { f("shape", shape); }
};

// Elements start, start + step, ... of one axis, all within it. The step may be negative.
struct Slice {
  static constexpr std::string_view name = "slice";
  int axis = 0;
  Size start;
  Size length;
  int64_t step = 1;
  void fields(auto&& f) {
    f("axis", axis), f("start", start), f("length", length), f("step", step);
  }
};

// ---- Movement, of any dtype. Indices are int64; one out of range is an `InputError`.

// (x, ...)
struct Concat {
  static constexpr std::string_view name = "concat";
  int axis = 0;
  void fields(auto&& f) { f("axis", axis); }
};

// (x, fill), with a 0-d fill and an amount that is not negative for each side of each axis.
struct Pad {
  static constexpr std::string_view name = "pad";
  Shape before;
  Shape after;
  void fields(auto&& f) { f("before", before), f("after", after); }
};

// (x, update): x with the slice that has the update's length replaced.
struct UpdateSlice {
  static constexpr std::string_view name = "update_slice";
  int axis = 0;
  Size start;
  int64_t step = 1;
  void fields(auto&& f) { f("axis", axis), f("start", start), f("step", step); }
};

// (x, indices), as `numpy.take`: the indices' shape takes the place of the axis. With `wrap`,
// negative indices count from the end.
struct Take {
  static constexpr std::string_view name = "take";
  int axis = 0;
  bool wrap = false;
  void fields(auto&& f) { f("axis", axis), f("wrap", wrap); }
};

// (x, indices), as `torch.gather`: the result has the indices' shape, which is nowhere larger
// than x's but on the axis.
struct Gather {
  static constexpr std::string_view name = "gather";
  int axis = 0;
  void fields(auto&& f) { f("axis", axis); }
};

// (x, indices, updates), the inverse of a gather. Updates have the indices' shape, and are
// applied in row-major order.
struct Scatter {
  static constexpr std::string_view name = "scatter";
  int axis = 0;
  Combine combine = Combine::replace;
  void fields(auto&& f) { f("axis", axis), f("combine", combine); }
};

// (x): the same bytes as another dtype. Between widths the last axis grows or shrinks.
struct Bitcast {
  static constexpr std::string_view name = "bitcast";
  DType dtype = f32;
  void fields(auto&& f) { f("dtype", dtype); }
};

// (x), of bool: how many elements are true, as a 0-d int64.
struct Count {
  static constexpr std::string_view name = "count";
  void fields(auto&&) {}
};

// (counts [n]), of bool or int64: each position 0, 1, ... as many times as its count says. Counts
// that are negative, or whose sum is not `length`, are an `InputError`.
struct Repeat {
  static constexpr std::string_view name = "repeat";
  Size length;
  void fields(auto&& f) { f("length", length); }
};

// (seed), a 0-d int64: random int64 bits, or float32 or float64 that are uniform in [0, 1). Each
// element follows from the seed and its position alone.
struct Random {
  static constexpr std::string_view name = "random";
  DType dtype = f32;
  Shape shape;
  void fields(auto&& f) { f("dtype", dtype), f("shape", shape); }
};

// ---- Arithmetic.

// A row of functions.h, under whose name it appears in text.
struct Elementwise {
  static constexpr std::string_view name = "elementwise";
  Fn fn = Fn::add;
  void fields(auto&&) {}
};

// (x), by the rules of `convert_element`.
struct Convert {
  static constexpr std::string_view name = "convert";
  DType dtype = f32;
  void fields(auto&& f) { f("dtype", dtype); }
};

// (x): the axes, in ascending order, stay with size 1. Only sum and product take an empty axis;
// argmax and argmin take exactly one axis. The dtype is x's, but for those two.
struct Reduce {
  static constexpr std::string_view name = "reduce";
  Reduction kind = Reduction::sum;
  Axes axes;
  void fields(auto&& f) { f("kind", kind), f("axes", axes); }
};

// (x): the running sum, product, max or min, each element included.
struct Scan {
  static constexpr std::string_view name = "scan";
  Reduction kind = Reduction::sum;
  int axis = 0;
  void fields(auto&& f) { f("kind", kind), f("axis", axis); }
};

// (x): the running log(sum(exp(x))) of floats, each element included.
struct LogScan {
  static constexpr std::string_view name = "log_scan";
  int axis = 0;
  void fields(auto&& f) { f("axis", axis); }
};

// (sorted [B, N], values [B, M]) gives int64 [B, M]: how many elements of its row are less than
// each value, or with `right`, not greater. NaN is the largest value.
struct Search {
  static constexpr std::string_view name = "search";
  bool right = false;
  void fields(auto&& f) { f("right", right); }
};

// (x): the first `count` int64 positions of a stable sort, in which NaN is the largest value.
struct Argsort {
  static constexpr std::string_view name = "argsort";
  int axis = 0;
  bool descending = false;
  Size count;
  void fields(auto&& f) { f("axis", axis), f("descending", descending), f("count", count); }
};

// (a [..., M, K], b [..., K, N]), whose leading axes broadcast.
struct Matmul {
  static constexpr std::string_view name = "matmul";
  Accuracy accuracy = Accuracy::exact;
  void fields(auto&& f) { f("accuracy", accuracy); }
};

// How a window slides over the spatial axes; one entry for each. It takes
// (size + before + after - dilation * (extent - 1) - 1) // stride + 1 positions.
struct Sliding {
  Ints stride;
  Ints dilation;
  Shape before;
  Shape after;
  void fields(auto&& f) {
    f("stride", stride), f("dilation", dilation), f("before", before), f("after", after);
  }
};

// (x [N, spatial..., C], weight [O, C / groups, extents...]) gives [N, spatial..., O], padding
// with zeros. Channels are last because that is what kernels want; passes cancel the transposes.
struct Conv {
  static constexpr std::string_view name = "conv";
  Sliding sliding;
  int64_t groups = 1;
  Accuracy accuracy = Accuracy::exact;
  void fields(auto&& f) { sliding.fields(f), f("groups", groups), f("accuracy", accuracy); }
};

// (x [N, spatial..., C]): the sum or max of each window. Padding counts for nothing, so a window
// that holds nothing else gives 0, or the dtype's lowest value (-inf for a float).
struct Pool {
  static constexpr std::string_view name = "pool";
  Reduction kind = Reduction::max;
  Ints extent;
  Sliding sliding;
  void fields(auto&& f) { f("kind", kind), f("extent", extent), sliding.fields(f); }
};

// (x), along its last axis, of float32 or float64 parts.
struct Fft {
  static constexpr std::string_view name = "fft";
  Fourier kind = Fourier::forward;
  Size points;
  void fields(auto&& f) { f("kind", kind), f("points", points); }
};

// Operands have the same leading axes, and float32 or float64 parts.
struct Linalg {
  static constexpr std::string_view name = "linalg";
  Routine routine = Routine::lu;
  void fields(auto&& f) { f("routine", routine); }
};

// ---- Composites. composites.cpp defines each by its expansion into the above.

// (x)
struct Softmax {
  static constexpr std::string_view name = "softmax";
  int axis = 0;
  void fields(auto&& f) { f("axis", axis); }
};

// (x [..., C], weight [C], bias [C]): layer norm over the last axis, or without `centre`, RMS norm.
struct Norm {
  static constexpr std::string_view name = "norm";
  double epsilon = 0;
  bool centre = true;
  void fields(auto&& f) { f("epsilon", epsilon), f("centre", centre); }
};

// (q [B, L, H, D], k [B, S, G, D], v [B, S, G, E], mask?) gives [B, L, H, E]. Head h reads head
// h // (H / G) of k and v. The mask has rank 4 and broadcasts to [B, H, L, S]; it is added to the
// scaled scores, or if bool, is true where a query may attend. With `causal`, query i attends to
// keys 0 to i. A query whose scores are all -inf gives zeros.
struct Attention {
  static constexpr std::string_view name = "attention";
  double scale = 1;
  bool causal = false;
  void fields(auto&& f) { f("scale", scale), f("causal", causal); }
};

// (x, indices [T, M], weights [T, M]): the axis becomes M sums of T weighted elements each, as in
// resizing and overlap-add. A negative index adds nothing.
struct Blend {
  static constexpr std::string_view name = "blend";
  int axis = 0;
  void fields(auto&& f) { f("axis", axis); }
};

// (x, inverse scale, zero), all float32, of which the last two broadcast to x. It gives
// min(max(round(x * inverse scale) + zero, low), high) as `dtype`. A float dtype keeps a NaN.
struct Quantise {
  static constexpr std::string_view name = "quantise";
  DType dtype = u8;
  int64_t low = 0;
  int64_t high = 255;
  void fields(auto&& f) { f("dtype", dtype), f("low", low), f("high", high); }
};

// (values, scale, zero), of any real dtypes, gives (values - zero) * scale, computed in float32.
// With a `per_byte` of 2 or 4, values is uint8, and each byte holds so many unsigned numbers of the
// last axis, the first in its lowest bits. The scale and the zero broadcast to the result, or with
// a `group`, to its shape with one element for every so many of the last axis.
struct Dequantise {
  static constexpr std::string_view name = "dequantise";
  int per_byte = 1;
  int64_t group = 0;
  void fields(auto&& f) { f("per_byte", per_byte), f("group", group); }
};

// (x), of float32: each block of 32 along the last axis, which is padded with zeros, rounded to
// whole multiples of a step of its own. Before rounding, no element and no sum of a pair (0 and 1,
// 2 and 3...) exceeds 127 steps, and the magnitudes of every other pair add up to at most `total`
// steps. A block with an element that is not finite becomes NaN. Saved files may hold it, but
// nothing emits it: a product's `accuracy` leaves the rounding to the backend.
struct RoundBlocks {
  static constexpr std::string_view name = "round_blocks";
  int64_t total = 0;
  void fields(auto&& f) { f("total", total); }
};

// ---- Control. The runtime performs these itself and gives backends what lies between them. They
// are never dropped, merged or moved. Blocks are runs of nodes, and read the values before them:
//
//   if(condition) ... else(values) ... end(values), a receive for each value
//   loop(initial), a receive for each ... while(condition) ... end(next, collected), a receive for
//   each collected value
//
// What a branch or a body defines is out of scope after it. What stands between `loop` and `while`
// stays in scope, with the values of the last test. Conditions are 0-d bool.

struct Control {
  void fields(auto&&) {}
};

// A 0-d int64 that is new each time that it is reached.
struct Seed : Control {
  static constexpr std::string_view name = "seed";
};

// (condition): an `InputError` unless it is true.
struct Assert : Control {
  static constexpr std::string_view name = "assert";
  std::string message;
  void fields(auto&& f) { f("message", message); }
};

// (x), a 0-d int64, gives a symbol its value. One outside the symbol's range is an `InputError`.
struct Bind : Control {
  static constexpr std::string_view name = "bind";
  Size symbol;
  void fields(auto&& f) { f("symbol", symbol); }
};

struct If : Control {
  static constexpr std::string_view name = "if";
};

struct Else : Control {
  static constexpr std::string_view name = "else";
};

struct Loop : Control {
  static constexpr std::string_view name = "loop";
};

struct While : Control {
  static constexpr std::string_view name = "while";
};

// A loop's collected values are joined along their first axis, over all its rounds.
struct End : Control {
  static constexpr std::string_view name = "end";
};

// The next of the values that the `loop` or `end` before it hands on. A size that is a symbol from
// data with no value yet gives it one. Any other size that differs is an `InputError`.
struct Receive : Control {
  static constexpr std::string_view name = "receive";
  Type type;
  void fields(auto&& f) { f("type", type); }
};

}  // namespace op

using AnyOp =
    std::variant<op::Input, op::Constant, op::SizeValue, op::Iota, op::Reshape, op::Transpose,
                 op::Broadcast, op::Slice, op::Concat, op::Pad, op::UpdateSlice, op::Take,
                 op::Gather, op::Scatter, op::Bitcast, op::Elementwise, op::Convert, op::Reduce,
                 op::Scan, op::LogScan, op::Search, op::Argsort, op::Matmul, op::Conv, op::Pool,
                 op::Fft, op::Linalg, op::Softmax, op::Norm, op::Attention, op::Blend, op::Count,
                 op::Repeat, op::Random, op::Seed, op::Assert, op::Bind, op::If, op::Else, op::Loop,
                 op::While, op::End, op::Receive, op::RoundBlocks, op::Quantise, op::Dequantise>;

// Copying so large a variant takes seconds to compile, so it is compiled once, in ops.cpp.
struct Op : AnyOp {
  template <class T>
    requires requires { T::name; }
  Op(T which) : AnyOp(std::in_place_type<T>, std::move(which)) {}  // NOLINT(*-explicit-*)
  Op();
  Op(const Op& other);
  Op(Op&& other) noexcept;
  Op& operator=(const Op& other);
  Op& operator=(Op&& other) noexcept;
  ~Op();
};

// An operator's name, or an elementwise function's.
std::string_view op_name(const Op& op);

bool is_control(const Op& op);

// The symbols that an operator's attributes hold, some perhaps more than once.
std::vector<int> symbols_of(const Op& op);

}  // namespace fusee::detail
