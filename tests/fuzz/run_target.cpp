// A file that opens is compiled and called. It may fail with an error, and do nothing worse.
#include <cstdio>
#include <cstdlib>

#include "api/handles.h"
#include "api/session.h"
#include "backends/cpu/backend.h"
#include "format/checksum.h"
#include "format/file.h"
#include "fusee/generator.h"
#include "fuzz/bounds.h"
#include "fuzz/dice.h"
#include "fuzz/file_parts.h"
#include "fuzz/work.h"
#include "generate/language_model.h"
#include "ir/symbol_sources.h"
#include "precision/precision.h"
#include "runtime/interruption.h"

namespace fusee::detail::fuzz {
namespace {

// With FUSEE_FUZZ_TRACE set, a run on one file says what it does.
void trace(std::string_view text) {
  static const bool wanted = std::getenv("FUSEE_FUZZ_TRACE") != nullptr;
  if (wanted) std::fprintf(stderr, "%.*s\n", static_cast<int>(text.size()), text.data());
}

void attempt(const std::function<void()>& action) {
  // This ends an endless loop after a tenth of a second.
  const Interruptible scope([] { throw Error("Interrupted."); });
  try {
    action();
  } catch (const Error& error) {
    trace(error.what());
  } catch (const std::bad_alloc&) {
    trace("Out of memory.");
  }
}

// The sizes that `explain` plans for, or others that a call could have.
std::vector<int64_t> bindings(const Graph& graph, Dice* dice) {
  std::vector<int64_t> values;
  for (const Symbol& symbol : graph.symbols()) {
    int64_t value = 64;
    if (dice != nullptr && !symbol.from_data) {
      value = dice->one_in(symbol.scalar_input >= 0 ? 4 : 40) ? dice->edge() : dice->size();
    }
    values.push_back(std::clamp(value, symbol.range.min, symbol.range.max));
  }
  return values;
}

bool any_is_laborious(const Program& program) {
  for (const Method& method : program.methods) {
    for (const Variant& variant : method.variants) {
      if (is_laborious(variant.graph, bindings(variant.graph, nullptr))) return true;
    }
  }
  return false;
}

std::vector<Tensor> arguments_for(const Graph& graph, size_t count, Bindings symbols, Dice& dice) {
  std::vector<Tensor> arguments;
  for (ValueId input : std::span(graph.inputs()).first(count)) {
    const Type& type = graph[input].type;
    arguments.push_back(dice.tensor(type.dtype, evaluate(type.shape, symbols)));
  }
  for (size_t index = 0; index < symbols.size(); ++index) {
    const size_t input = graph.symbols()[index].scalar_input;
    if (input >= count || arguments[input].dtype() != i64 || arguments[input].rank() > 0) continue;
    *arguments[input].data<int64_t>() = symbols[index];
  }
  return arguments;
}

void call(Session& session, Dice& dice) {
  const Program& program = session.program();
  const int method = static_cast<int>(dice.below(program.methods.size()));
  const std::vector<Variant>& variants = program.methods[method].variants;
  const Graph& graph = dice.pick(variants).graph;
  const std::vector<int64_t> symbols = bindings(graph, &dice);
  trace(cat("symbols: ", join(symbols)));
  if (is_laborious(graph, symbols)) return;
  const std::vector<Tensor> arguments =
      arguments_for(graph, graph.inputs().size() - program.state.size(), symbols, dice);
  const std::vector<Tensor> results = program.state.empty() && dice.one_in(4)
                                          ? session.run_in_place(arguments, method)
                                          : session.run(arguments, method, dice.bits());
  // The caller will read all of each.
  for (const Tensor& result : results) result.clone();
}

void generate(std::unique_ptr<Session> session, Dice& dice) {
  const Generator generator(std::make_shared<const generation::LanguageModel>(std::move(session)));
  generator.tokenizer();
  GenerationOptions options = generator.defaults();
  options.seed = dice.bits();
  if (dice.one_in(2)) options.max_new_tokens = 3;
  int tokens = 0;
  const Tensor prompt =
      dice.tensor(dice.one_in(4) ? f32 : i64, {1 + dice.below(2), 1 + dice.below(4)});
  generator.generate(prompt, options, std::nullopt, [&](const Tensor&) { return ++tokens < 5; });
}

std::unique_ptr<Session> compile(Program program, Dice& dice) {
  using enum Precision;
  // The sanitizer does not see masked loads and stores, but does see the baseline's loops for them.
  const std::unique_ptr<Backend> backend =
      dice.one_in(10) ? make_backend("reference")
                      : cpu::make_backend(dice.one_in(3) ? cpu::Isa::baseline : cpu::best_isa());
  const int threads = dice.one_in(10) ? 3 : 1;
  const Precision precision = dice.one_in(8) ? dice.pick(std::array{bfloat16, int8, int4}) : exact;
  trace(cat(backend->description(), ", threads ", threads, ", precision ",
            static_cast<int>(precision)));
  return std::make_unique<Session>(with_precision(std::move(program), precision, threads), *backend,
                                   threads);
}

void load_and_run(std::span<const std::byte> file) {
  Dice dice(format::hash(file));
  Program program = format::from_bytes(file);
  if (any_is_laborious(program)) return trace("It would take long.");
  std::unique_ptr<Session> session = compile(std::move(program), dice);
  for (int round = 0; round < 2; ++round) attempt([&] { call(*session, dice); });
  if (dice.one_in(4)) attempt([&] { trace(Handles::model(session->fork()).explain()); });
  if (session->program().methods.size() > 1) generate(std::move(session), dice);
}

}  // namespace

extern const int raw_mutations_in_100 = 1;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Deadline deadline;
  const std::string file = sealed(std::string(as_text(data, size)));
  attempt([&] { load_and_run(std::as_bytes(std::span(file))); });
  return 0;
}

}  // namespace fusee::detail::fuzz
