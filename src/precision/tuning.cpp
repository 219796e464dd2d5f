#include "precision/tuning.h"

#include "eval/conversion.h"
#include "fusee/error.h"
#include "precision/calibration.h"
#include "precision/selection.h"
#include "runtime/report.h"

namespace fusee::detail {
namespace {

// A tolerance has to hold on every batch. Other precisions measure on so many, which bounds the
// memory that a long calibration takes.
constexpr size_t most_reported_batches = 16;

// A placeholder, which says nothing of how a model rounds on data.
bool is_all_zeros(const Batch& batch) {
  bool has_arrays = false;
  for (const Tensor& argument : batch.arguments) {
    if (argument.rank() == 0) continue;
    has_arrays = true;
    const Tensor nonzero = eval::converted(argument, DType::boolean);
    if (std::ranges::any_of(std::span(nonzero.data<bool>(), nonzero.numel()), std::identity())) {
      return false;
    }
  }
  return has_arrays;
}

class Tuner {
 public:
  Tuner(Program program, const Tuning& tuning, const TuningBackends& backends, int threads)
      : program_(std::move(program)), tuning_(tuning), backends_(backends), threads_(threads) {}

  std::unique_ptr<Session> run() && {
    if (!tuning_.next_batch) {
      return unmeasured(tuning_.is_example ? "the example's elements cannot be used"
                                           : "there were no arguments to measure on");
    }
    program_ = without_int16(std::move(program_));
    std::optional<Meter> meter;
    std::optional<Program> calibrated;
    try {
      std::vector<Batch> batches = read_batches(calibrated);
      if (tuning_.is_example && is_all_zeros(batches[0])) {
        return unmeasured("the example holds only zeros");
      }
      const size_t count = batches.size();
      source_ = tuning_.is_example ? "the example" : cat(count, count == 1 ? " batch" : " batches");
      meter.emplace(program_, std::move(batches), backends_.exact, backends_.measured, threads_,
                    MeterOptions{tuning_.tolerance.has_value(), tuning_.poll});
    } catch (const BatchError& error) {
      if (!tuning_.is_example) throw;
      return unmeasured(cat("the model fails on the example's elements: ", error.cause));
    }
    if (meter->is_blind()) {
      if (calibrated) program_ = std::move(*calibrated);
      return unmeasured(cat("no result is finite on ", source_));
    }
    const double floor = calibrated ? meter->measure(*calibrated).error : 0;
    Layers layers(calibrated.value_or(program_), threads_);
    const Selection selection =
        tuning_.tolerance ? select_fastest(layers, *meter, backends_.asked, *tuning_.tolerance)
                          : keep_out_ruined(layers, *meter, tuning_.precision, floor);
    SharedConstants none;
    SharedConstants& packed = &backends_.asked == &backends_.measured ? meter->packed() : none;
    return std::make_unique<Session>(layers.rewrite(selection.choices), backends_.asked, threads_,
                                     packed, report(layers, selection));
  }

 private:
  std::vector<Batch> read_batches(std::optional<Program>& calibrated) const {
    std::optional<Calibration> calibration;
    std::optional<Session> probe;
    if (tuning_.precision == Precision::int8 && !tuning_.is_example &&
        program_.methods.size() == 1 && !find_sites(program_).empty()) {
      calibration.emplace(program_);
      probe.emplace(calibration->probe(), backends_.host, threads_);
    }
    std::vector<Batch> batches;
    for (size_t index = 0;; ++index) {
      const bool keeps = tuning_.tolerance || index < most_reported_batches;
      if (!keeps && !calibration) break;
      std::optional<Batch> batch;
      in_batch(index, [&] {
        batch = tuning_.next_batch();
        if (batch && calibration) calibration->observe(*probe, batch->arguments);
      });
      if (!batch) break;
      if (keeps) batches.push_back(std::move(*batch));
    }
    if (batches.empty()) {
      throw InputError(
          "calibration has no batch. It needs at least one, and an iterator can be read only "
          "once.");
    }
    probe.reset();
    if (calibration) calibrated = calibration->finish(threads_);
    return batches;
  }

  std::unique_ptr<Session> unmeasured(std::string_view reason) {
    if (tuning_.tolerance) {
      throw InputError(
          cat("A tolerance needs typical arguments, so give calibration batches. Here ", reason,
              reason.ends_with('.') ? "" : "."));
    }
    SharedConstants packed;
    return std::make_unique<Session>(
        with_precision(std::move(program_), tuning_.precision, threads_), backends_.asked, threads_,
        packed,
        cat("precision: ", name(tuning_.precision), "\nerror: not measured, as ", printable(reason),
            '\n'));
  }

  std::string report(const Layers& layers, const Selection& selection) const {
    std::string text = cat("precision: ", name(tuning_.precision));
    if (tuning_.tolerance) text += cat(", for a tolerance of ", *tuning_.tolerance);
    text +=
        cat("\nerror: ", format_error(selection.measured.error), ", measured on ", source_, '\n');
    if (layers.size() == 0 && selection.measured.error == 0) {
      return text + "  No weight is lowered: each is too small, float64, or quantised already.\n";
    }
    std::vector<std::vector<std::string>> rows = {{"layer", "precision", ""}};
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      if (!tuning_.tolerance && selection.notes[layer].empty()) continue;
      rows.push_back({printable(layers[layer].name), std::string(name(selection.choices[layer])),
                      selection.notes[layer]});
    }
    return rows.size() == 1 ? text : text + format_table(rows, 0);
  }

  Program program_;
  const Tuning& tuning_;
  const TuningBackends& backends_;
  int threads_;
  std::string source_;
};

}  // namespace

std::unique_ptr<Session> tune(Program program, const Tuning& tuning, const TuningBackends& backends,
                              int threads) {
  check_options(tuning.precision, tuning.tolerance, tuning.next_batch && !tuning.is_example);
  if (tuning.precision == Precision::exact) {
    return std::make_unique<Session>(std::move(program), backends.asked, threads);
  }
  return Tuner(std::move(program), tuning, backends, threads).run();
}

}  // namespace fusee::detail
