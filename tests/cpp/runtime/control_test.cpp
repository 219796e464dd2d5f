#include <gmock/gmock.h>

#include "api/session.h"
#include "core/element.h"
#include "fusee/error.h"
#include "ir/text_form.h"
#include "passes/passes.h"

namespace fusee::detail {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Joins 0, ..., i - 1 for each i from n down to 1, and gives 7 in place of that if n is over 4.
constexpr std::string_view countdown = R"(symbol s0 late
symbol s1 late
symbol s2 late
%0 = input() label="n" type=int64[]
%1 = constant() value=int64[]{0}
%2 = loop(%0)
  %3 = receive() type=int64[]
  %4 = not_equal(%3, %1) : bool[]
%5 = while(%4)
  %6 = bind(%3) symbol=s0
  %7 = iota() length=s0 : int64[s0]
  %8 = constant() value=int64[]{1}
  %9 = sub(%3, %8) : int64[]
%10 = end(%9, %7)
%11 = receive() type=int64[s1]
%12 = constant() value=int64[]{4}
%13 = less(%12, %0) : bool[]
%14 = if(%13)
  check (s1 != 21) "it is not six"
  %15 = constant() value=int64[1]{7}
%16 = else(%15)
%17 = end(%11)
%18 = receive() type=int64[s2]
return %18
)";

std::vector<int64_t> run(Session& session, int64_t n) {
  const Tensor result = session.run(std::array{scalar_tensor(i64, n)})[0];
  return {result.data<int64_t>(), result.data<int64_t>() + result.numel()};
}

TEST(Control, RunsLoopsAndBranchesAndTestsChecksWhenTheyAreReached) {
  const Graph graph = parse_graph(countdown);
  for (const Graph& each : {graph, simplify(graph)}) {
    for (const char* device : {"cpu", "reference"}) {
      const auto session = open_session({{{.variants = {{each}}}}}, device, 1);
      EXPECT_THAT([&] { run(*session, 6); }, ThrowsMessage<InputError>(HasSubstr("is not six")));
      EXPECT_THAT([&] { run(*session, -1); }, ThrowsMessage<InputError>(HasSubstr("at least 0")));
      EXPECT_EQ(run(*session, 3), (std::vector<int64_t>{0, 1, 2, 0, 1, 0}));
      EXPECT_EQ(run(*session, 0), std::vector<int64_t>());
      EXPECT_EQ(run(*session, 5), std::vector<int64_t>{7});
    }
  }
}

TEST(Control, TextSurvivesARoundTrip) {
  const std::string text = print_graph(parse_graph(countdown));
  EXPECT_THAT(text, HasSubstr("%14 = if(%13)\n  check "));
  EXPECT_EQ(print_graph(parse_graph(text)), text);
}

TEST(Control, MalformedBlocksAreRefused) {
  const auto refuses = [](std::string_view from, std::string_view to, const char* problem) {
    std::string text(countdown);
    text.replace(text.find(from), from.size(), to);
    EXPECT_THAT([&] { parse_graph(text); }, ThrowsMessage<FormatError>(HasSubstr(problem))) << to;
  };
  refuses("end(%11)", "end(%15)", "out of its scope");
  refuses("return %18", "return %7", "not a value");
  refuses("end(%11)", "end(%11, %11)", "another number");
  refuses("end(%11)", "end(%0)", "another dtype or rank");
  refuses("else(%15)", "while(%13)", "follows no loop");
  refuses("type=int64[s2]", "type=int64[s0]", "has no value");
  refuses("type=int64[s2]", "type=bool[s2]", "dtype or rank differs");
  refuses("%6 = bind(%3) symbol=s0", "", "has no value");
  refuses("%18 = receive() type=int64[s2]\nreturn %18", "return %0", "not finished");
  std::string deep;
  for (size_t i = 0; i <= deepest_nesting; ++i) deep += cat("%b", i, " = if(%13)\n");
  refuses("%14 = if(%13)", deep, "deep");
}

}  // namespace
}  // namespace fusee::detail
