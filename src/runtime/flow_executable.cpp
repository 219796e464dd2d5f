#include "runtime/flow_executable.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/checked.h"
#include "core/element.h"
#include "core/strides.h"
#include "eval/random.h"
#include "fusee/error.h"
#include "ir/symbol_sources.h"
#include "runtime/interruption.h"
#include "runtime/segments.h"

namespace fusee::detail {
namespace {

using Instruction = Segments::Instruction;

// A segment whose constants cannot be computed, such as an index into a table that lacks it.
class Failing final : public Executable {
 public:
  explicit Failing(std::string message) : message_(std::move(message)) {}

  void run(std::span<const Tensor> /*inputs*/, Bindings /*symbols*/,
           std::vector<Tensor>& /*outputs*/, PlanReport* /*profile*/) const override {
    throw InputError(message_);
  }

  PlanReport describe(Bindings /*symbols*/) const override {
    return {.steps = {{.operators = "(steps that always fail)"}}};
  }

 private:
  std::string message_;
};

std::unique_ptr<Executable> compile_segment(const Backend& backend, const Instruction& segment,
                                            int threads, SharedConstants& shared) {
  if (segment.graph.outputs().empty()) return nullptr;
  try {
    return backend.compile(segment.graph, threads, shared);
  } catch (const InputError& error) {
    // In a block, it is an error only for the calls that get there.
    if (segment.depth == 0) throw;
    return std::make_unique<Failing>(error.what());
  }
}

struct Flow {
  Flow(const Backend& backend, const Graph& source, int threads, SharedConstants& shared)
      : device(backend.device()), graph(source), binding(binding_axes(graph)), segments(graph) {
    for (const Instruction& instruction : segments.instructions) {
      executables.push_back(compile_segment(backend, instruction, threads, shared));
    }
  }

  Device device;
  Graph graph;
  std::vector<Axes> binding;
  Segments segments;
  std::vector<std::unique_ptr<Executable>> executables;  // For each instruction.
};

// On a GPU, this waits for the segment that makes the value.
template <class T>
T only_element(const Tensor& tensor) {
  return tensor.device().is_cpu() ? *tensor.data<T>() : *tensor.to({}).data<T>();
}

void select_symbols(const Instruction& segment, Bindings all, std::vector<int64_t>& own) {
  own.clear();
  for (int symbol : segment.symbols) own.push_back(all[symbol]);
}

// Adds a round of a segment to the earlier ones, step by step if it took the same steps.
void add_round(PlanReport& total, const PlanReport& round) {
  total.weight_bytes = round.weight_bytes;
  total.arena_bytes = std::max(total.arena_bytes, round.arena_bytes);
  const auto key = [](const StepReport& step) { return std::tie(step.operators, step.kernel); };
  auto from = total.steps.begin();
  for (const StepReport& step : round.steps) {
    from = std::ranges::find(from, total.steps.end(), key(step), key);
    if (from == total.steps.end()) {
      total.steps.push_back(step);
      from = total.steps.end();
      continue;
    }
    from->seconds += step.seconds;
    from->flops += step.flops;
    from->bytes += step.bytes;
    ++from;
  }
}

void append_report(PlanReport& whole, const PlanReport& part) {
  whole.steps.insert(whole.steps.end(), part.steps.begin(), part.steps.end());
  whole.weight_bytes += part.weight_bytes;
  whole.arena_bytes += part.arena_bytes;
}

// One call on its way through the instructions.
class Run {
 public:
  Run(const Flow& flow, std::span<const Tensor> inputs, Bindings symbols,
      std::span<const int> writes, UndoLog* undo, bool profiled)
      : flow_(flow),
        inputs_(inputs),
        writes_(writes),
        undo_(undo),
        graph_(flow.graph),
        instructions_(flow.segments.instructions),
        symbols_(symbols.begin(), symbols.end()),
        slots_(flow.segments.slot_count),
        reports_(profiled ? instructions_.size() : 0) {
    const size_t count = graph_.inputs().size();
    std::ranges::copy(inputs.first(count), slots_.begin());
    for (const int input : writes) {
      // An owner of its own counts the slots that hold it.
      const Tensor& given = inputs[input];
      slots_[input] = {
          given.dtype(), given.shape(), given.strides(), given.data(), std::make_shared<char>(),
          given.device()};
    }
    if (inputs.size() > count) seed_ = *inputs[count].data<uint64_t>();
    for (const auto& [slot, tensor] : flow.segments.constants) slots_[slot] = tensor;
  }

