#pragma once

#include "fusee/model.h"
#include "precision/tuning.h"
#include "runtime/report.h"
#include "runtime/session.h"

namespace fusee::detail {

std::vector<std::string> device_names();

// Throws an `Error` that lists the devices if there is none of this name, and one that says what
// is missing if it cannot be used, or not at this precision.
std::unique_ptr<Backend> make_backend(std::string_view device,
                                      std::string_view precision = "exact");

// Verifies and compiles a program. `threads` is 0 for the default.
std::unique_ptr<Session> open_session(Program program, std::string_view device, int threads,
                                      std::string_view precision = "exact");

std::unique_ptr<Session> open_session(Program program, std::string_view device, int threads,
                                      const Tuning& tuning);

// What the public options ask for. It reads their batches, so they have to outlive it.
Tuning tuning_of(const Options& options);

// As `open_session`, for the program in a `.fusee` file.
std::unique_ptr<Session> load_session(const std::string& path, std::string_view device, int threads,
                                      const Tuning& tuning = {});

}  // namespace fusee::detail
