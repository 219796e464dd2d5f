#include "runtime/session.h"

#include <chrono>
#include <random>

#include "core/accelerator.h"
#include "core/callers_tensor.h"
#include "core/strides.h"
#include "eval/conversion.h"
#include "eval/random.h"
#include "fusee/error.h"
#include "runtime/admission.h"
#include "runtime/flow_executable.h"
#include "runtime/report.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

// The graph reads every argument before it writes to any, which is eager's meaning only if the
// ones that it writes to share no memory.
void refuse_shared_writes(const Variant& variant, std::span<const Tensor> arguments) {
  const auto label = [&](size_t position) {
    return printable(variant.graph[variant.graph.inputs()[position]].as<op::Input>()->label);
  };
  for (size_t written : variant.writes) {
    if (written >= arguments.size()) continue;
    const Tensor& target = arguments[written];
    for (size_t axis = 0; axis < target.rank(); ++axis) {
      if (target.strides()[axis] == 0 && target.shape()[axis] > 1 && target.numel() > 0) {
        throw InputError(cat("The model writes to ", label(written),
                             ", whose elements share memory. Pass a copy."));
      }
    }
    for (size_t other = 0; other < arguments.size(); ++other) {
      if (other != written && may_overlap(target, arguments[other])) {
        throw InputError(cat("The model writes to ", label(written), ", which shares memory with ",
                             label(other), ". Pass a copy of one of them."));
      }
    }
  }
}

// An argument as an executable takes it.
Tensor prepared(const Tensor& argument, DType dtype) {
  if (argument.device().is_cpu()) return with_plain_bools(eval::converted(argument, dtype));
  if (argument.dtype() == dtype) return argument.dense();
  Tensor wide = Tensor::empty(dtype, argument.shape(), argument.device());
  copy_across(argument, wide);
  return wide;
}

void write_back(const Tensor& value, const Tensor& argument) {
  if (!value.device().is_cpu()) return copy_across(value, argument);
  if (value.data() != argument.data()) argument.copy_from(value);
}

// Calls `use` with the stream's next seed, which goes back if it throws, so that a second try draws
// the same numbers. It stays taken if another thread has drawn since.
template <class Use>
auto with_next_seed(std::atomic<uint64_t>& stream, Use use) {
  const uint64_t place = stream++;
  try {
    return use(eval::random_bits(0, place));
  } catch (...) {
    uint64_t next = place + 1;
    stream.compare_exchange_strong(next, place);
    throw;
  }
}

uint64_t fresh_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

bool is_on_host(const Tensor& tensor) { return tensor.device().is_cpu(); }

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

struct Session::Compiled {
  struct Entry {
    Admission admission;
    std::vector<std::unique_ptr<Executable>> variants;
    bool random = false;
  };

  Compiled(Program source, const Backend& backend, int thread_count, SharedConstants* packed,
           std::string remarks)
      : program(std::move(source)),
        notes(std::move(remarks)),
        description(backend.description()),
        device(backend.device()),
        threads(thread_count) {
    if (threads < 0 || threads > most_threads) {
      throw InputError(cat("threads must be from 1 to ", most_threads, ", not ", threads, '.'));
    }
    if (threads == 0) threads = default_threads();
    SharedConstants own;
    SharedConstants& shared = packed != nullptr ? *packed : own;
    for (const Method& method : program.methods) {
      methods.push_back({Admission(method, program.state.size(), device)});
      for (const Variant& variant : method.variants) {
        methods.back().variants.push_back(compile_graph(backend, variant.graph, threads, shared));
        methods.back().random |= draws_seeds(variant.graph);
      }
    }
  }

  Program program;
  std::string notes;
  std::string description;
  Device device;
  int threads;
  std::vector<Entry> methods;
};

Session::Session(Program program, const Backend& backend, int threads)
    : Session(std::make_shared<const Compiled>(std::move(program), backend, threads, nullptr, "")) {
  seed(fresh_seed());
}

Session::Session(Program program, const Backend& backend, int threads, SharedConstants& packed,
                 std::string notes)
    : Session(std::make_shared<const Compiled>(std::move(program), backend, threads, &packed,
                                               std::move(notes))) {
  seed(fresh_seed());
}

Session::Session(std::shared_ptr<const Compiled> compiled) : compiled_(std::move(compiled)) {
  reset();
}

const Program& Session::program() const { return compiled_->program; }

int Session::threads() const { return compiled_->threads; }

Device Session::device() const { return compiled_->device; }

std::unique_ptr<Session> Session::fork() const {
  std::unique_ptr<Session> forked(new Session(compiled_));
  forked->seed(next_seed());
  return forked;
}