  void run(std::vector<Tensor>& outputs) {
    for (int at = 0; at < std::ssize(instructions_); ++at) {
      Interruptible::poll();
      if (instructions_[at].control < 0) {
        run_segment(at);
      } else {
        at = perform(at);
      }
    }
    const size_t first = outputs.size();
    for (int slot : flow_.segments.outputs) outputs.push_back(slots_[slot]);
    slots_.clear();
    const size_t first_write = outputs.size() - writes_.size();
    for (size_t i = first; i < outputs.size(); ++i) {
      const auto is_output = [&](int input) { return inputs_[input].data() == outputs[i].data(); };
      if (i >= first_write && is_output(writes_[i - first_write])) {
        outputs[i] = inputs_[writes_[i - first_write]];
      } else if (outputs[i].device() != flow_.device) {
        outputs[i] = outputs[i].to(flow_.device);
      } else if (outputs[i].owner().use_count() != 1 || std::ranges::any_of(writes_, is_output)) {
        outputs[i] = outputs[i].clone();
      }
    }
  }

  const std::vector<PlanReport>& reports() const { return reports_; }

 private:
  void run_segment(int at) {
    const Instruction& segment = instructions_[at];
    for (const Check& check : segment.checks) {
      if (check.condition.evaluate(symbols_) == 0) refuse(check);
    }
    if (!flow_.executables[at]) return;
    const std::span<const int> writes = claim_updated(segment);
    numbers_.clear();
    for (const Size& size : segment.sizes) numbers_.push_back(size.evaluate(symbols_));
    for (int64_t& number : numbers_) given_.emplace_back(i64, Dims(), Dims(), &number);
    for (int slot : segment.reads) {
      Tensor& tensor = slots_[slot];
      // Or else every round of a loop would upload it. Control may yet read a scalar.
      if (tensor.device() != flow_.device && tensor.rank() > 0 && segment.depth > 0) {
        tensor = tensor.to(flow_.device);
      }
      given_.push_back(tensor);
    }
    select_symbols(segment, symbols_, own_symbols_);
    PlanReport report;
    flow_.executables[at]->run_in_place(given_, own_symbols_, writes, undo_, made_,
                                        reports_.empty() ? nullptr : &report);
    for (const int input : writes) {
      if (input >= 0) slot_of(segment, input) = {};
    }
    if (!reports_.empty()) add_round(reports_[at], report);
    for (int slot : segment.releases) slots_[slot] = {};
    for (size_t i = 0; i < made_.size(); ++i) slots_[segment.writes[i]] = std::move(made_[i]);
    given_.clear();
    made_.clear();
  }

  Tensor& slot_of(const Instruction& segment, int input) {
    return slots_[segment.reads[input - segment.sizes.size()]];
  }

  // A segment may write into a tensor that nothing else holds. Where it cannot, it would copy it.
  std::span<const int> claim_updated(const Instruction& segment) {
    if (!flow_.device.is_cpu()) return {};
    for (const int input : segment.updates) {
      if (input < 0) continue;
      Tensor& tensor = slot_of(segment, input);
      if (tensor.owner().use_count() != 1) tensor = tensor.clone();
    }
    return segment.updates;
  }

  // Gives the instruction after which the run goes on.
  int perform(int at) {
    const Instruction& instruction = instructions_[at];
    const Node& node = graph_[instruction.control];
    const auto holds = [&] { return only_element<uint8_t>(slots_[instruction.reads[0]]) != 0; };
    if (node.is<op::Seed>()) {
      const auto bits = static_cast<int64_t>(eval::random_bits(seed_, seeds_drawn_++));
      slots_[instruction.writes[0]] = scalar_tensor(i64, bits);
    } else if (const auto* assertion = node.as<op::Assert>()) {
      if (!holds()) throw InputError(cat(printable(assertion->message), located(node.origin), '.'));
    } else if (const auto* bound = node.as<op::Bind>()) {
      bind(bound->symbol, only_element<int64_t>(slots_[instruction.reads[0]]), node);
    } else if (node.is<op::If>()) {
      if (!holds()) return instruction.partner;
    } else if (node.is<op::Else>()) {
      receive(instructions_[instruction.partner], gather(instruction));
      return instruction.partner;
    } else if (node.is<op::Loop>()) {
      collected_.emplace_back();
      receive(instruction, gather(instruction));
    } else if (node.is<op::While>()) {
      if (holds()) return at;
      finish_loop(instructions_[instruction.partner]);
      return instruction.partner;
    } else if (instruction.partner < 0) {
      receive(instruction, gather(instruction));
    } else {
      const Instruction& loop = instructions_[instruction.partner];
      std::vector<Tensor> next = gather(instruction);
      collected_.back().insert(collected_.back().end(), next.begin() + std::ssize(loop.writes),
                               next.end());
      receive(loop, std::move(next));
      return instruction.partner;
    }
    return at;
  }

