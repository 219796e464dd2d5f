#pragma once

#include "precision/tuning.h"

namespace fusee::detail::generation {

// Opens a generator's program. Each of the tuning's batches is one input of `generate`. The calls
// that the exact model makes for its first two tokens are what a lower precision is measured on.
std::unique_ptr<Session> open_with_prompts(Program program, std::string_view device, int threads,
                                           Tuning tuning);

// The same for the program in a file.
std::unique_ptr<Session> load_with_prompts(const std::string& path, std::string_view device,
                                           int threads, const Tuning& tuning);

}  // namespace fusee::detail::generation
