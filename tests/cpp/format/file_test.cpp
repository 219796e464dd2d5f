#include "format/file.h"

#include <gmock/gmock.h>

#include <fstream>
#include <numeric>
#include <set>

#include "format/checksum.h"
#include "format/program_json.h"
#include "fusee/error.h"
#include "ir/attribute_names.h"
#include "ir/text_form.h"

namespace fusee::detail::format {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

Program two_methods_with_one_weight() {
  const Tensor weight = Tensor::empty(i32, {20000});
  std::iota(weight.data<int32_t>(), weight.data<int32_t>() + weight.numel(), 0);
  Program program;
  for (const char* name : {"encode", "decode"}) {
    Graph graph = parse_graph("%0 = constant() value=int32[20000]@0 return %0", {&weight, 1});
    program.methods.push_back({.name = name,
                               .signature = {.results = {.kind = TreeSpec::Kind::tensor}},
                               .variants = {{std::move(graph)}}});
  }
  return program;
}

const Tensor& weight_of(const Program& program, int method) {
  return program.methods[method].variants[0].graph[0].as<op::Constant>()->value;
}

TEST(File, MethodsShareAWeightThatOutlivesTheBuffer) {
  std::vector<std::byte> bytes = to_bytes(two_methods_with_one_weight());
  EXPECT_LT(bytes.size(), 82000);
  const Program program = from_bytes(bytes);
  EXPECT_EQ(to_bytes(program), bytes);
  std::ranges::fill(bytes, std::byte{0});
  EXPECT_EQ(program.methods[1].name, "decode");
  EXPECT_EQ(weight_of(program, 0).data(), weight_of(program, 1).data());
  EXPECT_EQ(weight_of(program, 1).data<int32_t>()[19999], 19999);
}

TEST(File, WeightsStayInAnOwnedBufferIfTheyAreAligned) {
  const auto bytes =
      std::make_shared<std::vector<std::byte>>(to_bytes(two_methods_with_one_weight()));
  EXPECT_EQ(weight_of(from_bytes(*bytes, bytes), 0).owner(), bytes);
  bytes->insert(bytes->begin(), std::byte{0});
  const Program shifted = from_bytes(std::span(*bytes).subspan(1), bytes);
  EXPECT_NE(weight_of(shifted, 0).owner(), bytes);
  EXPECT_EQ(weight_of(shifted, 0).data<int32_t>()[7], 7);
}

TEST(File, WhatWouldNotOpenIsNotSaved) {
  Program program = two_methods_with_one_weight();
  TreeSpec* tree = &(program.methods[0].signature.results = {});
  for (int depth = 0; depth <= deepest_tree; ++depth) tree = &tree->children.emplace_back();
  EXPECT_THAT([&] { to_bytes(program); }, ThrowsMessage<UnsupportedError>(HasSubstr("64 deep")));
  program = two_methods_with_one_weight();
  program.methods[0].name = "\xff";
  EXPECT_THAT([&] { to_bytes(program); }, ThrowsMessage<UnsupportedError>(HasSubstr("UTF-8")));
}

TEST(Checksum, DoesNotDependOnTheThreads) {
  std::vector<std::byte> bytes(17 * checksum_block + 5);
  for (size_t i = 0; i < bytes.size(); i += 4093) bytes[i] = static_cast<std::byte>(i);
  EXPECT_EQ(checksum(bytes, nullptr, 1), checksum(bytes, nullptr, 3));
  EXPECT_EQ(hash({}), 0xEF46DB3751D8E999);
}

// A line for each operator with its attributes in order, and one for each enumerated value.
template <size_t... Index>
std::set<std::string> vocabulary(std::index_sequence<Index...> /*indices*/) {
  std::set<std::string> lines;
  const auto add = [&](auto which) {
    std::string line(which.name);
    which.fields([&]<class T>(std::string_view name, const T& value) {
      if (!Optional<T>) line += cat(' ', name);
      if constexpr (Spelled<T>) {
        for (auto word : spellings(value)) lines.insert(cat(which.name, ' ', name, '=', word));
      }
    });
    lines.insert(line);
  };
  (add(std::variant_alternative_t<Index, AnyOp>()), ...);
  lines.erase(std::string(op::Elementwise::name));
#define FUSEE_ROW(name, operands, takes) lines.insert(#name);
  FUSEE_FUNCTIONS(FUSEE_ROW)
#undef FUSEE_ROW
  return lines;
}

TEST(File, OperatorsAreOnlyEverAdded) {
  std::set<std::string> known = vocabulary(std::make_index_sequence<std::variant_size_v<AnyOp>>());
  std::ifstream list(FUSEE_TEST_DATA "/format-1/operators.txt");
  for (std::string line; std::getline(list, line);) {
    EXPECT_EQ(known.erase(line), 1) << "Saved files may hold this: " << line;
  }
  EXPECT_THAT(join(known, "\n"), IsEmpty()) << "Add these to tests/data/format-1/operators.txt.";
}

}  // namespace
}  // namespace fusee::detail::format
