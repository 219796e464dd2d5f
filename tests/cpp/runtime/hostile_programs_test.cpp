// Programs that no capture gives, but that a file can hold. Most fail only under a sanitizer if the
// fault comes back: see SECURITY.md.
#include <gmock/gmock.h>

#include "api/session.h"
#include "core/element.h"
#include "fusee/error.h"
#include "fusee/values.h"
#include "ir/text_form.h"
#include "runtime/constants.h"

namespace fusee::detail {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr const char* kDevices[] = {"cpu", "reference"};

Tensor ones(DType dtype, const Dims& shape) {
  Tensor tensor = Tensor::empty(dtype, shape);
  for (int64_t i = 0; i < tensor.numel(); ++i) write_element(tensor, i, 1.0);
  return tensor;
}

std::unique_ptr<Session> open(std::string_view text, const char* device = "cpu") {
  return open_session({.methods = {{.variants = {{parse_graph(text)}}}}}, device, 1);
}

// The first result, for arguments of ones.
Tensor run(std::string_view text, const char* device = "cpu") {
  const std::unique_ptr<Session> session = open(text, device);
  const Graph& graph = session->program().methods[0].variants[0].graph;
  std::vector<Tensor> arguments;
  for (ValueId input : graph.inputs()) {
    arguments.push_back(ones(graph[input].type.dtype, evaluate(graph[input].type.shape, {})));
  }
  return session->run(arguments).at(0);
}

void expect_refusal(std::string_view text, const char* reason) {
  for (const char* device : kDevices) {
    EXPECT_THAT([&] { run(text, device); }, ThrowsMessage<Error>(HasSubstr(reason)))
        << device << '\n'
        << text;
  }
}

TEST(HostileProgram, CannotReadASymbolFromTheState) {
  const Graph graph = parse_graph(R"(
    symbol n of 0
    %count = input() label="count" type=int64[]
    %all = iota() length=n
    return %all)");
  const Program program{.methods = {{.variants = {{graph}}}}, .state = {{"count", ones(i64, {})}}};
  EXPECT_THAT([&] { open_session(program, "cpu", 1); },
              ThrowsMessage<Error>(HasSubstr("a symbol is read from the state")));
}

TEST(HostileProgram, CannotWriteToAnInputTwice) {
  const Graph graph = parse_graph(R"(
    %x = input() label="x" type=int64[9]
    %y = neg(%x)
    return %x, %y)");
  const Program program{.methods = {{.variants = {{graph, {0, 0}}}}}};
  EXPECT_THAT([&] { open_session(program, "cpu", 1); },
              ThrowsMessage<Error>(HasSubstr("writes to input 0 twice")));
}

TEST(HostileProgram, ASymbolWithoutBoundsNeedsASource) {
  expect_refusal(R"(
    symbol n from 9223372036854775807
    check n % 2 == 0 "it is even"
    return)",
                 "is the size of no input");
}

TEST(HostileProgram, IsNotGivenNarrowIntegersInPlace) {
  const auto session = open("%x = input() label=\"x\" type=int64[9] %y = neg(%x) return %y");
  EXPECT_THAT([&] { session->run_in_place({{ones(i32, {9})}}, 0); },
              ThrowsMessage<InputError>(HasSubstr("x has dtype int32")));
}

TEST(HostileProgram, CannotHaveASizeOfEndlessText) {
  std::string divided = "n";
  for (int i = 0; i < 700; ++i) divided += " // m";
  const std::string a = cat('(', divided, ')');
  EXPECT_THAT([&] { parse_graph(cat("symbol n symbol m check (", a, " + n) ** 63")); },
              ThrowsMessage<FormatError>(HasSubstr("too complex")));
}

TEST(HostileProgram, CannotCountPast64BitsWithTensorsThatTakeNoMemory) {
  // The argument is 1, so that `n` is known only at the call.
  for (const char* factor : {"1", "n"}) {
    const std::string start = R"(symbol n of 0 %n = input() label="n" type=int64[] )";
    expect_refusal(cat(start, R"(%x = input() label="x" type=float32[]
                         %wide = broadcast(%x) shape=[2, 2305843009213693952 * )",
                       factor, "] %sum = reduce(%wide) kind=sum axes=[1] return %sum"),
                   "the limit is 2^48 elements");
    expect_refusal(cat(start, R"(%x = input() label="x" type=float32[0]
                         %wide = reshape(%x) shape=[0, 1, 4611686018427387904 * )",
                       factor, "] %sum = reduce(%wide) kind=sum axes=[0, 2] return %sum"),
                   "the limit is 2^48 elements");
  }
}

TEST(HostileProgram, IsRefusedBeforeItsWeightsArePacked) {
  EXPECT_THAT(
      [] {
        parse_graph(R"(%x = input() label="x" type=float32[0, 0]
                       %w = constant() value=float32[0, 4611686018427387904]{}
                       %y = matmul(%x, %w)
                       return %y)");
      },
      ThrowsMessage<FormatError>(HasSubstr("the limit is 2^48 elements")));
}

TEST(HostileProgram, CannotReceiveANegativeSize) {
  expect_refusal(R"(
    %x = input() label="x" type=float32[2]
    %no = constant() value=bool[]{0}
    %0 = loop(%x)
    %y = receive() type=float32[-2]
    %1 = while(%no)
    %2 = end(%y)
    return %y)",
                 "a size is negative");
}

