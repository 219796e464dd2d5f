#pragma once

#include <nanobind/nanobind.h>

#include "precision/tuning.h"

namespace fusee::detail::python {

// A `Tuning::next_batch` that reads a Python iterator, which has to outlive it, or nothing for
// None. It takes the GIL itself.
std::function<std::optional<Batch>()> batches_from(nanobind::handle iterator,
                                                   std::function<Batch(nanobind::handle)> convert);

// Defines `tuned`, which makes a model of a lower precision from an exact one and batches of its
// arguments.
void bind_calibration(nanobind::module_& module);

}  // namespace fusee::detail::python
