#pragma once

#include <nanobind/nanobind.h>

#include "precision/tuning.h"

namespace fusee::detail::python {

// A `Tuning::next_batch` that reads a Python iterator, which has to outlive it, or nothing for
// None. It takes the GIL itself.
std::function<std::optional<Batch>()> batches_from(nanobind::handle iterator,
                                                   std::function<Batch(nanobind::handle)> convert);

// A `Tuning::poll` that lets Ctrl-C through. It takes the GIL itself.
void check_signals();

// A model of a lower precision, from an exact one.
nanobind::object tuned_model(nanobind::handle model, const std::string& device, int threads,
                             const Tuning& tuning);

// Defines `tuned`, which is `tuned_model` with batches as the model is called.
void bind_calibration(nanobind::module_& module);

}  // namespace fusee::detail::python
