#pragma once

// How far a rewritten program's results are from the original's, on typical arguments.

#include <limits>

#include "core/text.h"
#include "fusee/error.h"
#include "precision/layers.h"
#include "runtime/backend.h"

namespace fusee::detail {

// The arguments of one call, on the host.
struct Batch {
  std::vector<Tensor> arguments;
  int method = 0;
};

// The larger of two ratios: the root mean square of the differences to that of the exact elements,
// and the largest difference to the largest exact element. Masks are left out: exact elements that
// are not finite, or are huge and unchanged. It is infinite if the shapes differ, or if a finite
// element is no longer finite.
double relative_error(const Tensor& actual, const Tensor& exact);

// With fewer elements, a result's error says little of what other arguments will give.
constexpr int64_t fewest_telling_elements = 32;

struct Measurement {
  double error = 0;  // The worst of any result in any batch.

  // How many elements the smallest result that changed has, over all batches. The error of a few
  // may be small by luck.
  int64_t elements = std::numeric_limits<int64_t>::max();

  // The worst error of the nearest larger values from which results of too few elements are
  // computed, such as the features before a regressor's head.
  double upstream_error = 0;
};

struct MeterOptions {
  bool looks_upstream = false;  // Whether to measure `upstream_error`.
  std::function<void()> poll;   // If set, it is called before each batch is run, and may throw.
};

// Each run starts from the initial state, which then goes from one batch to the next, and draws the
// same random numbers. It writes to no argument. What a call would write counts as a result.
class Meter {
 public:
  // Runs the original on `exact`, and later runs rewritten programs on `lossy`. Throws an
  // `InputError` that names a batch which does not fit, or on which the program fails.
  Meter(const Program& original, std::vector<Batch> batches, const Backend& exact,
        const Backend& lossy, int threads, MeterOptions options = {});

  // The variant that each batch takes, with its sizes. Those that come from data are 0.
  struct Call {
    size_t method;
    size_t variant;
    std::vector<int64_t> symbols;
  };
  const std::vector<Call>& calls() const { return calls_; }

  Measurement measure(Program rewritten);

  // Whether the results have no finite element, so that no error could show.
  bool is_blind() const;

  // In one run, the error that each choice gives its own layer's result when all else is exact.
  // Nothing for a layer that is exact, is not probed, or gave only zeros or nothing finite.
  std::vector<std::optional<double>> own_errors(Layers& layers, const Choices& choices) const;

  // The weights that `measure` has packed, for the final program to use again.
  SharedConstants& packed() { return packed_; }

 private:
  // The values of one batch that are compared.
  struct Compared {
    std::vector<Tensor> results;
    std::vector<Tensor> upstream;
  };
  std::vector<Compared> run(Program program, const Backend& backend, SharedConstants& packed,
                            bool looks_upstream) const;

  std::vector<Batch> batches_;
  std::vector<Call> calls_;
  const Backend& lossy_;
  int threads_;
  MeterOptions options_;
  std::vector<Compared> exact_;
  SharedConstants packed_;
};

struct BatchError : InputError {
  BatchError(size_t index, std::string why)
      : InputError(cat("In calibration batch ", index, ": ", why)), cause(std::move(why)) {}

  std::string cause;
};

// Calls `read`, and turns an `InputError` that it throws into a `BatchError`.
void in_batch(size_t index, const std::function<void()>& read);

}  // namespace fusee::detail