std::unique_ptr<Session> Session::copy() const {
  std::unique_ptr<Session> copied(new Session(compiled_));
  copied->resume(progress());
  return copied;
}

bool Session::draws_random_numbers(int method) const {
  return compiled_->methods.at(method).random;
}

void Session::seed(uint64_t seed) { stream_ = eval::random_bits(seed, 0); }

uint64_t Session::next_seed() const { return eval::random_bits(0, stream_++); }

void Session::reset() {
  std::vector<Tensor> initial;
  for (const State& state : program().state) initial.push_back(state.initial.dense());
  replace_state(std::move(initial));
}

// A forked child finds the log of any call that it has left behind.
std::unique_lock<Turn> Session::take_turn() const {
  std::unique_lock turn(turn_);
  undo_.roll_back();
  return turn;
}

void Session::replace_state(std::vector<Tensor> state) {
  const auto turn = take_turn();
  const std::scoped_lock lock(replacing_);
  state_.swap(state);
  shares_state_ = true;
}

// Calls on the host write into the state, so the first one needs a copy.
void Session::unshare_state() {
  if (!shares_state_) return;
  std::vector<Tensor> own;
  for (const Tensor& tensor : state_) own.push_back(tensor.clone());
  const std::scoped_lock lock(replacing_);
  state_.swap(own);
  shares_state_ = false;
}

Session::Progress Session::progress() const {
  const auto turn = take_turn();
  shares_state_ = true;
  Progress progress{.random_stream = stream_};
  for (const Tensor& tensor : state_) progress.state.push_back(tensor.to({}));
  return progress;
}

void Session::resume(Progress progress) {
  replace_state(std::move(progress.state));
  stream_ = progress.random_stream;
}

std::vector<Tensor> Session::run(std::span<const Tensor> arguments, int method,
                                 std::optional<uint64_t> seed, bool keep_on_device) {
  const auto with_seed = [&](uint64_t chosen) {
    return call(arguments, method, chosen, keep_on_device, nullptr);
  };
  if (seed || !draws_random_numbers(method)) return with_seed(seed.value_or(0));
  return with_next_seed(stream_, with_seed);
}

std::vector<Tensor> Session::run_if(std::span<const Tensor> arguments, const Approval& approve) {
  return with_next_seed(
      stream_, [&](uint64_t seed) { return call(arguments, 0, seed, false, nullptr, approve); });
}

std::vector<Tensor> Session::run_in_place(std::span<const Tensor> arguments, int method,
                                          PlanReport* profile) const {
  const Compiled::Entry& entry = compiled_->methods.at(method);
  if (!program().state.empty() || entry.random) {
    throw UnsupportedError("A model with state or random numbers cannot run in place.");
  }
  std::vector<int64_t> symbols;
  const size_t chosen = entry.admission.admit(arguments, symbols);
  const auto& [graph, writes] = program().methods[method].variants[chosen];
  for (size_t i = 0; i < arguments.size(); ++i) {
    // Admission lets int32 pass for int64, which only `run` converts.
    const op::Input& input = *graph[graph.inputs()[i]].as<op::Input>();
    if (arguments[i].dtype() == input.type.dtype) continue;
    throw InputError(cat(printable(input.label), " has dtype ", arguments[i].dtype(),
                         ", but to run in place it must have ", input.type.dtype, '.'));
  }
  std::vector<Tensor> outputs;
  entry.variants[chosen]->run_in_place(arguments, symbols, writes, nullptr, outputs, profile);
  const size_t results = outputs.size() - writes.size();
  for (size_t i = 0; i < writes.size(); ++i) {
    write_back(outputs[results + i], arguments[writes[i]]);
  }
  outputs.resize(results);
  return outputs;
}

// The default stream orders the calls that come on it. Any other may be gone by the next call, and
// memory that was made for one stream must not be freed while another reads it. So once another
// has been used, no call leaves work on the state under way.
void Session::bring_state_to_stream() {
  if (callers_queue().stream != nullptr && !left_default_stream_) {
    const StreamScope earlier_calls(nullptr);
    accelerator(device()).synchronise();
    left_default_stream_ = true;
  }
  for (Tensor& tensor : state_) tensor = tensor.to(device());
}

