#include "precision/codes.h"

#include <atomic>
#include <cstring>

#include "core/element.h"
#include "eval/conversion.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

using Row = std::span<const float>;
using Floats = float __attribute__((vector_size(16)));

// As bits, whose order is that of the magnitudes, with NaN last.
float largest_magnitude(Row row) {
  uint32_t largest = 0;
  for (float x : row) largest = std::max(largest, std::bit_cast<uint32_t>(x) & 0x7FFFFFFFU);
  return std::bit_cast<float>(largest);
}

// Anything smaller could have no finite inverse.
constexpr float least_peak = 0x1p-100F;

float encode_bytes(Row row, float peak, int8_t* codes) {
  const float scale = std::max(peak, least_peak) / 127, inverse = 1 / scale;
  for (float x : row) *codes++ = static_cast<int8_t>(nearest(x * inverse));
  return scale;
}

// Turns the roundings that were closest to a tie the other way, until the errors cancel.
void cancel_errors(Row run, float inverse, int8_t* codes) {
  const auto error = [&](size_t i) { return run[i] * inverse - static_cast<float>(codes[i]); };
  float total = 0;
  for (size_t i = 0; i < run.size(); ++i) total += error(i);
  const float sign = total < 0 ? -1 : 1;
  for (auto turns = static_cast<int>(nearest(total * sign)); turns > 0; --turns) {
    size_t closest = 0;
    float largest = -1;
    for (size_t i = 0; i < run.size(); ++i) {
      if (const float own = error(i) * sign; own > largest) largest = own, closest = i;
    }
    codes[closest] =
        static_cast<int8_t>(std::clamp(codes[closest] + static_cast<int>(sign), -127, 127));
  }
}

// Neighbouring pixels are alike, and channels tend to share a positive mean. So errors that cancel
// over a channel's taps, or over the channels if there is one tap, mostly vanish from the result.
void balance_filter(Row filter, size_t taps, float scale, int8_t* codes) {
  const size_t length = taps > 1 ? taps : filter.size();
  for (size_t at = 0; at < filter.size(); at += length) {
    cancel_errors(filter.subspan(at, length), 1 / scale, codes + at);
  }
}

// The element of the largest magnitude goes near -8, the one code with no opposite. Of several such
// scales, each refitted to its codes, this takes the one with the least squared error, in which
// large elements count for more.
float nibble_scale(Row group) {
  const float extreme = std::ranges::max(group, {}, [](float x) { return std::abs(x); });
  if (std::abs(extreme) < least_peak) return 0;
  constexpr int vectors = int4_group / 4;
  const auto total = [](Floats x) { return (x[0] + x[1]) + (x[2] + x[3]); };
  Floats x[vectors], weights[vectors], squares{};
  std::memcpy(x, group.data(), sizeof x);
  for (Floats& part : x) part /= -extreme, squares += part * part;
  const float usual = std::sqrt(total(squares) / int4_group);
  for (int i = 0; i < vectors; ++i) weights[i] = usual + (x[i] < 0 ? -x[i] : x[i]);
  float best_gain = 0, best = 0;
  for (int trial = -5; trial <= 5; ++trial) {
    const float inverse = 8 + 0.2F * static_cast<float>(trial);
    Floats along{}, length{};
    for (int i = 0; i < vectors; ++i) {
      Floats code = nearest(x[i] * inverse);
      code = code < -8 ? -8 : code;
      code = code > 7 ? 7 : code;
      along += weights[i] * code * x[i];
      length += weights[i] * code * code;
    }
    const float scale = total(along) / total(length), gain = scale * total(along);
    if (gain > best_gain) best_gain = gain, best = scale;
  }
  return best * -extreme;
}

BFloat16 encode_nibbles(Row group, uint8_t* codes) {
  const BFloat16 scale(nibble_scale(group));
  const float inverse = static_cast<float>(scale) == 0 ? 0 : 1 / static_cast<float>(scale);
  const auto code = [&](int64_t i) {
    return std::clamp(static_cast<int>(nearest(group[i] * inverse)), -8, 7) + 8;
  };
  for (int64_t i = 0; i < int4_group / 2; ++i) codes[i] = code(2 * i) | code(2 * i + 1) << 4;
  return scale;
}

Codes empty_codes(const Dims& shape, Precision precision) {
  if (precision == Precision::int4) {
    return {Tensor::empty(u8, {shape[0], shape[1] / 2}),
            Tensor::empty(bf16, {shape[0], shape[1] / int4_group})};
  }
  if (precision != Precision::int8) {
    return {Tensor::empty(precision == Precision::float16 ? f16 : bf16, shape)};
  }
  Dims one_each = Dims::filled(shape.size(), 1);
  one_each[0] = shape[0];
  return {Tensor::empty(i8, shape), Tensor::empty(f32, one_each)};
}

bool encode_row(Row row, int64_t index, const Codes& codes) {
  const int64_t first = index * std::ssize(row);
  const float peak = largest_magnitude(row);
  if (!(peak <= (codes.values.dtype() == f16 ? 65504 : 0x1p127F))) return false;
  if (codes.values.dtype() == f16) {
    std::ranges::transform(row, codes.values.data<Float16>() + first,
                           convert_element<Float16, float>);
  } else if (codes.values.dtype() == bf16) {
    std::ranges::transform(row, codes.values.data<BFloat16>() + first,
                           convert_element<BFloat16, float>);
  } else if (codes.values.dtype() == i8) {
    int8_t* bytes = codes.values.data<int8_t>() + first;
    const float scale = codes.scales->data<float>()[index] = encode_bytes(row, peak, bytes);
    if (codes.values.rank() > 2) {
      balance_filter(row, row.size() / codes.values.shape()[1], scale, bytes);
    }
  } else {
    for (int64_t at = 0; at < std::ssize(row); at += int4_group) {
      codes.scales->data<BFloat16>()[(first + at) / int4_group] = encode_nibbles(
          row.subspan(at, int4_group), codes.values.data<uint8_t>() + (first + at) / 2);
    }
  }
  return true;
}

}  // namespace

std::optional<Codes> encode(const Tensor& weight, Precision precision, int threads) {
  const Tensor floats = eval::converted(weight, f32);
  const int64_t rows = floats.shape()[0], length = floats.numel() / rows;
  Codes codes = empty_codes(floats.shape(), precision);
  std::atomic<bool> fits = true;
  ParallelRegion(threads).for_each(rows, 0, [&](int64_t row, std::byte*) {
    if (!encode_row(Row(floats.data<float>() + row * length, length), row, codes)) fits = false;
  });
  return fits ? std::optional(std::move(codes)) : std::nullopt;
}

Value decode(Graph& graph, const Codes& codes, const std::function<Value(Value)>& pick) {
  const Value values = pick(constant(graph, codes.values));
  const Value scale = codes.scales ? pick(constant(graph, *codes.scales)) : scalar(graph, f32, 1);
  const bool is_int4 = values.dtype() == u8;
  return emit(is_int4 ? op::Dequantise{2, int4_group} : op::Dequantise{},
              {values, scale, scalar(graph, f32, is_int4 ? 8 : 0)});
}

}  // namespace fusee::detail
