#include "ir/text_form.h"

#include <gmock/gmock.h>

#include "fusee/error.h"

namespace fusee::detail {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(TextForm, ReadsBackWhatItPrints) {
  const std::string text = R"(symbol s0 from 1 to 512
symbol s1 from -9223372036854775808 of 1
check ((s0 % 2) == 0) "it is \"even\"\x0a" at "model.py:3" in "a.b"
%0 = input() label="x\x0a%1 = \\" type=float32[s0, 4]
%1 = input() label="n" type=int64[]
%2 = constant() value=float32[4]{-0, inf, nan, 0.10000000149011612}
%3 = constant() value=uint64[]{18446744073709551615}
%4 = constant() value=complex64[1]{1, -2}
%5 = mul(%0, %2) : float32[s0, 4] at "model.py:4" in ""
%6 = slice(%5) axis=0 start=s0 - 1 length=s0 step=-1 : float32[s0, 4]
%7 = constant() value=float32[4, 5]@0
%8 = matmul(%6, %7) : float32[s0, 5]
%9 = reduce(%8) kind=argmax axes=[1] : int64[s0, 1]
%10 = size() value=(s0 // 2) * s1 : int64[]
return %9, %3, %4, %10
)";
  std::vector<Tensor> weights = {Tensor::empty(f32, {4, 5})};
  const Graph graph = parse_graph(text, weights);
  EXPECT_EQ(print_graph(graph, {.origins = true}), text);

  // With somewhere to put it, a constant that has a NaN becomes a weight, which keeps its bits.
  const std::string stored = print_graph(graph, {.weights = &weights});
  EXPECT_THAT(stored, HasSubstr("float32[4, 5]@0"));
  EXPECT_THAT(stored, HasSubstr("float32[4]@1"));
  EXPECT_EQ(weights.size(), 2);
}

TEST(TextForm, ASizeEndsWithItsLine) {
  const Graph graph = parse_graph("%a = iota() length=7\n%b = neg(%a)\nreturn %b");
  EXPECT_EQ(graph[1].type, (Type{i64, {7}}));
}

TEST(TextForm, WhatCannotBeProvedBecomesACheck) {
  const Graph graph = parse_graph(R"(symbol n symbol m
    %a = input() label="a" type=float32[2, n]
    %b = input() label="b" type=float32[m, 3]
    %c = matmul(%a, %b)
    return %c)");
  ASSERT_EQ(graph.checks().size(), 1);
  EXPECT_EQ(graph.checks()[0].condition.text(), "(s0 == s1)");
}

TEST(TextForm, NamesWhatIsMalformed) {
  const std::string x = "%x = input() label=\"x\" type=float32[2, 3]\n";
  const std::pair<std::string, const char*> cases[] = {
      {"", "expected '%'"},
      {x + "%y = frobnicate(%x)", "no operator is named frobnicate"},
      {x + "%y = neg(%z)", "%z is not defined"},
      {x + "%x = neg(%x)", "defined twice"},
      {x + "%y = neg(%x) : int64[2, 3]", "is float32[2, 3], not int64[2, 3]"},
      {x + "%y = add(%x)", "takes 2 operands"},
      {x + "%y = bit_not(%x)", "does not take float32"},
      {x + "%y = matmul(%x, %x)", "inner sizes"},
      {x + "%y = reshape(%x) shape=[7]", "number of elements"},
      {x + "%y = reshape(%x) shape=[-2, -3]", "not negative"},
      {x + "%y = transpose(%x) order=[0, 0]", "without repeats"},
      {x + "%y = slice(%x) axis=1 start=1 length=2 step=2", "within its axis"},
      {x + "%y = softmax(%x) axis=2", "no axis 2"},
      {x + "%y = take(%x, %x) axis=0 wrap=false", "indices must be int64"},
      {"%w = constant() value=float32[99]@0", "no weight 0"},
      {"symbol n\n%i = iota() length=n\nreturn %i", "size of no input"},
      {x + "return %x junk", "Line 2: expected the end"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT([&text = text] { parse_graph(text); },
                ThrowsMessage<FormatError>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace fusee::detail