// The state comes last, as only a write to an argument can fail. The old state is left in `values`.
void Session::commit(std::span<const int> writes, std::span<Tensor> values,
                     std::span<const Tensor> arguments, UndoLog& undo) {
  const int64_t first_state = std::ssize(arguments);
  // Converting takes memory, so all of it is done before anything is written.
  for (size_t i = 0; i < writes.size(); ++i) {
    if (writes[i] >= first_state || !is_on_host(values[i])) continue;
    values[i] = eval::converted(values[i], arguments[writes[i]].dtype());
  }
  for (size_t i = 0; i < writes.size(); ++i) {
    if (writes[i] < first_state) write_back(values[i], arguments[writes[i]]);
  }
  if (program().state.empty()) return;
  const std::scoped_lock lock(replacing_);
  undo.commit();
  for (size_t i = 0; i < writes.size(); ++i) {
    if (writes[i] >= first_state) std::swap(state_[writes[i] - first_state], values[i]);
  }
}

std::vector<Tensor> Session::call(std::span<const Tensor> arguments, int method, uint64_t seed,
                                  bool keep_on_device, PlanReport* profile,
                                  const Approval& approve) {
  const Compiled::Entry& entry = compiled_->methods.at(method);
  std::vector<int64_t> symbols;
  const size_t chosen = entry.admission.admit(arguments, symbols);
  const Variant& variant = program().methods[method].variants[chosen];
  refuse_shared_writes(variant, arguments);

  const auto dtype_of = [&](size_t i) {
    return variant.graph[variant.graph.inputs()[i]].type.dtype;
  };
  bool as_given = program().state.empty() && !entry.random;
  for (size_t i = 0; as_given && i < arguments.size(); ++i) {
    as_given = arguments[i].dtype() == dtype_of(i) && arguments[i].is_dense() &&
               !has_stray_bools(arguments[i]);
  }
  std::vector<Tensor> inputs;
  for (size_t i = 0; !as_given && i < arguments.size(); ++i) {
    inputs.push_back(prepared(arguments[i], dtype_of(i)));
  }
  const bool on_gpu = !compiled_->device.is_cpu();
  std::unique_lock<Turn> turn;
  if (!program().state.empty()) {
    turn = take_turn();
    on_gpu ? bring_state_to_stream() : unshare_state();
    inputs.insert(inputs.end(), state_.begin(), state_.end());
  }
  if (entry.random && draws_seeds(variant.graph)) inputs.emplace_back(i64, Dims(), Dims(), &seed);
  const std::span<const Tensor> given = as_given ? arguments : inputs;

  UndoLog own_undo;
  UndoLog& undo = turn.owns_lock() ? undo_ : own_undo;
  const auto in_place = on_gpu ? std::span<const int>() : variant.writes;
  std::vector<Tensor> outputs;
  try {
    for (const int input : in_place) undo.protect(given[input]);
    entry.variants[chosen]->run_in_place(given, symbols, in_place, &undo, outputs, profile);

    const size_t results = outputs.size() - variant.writes.size();
    if (on_gpu && turn.owns_lock() && left_default_stream_) accelerator(device()).synchronise();
    if (on_gpu && !keep_on_device && std::ranges::all_of(arguments, is_on_host)) {
      for (Tensor& result : std::span(outputs).first(results)) result = result.to({});
    }
    if (approve) approve(std::span(outputs).first(results));
    if (profile == nullptr) {
      commit(variant.writes, std::span(outputs).subspan(results), arguments, undo);
    } else {
      undo.roll_back();
    }
    outputs.resize(results);
  } catch (...) {
    undo.roll_back();
    throw;
  }
  return outputs;
}

PlanReport Session::profile(std::span<const Tensor> arguments, int method) {
  using Clock = std::chrono::steady_clock;
  constexpr int fewest_rounds = 3;
  constexpr int most_rounds = 101;
  PlanReport report;
  call(arguments, method, 0, true, &report);  // The first call plans, and touches new memory.
  std::vector<std::vector<double>> seconds(report.steps.size());
  const auto deadline = Clock::now() + std::chrono::milliseconds(500);
  for (int round = 0; round < fewest_rounds || (round < most_rounds && Clock::now() < deadline);
       ++round) {
    call(arguments, method, 0, true, &report);
    for (size_t i = 0; i < seconds.size(); ++i) seconds[i].push_back(report.steps[i].seconds);
  }
  for (size_t i = 0; i < seconds.size(); ++i) report.steps[i].seconds = median(seconds[i]);
  return report;
}

std::string Session::explain() const {
  std::string text =
      cat("device: ", compiled_->description, "\nthreads: ", threads(), '\n', compiled_->notes);
  for (size_t i = 0; i < program().methods.size(); ++i) {
    text += '\n' + format_method(program(), program().methods[i], compiled_->methods[i].variants);
  }
  return text;
}

}  // namespace fusee::detail
