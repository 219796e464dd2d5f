// A file that opens is compiled and called. It may fail with an error, and do nothing worse.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "api/handles.h"
#include "api/session.h"
#include "backends/cpu/backend.h"
#include "backends/cpu/machine/machine.h"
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

// libFuzzer keeps an input that sets one of these for the first time.
[[gnu::used, gnu::section("__libfuzzer_extra_counters")]] uint8_t kernel_counters[1 << 14];

// Coverage is blind to the sizes that a kernel gets, and that is where its faults lie.
void note_kernel(const StepReport& step) {
  trace(cat("ran: ", step.kernel));
  const std::string first = step.operators.substr(0, step.operators.find('+'));
  if (first == "convert" || function_named(first)) return;
  const auto note = [&](const std::string& feature) {
    const size_t hash = std::hash<std::string>()(cat(first, step.kernel, feature));
    kernel_counters[hash % std::size(kernel_counters)] = 1;
  };
  if (step.flops == 0) return note("");
  const int64_t columns =
      std::strtoll(step.result.c_str() + step.result.find_last_of("[ ") + 1, nullptr, 10);
  note(cat("work ", std::ilogb(step.flops)));
  note(cat("columns ", columns % 16, ' ', std::min<int64_t>(columns / 16, 4)));
}

// The bytes of every result of a trial, and whether a second trial has to give the same.
struct Outcome {
  std::vector<uint64_t> hashes;
  bool repeats = true;
};

void attempt(Outcome& outcome, const std::function<void()>& action) {
  // This ends an endless loop after a tenth of a second of CPU.
  static std::clock_t due;
  due = std::clock() + CLOCKS_PER_SEC / 10;
  const Interruptible scope([] {
    if (std::clock() > due) throw Error("Interrupted.");
  });
  try {
    return action();
  } catch (const Error& error) {
    trace(error.what());
    if (std::string_view(error.what()).starts_with("These sizes do not fit the model as Fusee")) {
      report_finding(error.what());
    }
  } catch (const std::bad_alloc&) {
    trace("Out of memory.");
  }
  outcome.repeats = false;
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

void call(Session& session, Dice& dice, Outcome& outcome) {
  const Program& program = session.program();
  const int method = static_cast<int>(dice.below(program.methods.size()));
  const std::vector<Variant>& variants = program.methods[method].variants;
  const Graph& graph = dice.pick(variants).graph;
  const std::vector<int64_t> symbols = bindings(graph, &dice);
  trace(cat("symbols: ", join(symbols)));
  if (is_laborious(graph, symbols)) return;
  const std::vector<Tensor> arguments =
      arguments_for(graph, graph.inputs().size() - program.state.size(), symbols, dice);
  const bool in_place =
      program.state.empty() && !session.draws_random_numbers(method) && !dice.one_in(4);
  PlanReport report;
  const std::vector<Tensor> results = in_place ? session.run_in_place(arguments, method, &report)
                                               : session.run(arguments, method, dice.bits());
  for (const StepReport& step : report.steps) note_kernel(step);
  for (const Tensor& result : results) {
    const Tensor dense = result.clone();
    outcome.hashes.push_back(format::hash({dense.data<std::byte>(), size_t(dense.bytes())}));
  }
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
  static const std::vector<cpu::Isa> isas = cpu::usable_isas();
  const std::unique_ptr<Backend> backend =
      dice.one_in(10) ? make_backend("reference") : cpu::make_backend(dice.pick(isas));
  for (const char* unit : {"FUSEE_AMX", "FUSEE_VNNI"}) setenv(unit, dice.one_in(3) ? "0" : "1", 1);
  const int threads = dice.one_in(12) ? 3 : 1;
  const Precision precision = dice.one_in(8) ? dice.pick(std::array{bfloat16, int8, int4}) : exact;
  trace(cat(backend->description(), ", threads ", threads, ", precision ",
            static_cast<int>(precision)));
  return std::make_unique<Session>(with_precision(std::move(program), precision, threads), *backend,
                                   threads);
}

// Every allocation starts as `filler`, so that a result which reads unwritten memory shows it.
Outcome trial(const Program& program, Dice dice, uint8_t filler) {
  const FilledAllocations filled(filler);
  Outcome outcome;
  std::unique_ptr<Session> session;
  attempt(outcome, [&] { session = compile(program, dice); });
  if (!session) return outcome;
  const int rounds = program.methods[0].variants[0].graph.symbols().empty() ? 2 : 4;
  for (int round = 0; round < rounds; ++round)
    attempt(outcome, [&] { call(*session, dice, outcome); });
  Outcome ignored;
  if (dice.one_in(8)) attempt(ignored, [&] { trace(Handles::model(session->fork()).explain()); });
  if (program.methods.size() > 1) attempt(ignored, [&] { generate(std::move(session), dice); });
  return outcome;
}

void load_and_run(std::span<const std::byte> file) {
  const Program program = format::from_bytes(file);
  if (any_is_laborious(program)) return trace("It would take long.");
  Dice dice(format::hash(file));
  const bool twice = dice.one_in(3);
  const Outcome first = trial(program, dice, 0xff);
  if (!twice || !first.repeats) return;
  const Outcome second = trial(program, dice, 0x00);
  if (second.repeats && second.hashes != first.hashes) {
    report_finding("a result depends on memory that nothing wrote");
  }
}

}  // namespace

extern const int raw_mutations_in_100 = 1;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Deadline deadline;
  const std::string file = sealed(std::string(as_text(data, size)));
  Outcome ignored;
  attempt(ignored, [&] { load_and_run(std::as_bytes(std::span(file))); });
  return 0;
}

}  // namespace fusee::detail::fuzz
