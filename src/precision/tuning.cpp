#include "precision/tuning.h"

#include "fusee/error.h"
#include "precision/calibration.h"
#include "precision/selection.h"
#include "runtime/report.h"

namespace fusee::detail {
namespace {

// A tolerance has to hold on every batch. Other precisions measure on so many, which bounds the
// memory that a long calibration takes.
constexpr size_t most_reported_batches = 16;

class Tuner {
 public:
  Tuner(Program program, const Tuning& tuning, const TuningBackends& backends, int threads)
      : program_(std::move(program)), tuning_(tuning), backends_(backends), threads_(threads) {}

  std::unique_ptr<Session> run() && {
    if (!tuning_.next_batch) return unmeasured("there were no arguments to measure on");
    std::optional<Meter> meter;
    std::optional<Program> calibrated;
    try {
      std::vector<Batch> batches = read_batches(calibrated);
      const size_t count = batches.size();
      source_ = tuning_.is_example ? "the example" : cat(count, count == 1 ? " batch" : " batches");
      meter.emplace(program_, std::move(batches), backends_.exact, backends_.measured, threads_);
    } catch (const BatchError& error) {
      if (!tuning_.is_example) throw;
      return unmeasured(cat("the model fails on the example's elements: ", error.cause));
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
    if (batches.empty()) throw InputError("calibration has no batch. It needs at least one.");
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
