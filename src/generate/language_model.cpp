#include "generate/language_model.h"

#include <bit>
#include <cstring>
#include <utility>

#include "core/checked.h"
#include "core/memory.h"
#include "core/strides.h"
#include "eval/conversion.h"
#include "fusee/error.h"

namespace fusee::detail::generation {
namespace {

int find_method(const Program& program, std::string_view name) {
  const auto found = std::ranges::find(program.methods, name, &Method::name);
  return found == program.methods.end() ? -1 : static_cast<int>(found - program.methods.begin());
}

const Graph& graph_of(const Program& program, int method) {
  return program.methods[method].variants.front().graph;
}

const Type& input_type(const Graph& graph, size_t input) {
  return graph[graph.inputs()[input]].type;
}

size_t result_count(const Method& method) {
  const auto& [graph, writes] = method.variants.front();
  return graph.outputs().size() - writes.size();
}

void require(bool holds, std::string_view what) {
  if (!holds) throw FormatError(cat("The generator is malformed: ", what, '.'));
}

std::string text_of(const Program& program, std::string_view name) {
  const int method = find_method(program, name);
  if (method < 0) return {};
  const Graph& graph = graph_of(program, method);
  const auto* held =
      graph.outputs().empty() ? nullptr : graph[graph.outputs()[0]].as<op::Constant>();
  require(held != nullptr && held->value.dtype() == u8, cat("its ", name, " are not text"));
  const Tensor bytes = held->value.dense();
  return {bytes.data<char>(), static_cast<size_t>(bytes.numel())};
}

}  // namespace

LanguageModel::LanguageModel(std::unique_ptr<Session> session, Observer observer)
    : session_(std::move(session)), observer_(std::move(observer)) {
  if (!session_->device().is_cpu()) {
    throw UnsupportedError("A generator cannot run on a GPU yet. Use the device \"cpu\".");
  }
  const Program& program = session_->program();
  step_ = find_method(program, "step");
  encode_ = find_method(program, "encode");
  if (step_ < 0 || find_method(program, "settings") < 0) {
    throw FormatError("The file holds a plain model, not a generator. Open it with load.");
  }
  settings_ = parse_settings(text_of(program, "settings"));
  const Graph& step = graph_of(program, step_);
  const size_t encoded = has_encoder() ? result_count(program.methods[encode_]) : 0;
  require(program.state.empty(), "it has state");
  require(step.inputs().size() >= leading_arguments + encoded, "its step takes too little");
  require(result_count(program.methods[step_]) == 1, "its step gives more than logits");
  if (has_encoder()) {
    require(!graph_of(program, encode_).inputs().empty(), "its encoder takes nothing");
    for (const Variant& variant : program.methods[encode_].variants) {
      require(variant.writes.empty(), "its encoder writes to its input");
    }
  }
  require(has_encoder() || !settings_.speech, "it has no encoder for speech");
  for (size_t input = leading_arguments; input < step.inputs().size() - encoded; ++input) {
    const Type& type = cache_types_.emplace_back(input_type(step, input));
    require(type.rank() == 4 && type.shape[1].is_constant() && type.shape[3].is_constant(),
            "its cache is not [batch, heads, length, depth]");
  }
}

std::string LanguageModel::tokenizer() const { return text_of(session_->program(), "tokenizer"); }

bool LanguageModel::takes_tokens() const {
  return !has_encoder() || input_type(graph_of(session_->program(), encode_), 0).dtype == i64;
}

std::vector<Tensor> LanguageModel::encode(const Tensor& input, const Tensor& mask) const {
  if (!has_encoder()) return {};
  const DType dtype = input_type(graph_of(session_->program(), encode_), 0).dtype;
  std::vector<Tensor> arguments = {eval::converted(input, dtype)};
  if (takes_tokens()) arguments.push_back(mask);
  if (observer_) observer_(encode_, arguments);
  return session_->run_in_place(arguments, encode_);
}

Tensor LanguageModel::step(std::span<const Tensor> arguments, PlanReport* profile) const {
  if (observer_) observer_(step_, arguments);
  Tensor logits = session_->run_in_place(arguments, step_, profile).front();
  require(logits.dtype() == f32 && logits.rank() == 2 && logits.numel() > 0 &&
              logits.shape()[0] == arguments[0].shape()[0],
          "its step gives no logits");
  return logits;
}

Cache LanguageModel::lease_cache(int64_t batch, int64_t length) const {
  {
    const std::scoped_lock lock(mutex_);
    Cache idle = std::exchange(idle_, {});
    if (idle.batch == batch && idle.capacity >= length) return idle;
  }
  // Plans depend on the capacity, so few capacities mean that plans are used again. Doubling also
  // bounds what a growing cache copies.
  constexpr int64_t least_capacity = 256;
  const auto rounded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)));
  Cache cache{batch, std::min(settings_.max_length, std::max(least_capacity, rounded))};
  const auto shape_of = [&](const Type& type) {
    return Dims{batch, *type.shape[1].constant(), cache.capacity, *type.shape[3].constant()};
  };
  std::vector<int64_t> offsets = {0};
  for (const Type& type : cache_types_) {
    const int64_t bytes = checked_mul(shape_of(type).product(), element_size(type.dtype));
    offsets.push_back(checked_add(offsets.back(), round_up(bytes, cache_line)));
  }
  const std::shared_ptr<void> memory = allocate_resident(offsets.back());
  // A file's step may read positions that it has not filled, and must not find the process's data.
  std::memset(memory.get(), 0, offsets.back());
  for (const Type& type : cache_types_) {
    std::byte* data = static_cast<std::byte*>(memory.get()) + offsets[cache.tensors.size()];
    cache.tensors.emplace_back(type.dtype, shape_of(type), dense_strides(shape_of(type)), data,
                               memory);
  }
  return cache;
}

void LanguageModel::give_back(Cache cache) const {
  const std::scoped_lock lock(mutex_);
  std::swap(idle_, cache);
}

Method text_method(std::string name, std::string_view text) {
  const Tensor bytes = Tensor::empty(u8, {std::ssize(text)});
  std::ranges::copy(text, bytes.data<char>());
  Graph graph;
  graph.add_output(graph.add(op::Constant{bytes}));
  Method method{.name = std::move(name), .signature = {.results = {TreeSpec::Kind::tensor}}};
  method.variants.push_back({std::move(graph)});
  return method;
}

}  // namespace fusee::detail::generation
