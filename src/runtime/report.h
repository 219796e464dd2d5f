#pragma once

#include "ir/program.h"
#include "runtime/backend.h"

namespace fusee::detail {

// Columns padded to one width; the first `numeric` of them to the right.
std::string format_table(const std::vector<std::vector<std::string>>& rows, size_t numeric);

// A table of a profile's steps with time, GFLOP/s and GB/s, then totals by kernel and by module.
std::string format_profile(const PlanReport& profile);

// A method's arguments, results and conditions, and the plan of each variant.
std::string format_method(const Program& program, const Method& method,
                          std::span<const std::unique_ptr<Executable>> executables);

}  // namespace fusee::detail