TEST(HostileProgram, CannotSumMoreTermsThanCanBeCounted) {
  const std::string start = R"(%x = input() label="x" type=float32[]
                               %a = broadcast(%x) shape=[1, 8388608, 1, 8388608]
                               %b = transpose(%a) order=[0, 2, 1, 3])";
  for (const char* product : {"matmul(%b, %b)", "attention(%a, %a, %a) scale=1 causal=false"}) {
    expect_refusal(cat(start, "\n%y = ", product, "\nreturn %y"), "the limit is 2^56 terms");
  }
}

TEST(HostileProgram, IsNotPlannedForSizesThatBreakAShapeRule) {
  const Graph graph = parse_graph(R"(
    symbol n
    %x = input() label="x" type=float32[n]
    %y = slice(%x) axis=0 start=0 length=8 step=1
    return %y)");
  SharedConstants shared;
  const auto executable = make_backend("cpu")->compile(graph, 1, shared);
  std::vector<Tensor> results;
  EXPECT_THAT([&] { executable->run({{ones(f32, {3})}}, {{3}}, results, nullptr); },
              ThrowsMessage<InputError>(HasSubstr("a slice lies within its axis")));
}

TEST(HostileProgram, MayMakeABoolOfAnyByte) {
  const Tensor result = run(R"(
    %x = input() label="x" type=float32[2]
    %byte = constant() value=uint8[]{6}
    %flag = bitcast(%byte) dtype=bool
    %negated = neg(%x)
    %y = select(%flag, %x, %negated)
    return %y)");
  EXPECT_THAT(to_vector<float>(result), ElementsAre(1, 1));
}

TEST(HostileProgram, MayGiveAMatrixUnitRowsThatAreNotFinite) {
  const Tensor result = run(R"(
    %x = input() label="x" type=float32[16, 33]
    %negated = neg(%x)
    %nan = sqrt(%negated)
    %rounded = round_blocks(%nan) total=247
    %code = constant() value=int8[]{3}
    %codes = broadcast(%code) shape=[33, 5]
    %marked = bitcast(%codes) dtype=int8
    %w = convert(%marked) dtype=float32
    %y = matmul(%rounded, %w)
    return %y)");
  EXPECT_THAT(to_vector<float>(result), Each(::testing::IsNan()));
}

TEST(HostileProgram, MayGateAConvolutionOfNoChannels) {
  const Tensor result = run(R"(
    %x = input() label="x" type=float32[1, 40, 0]
    %gate = input() label="gate" type=float32[1, 1, 0]
    %w = constant() value=float32[3, 0, 5]{}
    %gated = mul(%x, %gate)
    %y = conv(%gated, %w) stride=[1] dilation=[1] before=[0] after=[0] groups=1
    return %y)");
  EXPECT_EQ(result.shape(), (Dims{1, 36, 3}));
  EXPECT_THAT(to_vector<float>(result), Each(0));
}

TEST(HostileProgram, CannotWrapAnAddressWithAWindow) {
  for (const char* far : {"stride=[4611686018427387904] dilation=[1] before=[0] after=[0]",
                          "stride=[1] dilation=[4611686018427387904] before=[0] after=[0]",
                          "stride=[1152921504606846976] dilation=[1] "
                          "before=[1152921504606846976] after=[0]"}) {
    for (const char* window : {"conv(%x, %w) ", "pool(%x) kind=max extent=[1] "}) {
      expect_refusal(cat(R"(%x = input() label="x" type=float32[1, 5, 16]
                            %w = input() label="w" type=float32[16, 16, 1]
                            %y = )",
                         window, far, window[0] == 'c' ? " groups=1" : "", "\nreturn %y"),
                     "A stride, dilation or padding of");
    }
  }
}

TEST(HostileProgram, GetsNoArithmeticForAnEmptyResult) {
  for (const char* device : kDevices) {
    for (const auto& [function, one, other] :
         {std::tuple("div", "int64[]{1}", "int64[]{0}"),
          std::tuple("laguerre", "float32[]{2}", "float32[]{1e18}")}) {
      const std::string text =
          cat("%a = constant() value=", one, "\n%b = constant() value=", other,
              "\n%none = broadcast(%b) shape=[0]\n%y = ", function, "(%a, %none)\nreturn %y");
      EXPECT_EQ(run(text, device).numel(), 0);
    }
  }
}

TEST(HostileProgram, MayComputeAWeightThroughALongChain) {
  constexpr int kLinks = 300;
  std::string text = R"(%x = input() label="x" type=float32[1, 70]
    %one = constant() value=bfloat16[]{1}
    %half = broadcast(%one) shape=[70, 70]
    %factor = constant() value=float32[]{-1}
    %0 = convert(%half) dtype=float32)";
  for (int i = 1; i <= kLinks; ++i) text += cat("\n%", i, " = mul(%", i - 1, ", %factor)");
  EXPECT_THAT(to_vector<float>(run(cat(text, "\n%y = matmul(%x, %", kLinks, ")\nreturn %y"))),
              Each(70));
}

}  // namespace
}  // namespace fusee::detail
