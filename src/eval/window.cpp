#include "eval/combination.h"
#include "eval/families.h"
#include "eval/inner_products.h"

namespace fusee::detail::eval {
namespace {

// Which pixels of an [N, spatial..., C] operand lie under each pixel of the result. Pixels and
// a window's taps are numbered in row-major order.
class Windows {
 public:
  static constexpr int64_t padding = -1;

  Windows(const op::Sliding& sliding, std::span<const int64_t> extent, const Call& call)
      : sliding_(sliding),
        extent_(extent),
        before_(detail::evaluate(sliding.before, call.symbols)),
        in_(call.operands[0].shape()),
        out_(call.shape) {}

  int64_t count() const { return out_.product() / out_.back(); }
  int64_t taps() const { return extent_.product(); }

  // Appends the pixel under each tap of a window, or `padding`.
  void append_pixels(int64_t window, std::vector<int64_t>& pixels) const {
    Dims corner = extent_;
    for (size_t axis = extent_.size(); axis-- > 0;) {
      corner[axis] = window % out_[axis + 1] * sliding_.stride[axis] - before_[axis];
      window /= out_[axis + 1];
    }
    append_from_axis(0, window, corner, pixels);
  }

 private:
  void append_from_axis(size_t axis, int64_t pixel, const Dims& corner,
                        std::vector<int64_t>& pixels) const {
    if (axis == extent_.size()) return pixels.push_back(pixel);
    const int64_t size = in_[axis + 1];
    for (int64_t tap = 0; tap < extent_[axis]; ++tap) {
      const int64_t at = corner[axis] + tap * sliding_.dilation[axis];
      const bool inside = pixel != padding && at >= 0 && at < size;
      append_from_axis(axis + 1, inside ? pixel * size + at : padding, corner, pixels);
    }
  }

  const op::Sliding& sliding_;
  Dims extent_;
  Dims before_;
  Dims in_;
  Dims out_;
};

// Windows whose elements are gathered at a time, so that a convolution is a matrix product.
constexpr int64_t block_windows = 32;

// Writes a row of [channels, taps] for each window, which is the order of a weight's elements.
template <class T>
void gather_patches(const Tensor& x, int64_t first_channel, int64_t channels,
                    std::span<const int64_t> pixels, int64_t taps, T* patches) {
  const int64_t pixel_stride = x.shape().back();
  for (; !pixels.empty(); pixels = pixels.subspan(taps)) {
    for (int64_t channel = first_channel; channel < first_channel + channels; ++channel) {
      for (const int64_t pixel : pixels.first(taps)) {
        *patches++ = pixel == Windows::padding ? T(0) : x.data<T>()[pixel * pixel_stride + channel];
      }
    }
  }
}

// What a max of nothing gives.
template <class T>
T lowest_value(DType dtype) {
  if constexpr (std::floating_point<T>) {
    return -std::numeric_limits<T>::infinity();
  } else if constexpr (std::signed_integral<T>) {
    if (dtype == boolean || is_unsigned(dtype)) return 0;
    return std::numeric_limits<T>::min() >> (64 - 8 * element_size(dtype));
  } else {
    return T(0);
  }
}

}  // namespace

Tensor compute(const op::Conv& op, const Call& call) {
  if (call.shape.product() == 0) return call.empty_result();
  const Tensor x = widened(call.operands[0]);
  const Tensor weight = widened(call.operands[1]);
  const Tensor out = Tensor::empty(x.dtype(), call.shape);
  const Windows windows(op.sliding, std::span(weight.shape()).subspan(2), call);
  const int64_t channels = weight.shape()[1];
  const int64_t filters = call.shape.back() / op.groups;
  const int64_t taps = windows.taps();
  const int64_t depth = channels * taps;
  const Tensor patches = Tensor::empty(x.dtype(), {block_windows, depth});
  std::vector<int64_t> pixels;
  for (int64_t first = 0, count = windows.count(); first < count; first += block_windows) {
    const int64_t rows = std::min(block_windows, count - first);
    pixels.clear();
    for (int64_t i = 0; i < rows; ++i) windows.append_pixels(first + i, pixels);
    with_wide_type(x.dtype(), [&]<class T>(T) {
      for (int64_t group = 0; group < op.groups; ++group) {
        gather_patches(x, group * channels, channels, pixels, taps, patches.data<T>());
        compute(InnerProducts{.a = patches.data(),
                              .a_rows = rows,
                              .b = weight.data<T>() + group * filters * depth,
                              .b_rows = filters,
                              .depth = depth,
                              .out = out.data<T>() + first * call.shape.back() + group * filters,
                              .out_stride = call.shape.back()},
                x.dtype());
      }
    });
  }
  return converted(out, call.dtype);
}

Tensor compute(const op::Pool& op, const Call& call) {
  if (call.shape.product() == 0) return call.empty_result();
  const Tensor x = widened(call.operands[0]);
  const Tensor out = Tensor::empty(x.dtype(), call.shape);
  const Windows windows(op.sliding, op.extent, call);
  const int64_t channels = call.shape.back();
  std::vector<int64_t> pixels;
  with_wide_type(call.dtype, [&]<class T>(T) {
    const T start = op.kind == Reduction::max ? lowest_value<T>(call.dtype) : T(0);
    for (int64_t window = 0, count = windows.count(); window < count; ++window) {
      T* totals = out.data<T>() + window * channels;
      std::fill_n(totals, channels, start);
      pixels.clear();
      windows.append_pixels(window, pixels);
      for (const int64_t pixel : pixels) {
        if (pixel == Windows::padding) continue;
        const T* in = x.data<T>() + pixel * channels;
        for (int64_t c = 0; c < channels; ++c) totals[c] = combine(op.kind, totals[c], in[c]);
      }
    }
  });
  return converted(out, call.dtype);
}

}  // namespace fusee::detail::eval
