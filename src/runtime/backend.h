#pragma once

#include "runtime/constants.h"

namespace fusee::detail {

class UndoLog;

// One kernel call of a plan.
struct StepReport {
  std::string operators;  // Those fused into it, such as "matmul+add+gelu".
  std::string kernel;     // "reference" where a tuned backend has none.
  std::string result;     // Such as "float32[1, 32, 384]".
  Origin origin;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;  // Only in a profile.
};

struct PlanReport {
  std::vector<StepReport> steps;
  int64_t weight_bytes = 0;
  int64_t arena_bytes = 0;
};

// A compiled graph. Any number of threads may use it at once. The inputs are dense and fit the
// graph's types under `symbols`, and the graph's checks hold.
class Executable {
 public:
  virtual ~Executable() = default;

  // Appends the graph's outputs, each dense and with memory of its own. If `profile` is given,
  // it receives each step with the time that it took.
  virtual void run(std::span<const Tensor> inputs, Bindings symbols, std::vector<Tensor>& outputs,
                   PlanReport* profile) const = 0;

  // As `run`, where the last outputs are new values for the inputs that `writes` lists, or -1 for
  // none. Those inputs may be written to, and an output that is computed in its input's memory is
  // that input. What is overwritten goes to `undo` first, if that is given. `writes` is the same in
  // every call.
  virtual void run_in_place(std::span<const Tensor> inputs, Bindings symbols,
                            std::span<const int> /*writes*/, UndoLog* /*undo*/,
                            std::vector<Tensor>& outputs, PlanReport* profile) const {
    run(inputs, symbols, outputs, profile);
  }

  virtual PlanReport describe(Bindings symbols) const = 0;

  virtual PlanReport describe_in_place(Bindings symbols, std::span<const int> /*writes*/) const {
    return describe(symbols);
  }
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Such as "cpu (avx2)".
  virtual std::string description() const = 0;

  // Where its executables put their outputs. Those of a GPU take each input from there or from the
  // host, and order their work on the calling thread's stream.
  virtual Device device() const { return {}; }

  virtual std::unique_ptr<Executable> compile(const Graph& graph, int threads,
                                              SharedConstants& shared) const = 0;

  // About how long a matmul or a conv with constant weights would take with this accuracy and
  // weights to match, in any one unit. `graph` is from before the passes.
  virtual double product_cost(const Graph& /*graph*/, ValueId /*product*/, Bindings /*symbols*/,
                              Accuracy /*accuracy*/) const {
    return 1;
  }
};

}  // namespace fusee::detail