  std::vector<Tensor> gather(const Instruction& instruction) {
    std::vector<Tensor> tensors;
    tensors.reserve(instruction.reads.size());
    for (int slot : instruction.reads) tensors.push_back(slots_[slot]);
    for (int slot : instruction.moves) slots_[slot] = {};
    return tensors;
  }

  void bind(const Size& symbol, int64_t value, const Node& node) {
    const int index = symbol.linear()->symbol;
    const Range& range = graph_.symbols()[index].range;
    if (value < range.min || value > range.max) {
      const bool low = value < range.min;
      throw InputError(cat("The model computed ", value, " where it needs at ",
                           low ? "least " : "most ", low ? range.min : range.max,
                           located(node.origin), '.'));
    }
    symbols_[index] = value;
  }

  void receive(const Instruction& giver, std::vector<Tensor> tensors) {
    for (size_t i = 0; i < giver.writes.size(); ++i) {
      const ValueId value = giver.control + 1 + static_cast<int>(i);
      const Node& node = graph_[value];
      const Dims& shape = tensors[i].shape();
      for (int axis : flow_.binding[value]) bind(node.type.shape[axis], shape[axis], node);
      if (const Dims expected = evaluate(node.type.shape, symbols_); shape != expected) {
        throw InputError(cat("A branch or a loop gave the shape ", shape, " where the model needs ",
                             expected, located(node.origin), '.'));
      }
      slots_[giver.writes[i]] = std::move(tensors[i]);
    }
  }

  void finish_loop(const Instruction& end) {
    std::vector<Tensor> joined;
    for (size_t i = 0; i < end.writes.size(); ++i) {
      joined.push_back(join_rounds(i, end.writes.size(), end.control + 1 + static_cast<int>(i)));
    }
    collected_.pop_back();
    receive(end, std::move(joined));
  }

  // Every `step`th of the collected tensors, from `first`, as the value of a receive.
  Tensor join_rounds(size_t first, size_t step, ValueId value) {
    const Node& node = graph_[value];
    const std::vector<Tensor>& parts = collected_.back();
    if (parts.empty()) {
      for (int axis : flow_.binding[value]) bind(node.type.shape[axis], 0, node);
    }
    Dims shape = parts.empty() ? evaluate(node.type.shape, symbols_) : parts[first].shape();
    shape[0] = 0;
    for (size_t i = first; i < parts.size(); i += step) {
      const Dims& part = parts[i].shape();
      if (!std::equal(shape.begin() + 1, shape.end(), part.begin() + 1)) {
        throw InputError(cat("The rounds of a loop gave the shapes ", parts[first].shape(), " and ",
                             part, ", which cannot be joined", located(node.origin), '.'));
      }
      shape[0] = checked_add(shape[0], part[0]);
    }
    Tensor whole = Tensor::empty(node.type.dtype, shape, flow_.device);
    auto* to = whole.data<std::byte>();
    for (size_t i = first; i < parts.size(); i += step) {
      const Tensor& part = parts[i];
      if (flow_.device.is_cpu()) {
        std::copy_n(part.data<std::byte>(), part.bytes(), to);
      } else {
        const Dims strides = dense_strides(part.shape());
        Tensor(part.dtype(), part.shape(), strides, to, nullptr, flow_.device).copy_from(part);
      }
      to += part.bytes();
    }
    return whole;
  }

