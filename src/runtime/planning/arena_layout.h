#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fusee::detail {

// A buffer that is in use from the start of one step to the end of another.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;  // Each on a cache line.
  int64_t bytes = 0;
};

// Places buffers, given in the order of their first steps, so that no two in use at once overlap.
ArenaLayout lay_out_arena(std::span<const Lifetime> buffers);

}  // namespace fusee::detail
