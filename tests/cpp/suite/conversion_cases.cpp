#include <cmath>
#include <limits>

#include "suite/case.h"

namespace fusee::suite {
namespace {

constexpr DType every_dtype[] = {boolean, u8,  i8,   u16, i16, u32, i32, u64,
                                 i64,     f16, bf16, f32, f64, c64, c128};

// Built from bytes, so that the expected values do not pass through the conversion under test.
Tensor zero_one_and_96(DType dtype) {
  const auto as = [&]<class T>(const std::vector<T>& values) {
    const Tensor raw = make_tensor({3}, values);
    return Tensor(dtype, raw.shape(), raw.strides(), raw.data(), raw.owner());
  };
  if (dtype == boolean) return as(std::vector{false, true, true});
  if (dtype == f16) return as(std::vector<uint16_t>{0, 0x3c00, 0x5600});
  if (dtype == bf16) return as(std::vector<uint16_t>{0, 0x3f80, 0x42c0});
  if (dtype == f32) return as(std::vector<float>{0, 1, 96});
  if (dtype == f64) return as(std::vector<double>{0, 1, 96});
  if (dtype == c64) return as(std::vector<std::complex<float>>{0, 1, 96});
  if (dtype == c128) return as(std::vector<std::complex<double>>{0, 1, 96});
  if (element_size(dtype) == 1) return as(std::vector<uint8_t>{0, 1, 96});
  if (element_size(dtype) == 2) return as(std::vector<uint16_t>{0, 1, 96});
  if (element_size(dtype) == 4) return as(std::vector<uint32_t>{0, 1, 96});
  return as(std::vector<uint64_t>{0, 1, 96});
}

void to_every_dtype(Case& c, DType from) {
  const Value data = c.input(zero_one_and_96(from), {Dim("n")});
  for (DType to : every_dtype) {
    Tensor expected = zero_one_and_96(to);
    if (from == boolean) {
      auto* elements = expected.data<std::byte>();
      std::copy_n(elements + element_size(to), element_size(to), elements + 2 * element_size(to));
    }
    c.expect(convert_like(data, c.graph.constant(Tensor::empty(to, {0}))), expected);
  }
}

void like_may_have_any_shape(Case& c) {
  const Value data = c.input(f32, {2, 2}, {-1.8, 0.2, 1.8, 2.5});
  c.expect(convert_like(data, c.input(i32, {}, {7})), i32, {2, 2}, {-1, 0, 1, 2});
  c.expect(convert_like(data, c.constant(i8, {3}, {1, 2, 3})), i8, {2, 2}, {-1, 0, 1, 2});
  const Value varying = c.input(tensor(i64, {1, 3}, {1, 2, 3}), {Dim::any(), Dim("n")});
  c.expect(convert_like(data, varying), i64, {2, 2}, {-1, 0, 1, 2});
}

void anything_but_zero_is_true(Case& c) {
  const double smallest = std::numeric_limits<float>::denorm_min();
  const Value data = c.input(f32, {8}, {0, -0.0, smallest, -0.1, 256, INFINITY, -INFINITY, NAN});
  c.expect(convert(data, boolean), boolean, {8}, {0, 0, 1, 1, 1, 1, 1, 1});
  c.expect(convert(c.input(f64, {1}, {5e-324}), boolean), boolean, {1}, {1});
  c.expect(convert(c.input(f16, {1}, {0x1p-24}), boolean), boolean, {1}, {1});
  c.expect(convert(c.input(i64, {2}, {256, 0x1p32}), boolean), boolean, {2}, {1, 1});
  c.expect(convert(c.input(c64, {1}, {0, 2}), boolean), boolean, {1}, {1});
}

void values_out_of_range(Case& c) {
  for (DType from : {f32, f64}) {
    const Value data = c.input(from, {5}, {300, -1, 0x1p40, NAN, -INFINITY});
    c.expect(convert(data, u8), make_tensor<uint8_t>({5}, {44, 255, 0, 0, 0}));
    c.expect(convert(data, i32),
             make_tensor<int32_t>({5}, {300, -1, INT32_MIN, INT32_MIN, INT32_MIN}));
    c.expect(convert(data, i64),
             make_tensor<int64_t>({5}, {300, -1, int64_t{1} << 40, INT64_MIN, INT64_MIN}));
    c.expect(convert(data, f16), f16, {5}, {300, -1, INFINITY, NAN, -INFINITY});
  }
  c.expect(convert(c.input(i32, {2}, {65537, -1}), u16), make_tensor<uint16_t>({2}, {1, 65535}));
}

void halves_round_to_even(Case& c) {
  c.expect(convert(convert(c.input(f32, {2}, {2049, 2051}), f16), i32), i32, {2}, {2048, 2052});
  c.expect(convert(convert(c.input(f32, {2}, {257, 259}), bf16), i32), i32, {2}, {256, 260});
}

}  // namespace

std::vector<NamedCase> conversion_cases() {
  std::vector<NamedCase> cases = {{"like_may_have_any_shape", like_may_have_any_shape},
                                  {"anything_but_zero_is_true", anything_but_zero_is_true},
                                  {"values_out_of_range", values_out_of_range},
                                  {"halves_round_to_even", halves_round_to_even}};
  for (DType from : every_dtype) {
    cases.push_back({"convert_from_" + std::string(dtype_name(from)),
                     [from](Case& c) { to_every_dtype(c, from); }});
  }
  return cases;
}

}  // namespace fusee::suite