  [[noreturn]] void refuse(const Check& check) const {
    std::vector<int> used;
    check.condition.collect_symbols(used);
    std::vector<std::string> facts;
    for (int symbol : std::set(used.begin(), used.end())) {
      const Symbol& about = graph_.symbols()[symbol];
      facts.push_back(cat(in_users_terms(graph_, Size::symbol(symbol, about.range)),
                          about.from_data ? ", which depends on the data, is " : " is ",
                          symbols_[symbol]));
    }
    throw InputError(cat("The model needs ", in_users_terms(graph_, check.condition), ", so that ",
                         printable(check.reason), located(check.origin), ", but ",
                         join(facts, " and "), '.'));
  }

  const Flow& flow_;
  std::span<const Tensor> inputs_;
  std::span<const int> writes_;
  UndoLog* undo_;
  const Graph& graph_;
  const std::vector<Instruction>& instructions_;
  std::vector<int64_t> symbols_;
  std::vector<Tensor> slots_;
  std::vector<std::vector<Tensor>> collected_;  // By each loop that is under way, round by round.
  std::vector<PlanReport> reports_;
  uint64_t seed_ = 0;
  uint64_t seeds_drawn_ = 0;

  // Kept from one segment to the next for their capacity.
  std::vector<int64_t> numbers_;
  std::vector<int64_t> own_symbols_;
  std::vector<Tensor> given_;
  std::vector<Tensor> made_;
};

class FlowExecutable final : public Executable {
 public:
  FlowExecutable(const Backend& backend, const Graph& graph, int threads, SharedConstants& shared)
      : flow_(backend, graph, threads, shared) {}

  void run(std::span<const Tensor> inputs, Bindings symbols, std::vector<Tensor>& outputs,
           PlanReport* profile) const override {
    run_in_place(inputs, symbols, {}, nullptr, outputs, profile);
  }

  void run_in_place(std::span<const Tensor> inputs, Bindings symbols, std::span<const int> writes,
                    UndoLog* undo, std::vector<Tensor>& outputs,
                    PlanReport* profile) const override {
    Run run(flow_, inputs, symbols, writes, undo, profile != nullptr);
    run.run(outputs);
    if (profile == nullptr) return;
    *profile = {};
    for (const PlanReport& report : run.reports()) append_report(*profile, report);
  }

  PlanReport describe(Bindings symbols) const override {
    PlanReport whole;
    for (size_t at = 0; at < flow_.executables.size(); ++at) {
      const Instruction& instruction = flow_.segments.instructions[at];
      PlanReport part =
          instruction.control < 0 ? describe_segment(at, symbols) : describe_control(instruction);
      for (StepReport& step : part.steps) step.operators.insert(0, instruction.depth * 2UL, ' ');
      append_report(whole, part);
    }
    return whole;
  }

 private:
  PlanReport describe_segment(size_t at, Bindings symbols) const {
    const Instruction& segment = flow_.segments.instructions[at];
    if (!flow_.executables[at]) return {};
    std::vector<int64_t> own;
    select_symbols(segment, symbols, own);
    try {
      const auto holds = [&](const Check& check) { return check.condition.evaluate(own) != 0; };
      if (std::ranges::all_of(segment.graph.checks(), holds)) {
        return flow_.executables[at]->describe_in_place(own, segment.updates);
      }
    } catch (const InputError&) {  // NOLINT(*-empty-catch): these sizes are only a sample.
    }
    return {.steps = {{.operators = "(steps that need other sizes)"}}};
  }

  PlanReport describe_control(const Instruction& instruction) const {
    const Node& node = flow_.graph[instruction.control];
    return {.steps = {{.operators = std::string(op_name(node.op)),
                       .kernel = "runtime",
                       .result = node.is<op::Bind>() ? node.as<op::Bind>()->symbol.text() : "",
                       .origin = node.origin ? *node.origin : Origin{}}}};
  }

  Flow flow_;
};

}  // namespace

std::unique_ptr<Executable> compile_graph(const Backend& backend, const Graph& graph, int threads,
                                          SharedConstants& shared) {
  if (graph.is_straight()) return backend.compile(graph, threads, shared);
  return std::make_unique<FlowExecutable>(backend, graph, threads, shared);
}

bool draws_seeds(const Graph& graph) {
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (graph[value].is<op::Seed>()) return true;
  }
  return false;
}

}  // namespace fusee::detail
