#include <gtest/gtest.h>

#include "core/element.h"
#include "core/strides.h"
#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail {
namespace {

TEST(Tensor, ClonesAnyStridesInRowMajorOrder) {
  int32_t data[] = {0, 1, 2, 3, 4, 5};
  const Tensor view(i32, {3, 2}, {-1, 3}, data + 2);
  EXPECT_FALSE(view.is_dense());
  const Tensor copy = view.dense();
  EXPECT_EQ(join(std::span(copy.data<int32_t>(), 6)), "2, 5, 1, 4, 0, 3");
  EXPECT_FALSE(may_overlap(view, copy));
  EXPECT_TRUE(may_overlap(view, Tensor(i32, {}, {}, data)));
}

TEST(Tensor, RefusesImpossibleShapesAndCopies) {
  EXPECT_THROW(Tensor::empty(f32, {-1}), InputError);
  EXPECT_THROW(Tensor::empty(f32, {int64_t{1} << 40, int64_t{1} << 40}), InputError);
  EXPECT_THROW(Dims::filled(max_rank + 1, 1), UnsupportedError);
  EXPECT_THROW(Tensor::empty(f32, {2}).copy_from(Tensor::empty(f32, {3})), InputError);
}

TEST(Strides, ReshapeKeepsMemoryOnlyWhereRunsSplitEvenly) {
  EXPECT_EQ(reshaped_strides({4, 6}, {12, 1}, {2, 2, 2, 3}), (Dims{24, 12, 3, 1}));
  EXPECT_EQ(reshaped_strides({4, 6}, {12, 1}, {3, 8}), std::nullopt);
  EXPECT_EQ(broadcast_strides({3, 1}, {1, 1}, {2, 3, 4}), (Dims{0, 1, 0}));
}

TEST(Element, EveryFloat16HasItsValueAndRoundsToEven) {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const auto value = static_cast<float>(std::bit_cast<Float16>(static_cast<uint16_t>(bits)));
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    const float sign = bits < 0x8000 ? 1 : -1;
    ASSERT_EQ(std::isnan(value), exponent == 31 && fraction != 0);
    if (std::isnan(value)) continue;
    ASSERT_EQ(Float16(value).bits, bits);
    if (exponent == 31) continue;
    const float spacing = std::ldexp(sign, std::max(exponent, 1) - 25);
    ASSERT_EQ(value, spacing * (exponent == 0 ? fraction : fraction + 1024));
    const float halfway = value + spacing / 2;
    ASSERT_EQ(Float16(halfway).bits, bits + bits % 2);
    ASSERT_EQ(Float16(std::nextafter(halfway, 0.0F)).bits, bits);
    ASSERT_EQ(Float16(std::nextafter(halfway, 2 * halfway)).bits, bits + 1);
  }
}

TEST(Element, EveryBFloat16RoundsToEven) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    if ((bits & 0x7f80) == 0x7f80) continue;
    const auto rounded = [&](uint32_t low) {
      return uint32_t{BFloat16(std::bit_cast<float>(bits << 16 | low)).bits};
    };
    ASSERT_EQ(rounded(0x7fff), bits);
    ASSERT_EQ(rounded(0x8000), bits + bits % 2);
    ASSERT_EQ(rounded(0x8001), bits + 1);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(BFloat16(std::bit_cast<float>(0x7f800001U)))));
}

TEST(Element, FloatsTruncateAndWrapToIntegers) {
  EXPECT_EQ(convert_element<uint8_t>(-1.9F), 255);
  EXPECT_EQ(convert_element<int32_t>(3e9), std::numeric_limits<int32_t>::min());
  EXPECT_EQ(convert_element<int64_t>(std::nan("")), std::numeric_limits<int64_t>::min());
  EXPECT_TRUE(convert_element<bool>(std::complex<float>(0, 1)));
}

TEST(Text, PrintsValuesAndEscapesNames) {
  EXPECT_EQ(cat(f16, ' ', Dims{3}, Dims{1, 2}, ' ', 0.1), "float16 (3,)(1, 2) 0.1");
  EXPECT_EQ(quote("a\"\\\n"), R"("a\"\\\x0a")");
  EXPECT_EQ(printable("a\"\n"), R"(a"\x0a)");
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(3 << 19), "1.5 MiB");
}

}  // namespace
}  // namespace fusee::detail
