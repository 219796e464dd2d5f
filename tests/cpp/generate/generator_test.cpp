#include <gmock/gmock.h>

#include <limits>

#include "api/session.h"
#include "fusee/values.h"
#include "generate/language_model.h"
#include "generate/sampling.h"
#include "ir/text_form.h"

namespace fusee::detail::generation {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// A model of 100 tokens whose next token is the sum of all so far, which it reads from its cache.
constexpr std::string_view kSums = R"(
  symbol b from 1
  symbol n from 1
  symbol w from 1
  symbol c from 1
  %tokens = input() label="tokens" type=int64[b, n]
  %positions = input() label="positions" type=int64[b, n]
  %slots = input() label="slots" type=int64[n]
  %mask = input() label="mask" type=int64[b, w]
  %cache = input() label="cache" type=int64[b, 1, c, 1]
  %column = reshape(%slots) shape=[1, 1, n, 1]
  %places = broadcast(%column) shape=[b, 1, n, 1]
  %new = reshape(%tokens) shape=[b, 1, n, 1]
  %updated = scatter(%cache, %places, %new) axis=2 combine=replace
  %window = slice(%updated) axis=2 start=0 length=w step=1
  %seen = reshape(%window) shape=[b, w]
  %masked = mul(%seen, %mask)
  %sum = reduce(%masked) kind=sum axes=[1]
  %all = iota() length=100
  %difference = sub(%all, %sum)
  %distance = abs(%difference)
  %near = neg(%distance)
  %logits = convert(%near) dtype=float32
  return %logits, %updated)";

std::unique_ptr<Session> sums(std::string_view device, std::string_view config = "{}") {
  Program program;
  program.methods.push_back({.name = "step", .variants = {{parse_graph(kSums), {4}}}});
  program.methods.push_back(text_method(
      "settings",
      cat(R"({"max_length": 9, "positions": null, "pads_cache": true, "config": )", config, '}')));
  return open_session(std::move(program), device, 1);
}

Generator generator_of(std::unique_ptr<Session> session) {
  return Generator(std::make_shared<const LanguageModel>(std::move(session)));
}

Tensor ids(const Dims& shape, const std::vector<int64_t>& values) {
  return make_tensor(shape, values);
}

TEST(Generator, EachTokenSeesTheEarlierOnesOnEveryHostBackend) {
  for (const char* device : {"cpu", "reference"}) {
    const Generator generator = generator_of(sums(device, R"({"eos_token_id": 12})"));
    GenerationOptions options = generator.defaults();
    options.max_new_tokens = 4;
    options.pad_token_id = 0;
    const Generation result =
        generator.generate(ids({2, 2}, {1, 2, 7, 5}), options, ids({2, 2}, {1, 1, 0, 1}));
    EXPECT_THAT(to_vector<int64_t>(result.sequences),
                ElementsAre(1, 2, 3, 6, 12, 0, 7, 5, 5, 10, 20, 40));
  }
}

TEST(Generator, AStreamerMayEndItEarly) {
  const Generator generator = generator_of(sums("cpu"));
  int calls = 0;
  const Generation result = generator.generate(ids({1, 1}, {1}), generator.defaults(), std::nullopt,
                                               [&](const Tensor&) { return ++calls < 3; });
  EXPECT_THAT(to_vector<int64_t>(result.sequences), ElementsAre(1, 1, 2));
}

TEST(Generator, RefusesSettingsThatItLacksOrCannotRead) {
  const Generator beams = generator_of(sums("cpu", R"({"num_beams": 2})"));
  EXPECT_THAT([&] { beams.generate(ids({1, 1}, {1}), beams.defaults()); },
              ThrowsMessage<UnsupportedError>(HasSubstr("num_beams")));
  EXPECT_THROW(generator_of(sums("cpu", R"({"top_k": "all"})")), FormatError);
  EXPECT_THROW(generator_of(sums("cpu", "[")), FormatError);
}

TEST(BestToken, IsTheFirstOfTheHighestOrOfTheNaNsWhereverItLies) {
  using Limits = std::numeric_limits<float>;
  for (int64_t place = 0; place < 200; ++place) {
    std::vector<float> scores(200, -Limits::infinity());
    EXPECT_EQ(best_token(scores), 0);
    scores[place] = scores.back() = -1;
    EXPECT_EQ(best_token(scores), place);
    scores.front() = 5;
    scores[place] = scores.back() = Limits::quiet_NaN();
    EXPECT_EQ(best_token(scores), place);
  }
}

TEST(RunInPlace, WritesOnlyWhatChanges) {
  const std::unique_ptr<Session> session = sums("cpu");
  const Tensor cache = ids({1, 1, 1000, 1}, std::vector<int64_t>(1000, 1));
  const std::vector<Tensor> arguments = {ids({1, 1}, {7}), ids({1, 1}, {1}), ids({1}, {1}),
                                         ids({1, 2}, {1, 1}), cache};
  const auto copies_cache = [&](const PlanReport& report) {
    return std::ranges::any_of(report.steps,
                               [&](const StepReport& step) { return step.bytes >= cache.bytes(); });
  };
  EXPECT_FALSE(copies_cache(session->profile(arguments)));
  EXPECT_EQ(cache.data<int64_t>()[1], 1);
  PlanReport report;
  session->run_in_place(arguments, 0, &report);
  EXPECT_FALSE(copies_cache(report));
  EXPECT_THAT(std::span(cache.data<int64_t>(), 3), ElementsAre(1, 7, 1));
}

TEST(RunInPlace, ReachesAcrossControl) {
  Program program;
  program.methods.push_back({.variants = {{parse_graph(R"(
    %x = input() label="x" type=int64[1000]
    %new = input() label="new" type=int64[1]
    %fine = input() label="fine" type=bool[]
    %updated = update_slice(%x, %new) axis=0 start=1 step=1
    %checked = assert(%fine) message="It is not fine"
    %start = slice(%updated) axis=0 start=0 length=3 step=1
    %result = neg(%start)
    return %result, %updated)"),
                                           {0}}}});
  const Tensor x = ids({1000}, std::vector<int64_t>(1000, 1));
  PlanReport report;
  const std::vector<Tensor> results =
      open_session(std::move(program), "cpu", 1)
          ->run_in_place({{x, ids({1}, {9}), make_tensor<bool>({}, {true})}}, 0, &report);
  EXPECT_THAT(to_vector<int64_t>(results.at(0)), ElementsAre(-1, -9, -1));
  EXPECT_EQ(x.data<int64_t>()[1], 9);
  for (const StepReport& step : report.steps) EXPECT_LT(step.bytes, x.bytes()) << step.operators;
}

TEST(RunInPlace, KeepsTheOldValueForALaterReader) {
  Program program;
  program.methods.push_back({.variants = {{parse_graph(R"(
    %x = input() label="x" type=int64[3]
    %new = input() label="new" type=int64[1]
    %updated = update_slice(%x, %new) axis=0 start=1 step=1
    %change = sub(%updated, %x)
    return %change, %updated)"),
                                           {0}}}});
  const Tensor x = ids({3}, {1, 2, 3});
  const std::vector<Tensor> results =
      open_session(std::move(program), "cpu", 1)->run_in_place({{x, ids({1}, {9})}}, 0);
  EXPECT_THAT(to_vector<int64_t>(results.at(0)), ElementsAre(0, 7, 0));
  EXPECT_THAT(to_vector<int64_t>(x), ElementsAre(1, 9, 3));
}

}  // namespace
}  // namespace fusee::detail::generation
