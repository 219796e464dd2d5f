#pragma once

#include <cstdint>
#include <string_view>

namespace fusee::detail::cuda {

// What choices of kernel and tile depend on.
struct Target {
  int architecture = 0;  // The compute capability, without its point.
  int processors = 0;
  int64_t shared_bytes = 0;  // The most that a block may ask for.
};

// Throws an `UnsupportedError` about `device` if the architecture is too old for the kernels.
void check_architecture(int architecture, std::string_view device);

// A common GPU of that architecture, to plan for where there is no GPU to ask.
Target typical_target(int architecture);

}  // namespace fusee::detail::cuda
