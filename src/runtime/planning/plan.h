#pragma once

#include "runtime/planning/schedule.h"

namespace fusee::detail {

// A schedule for one set of sizes: a flat list of tasks, and the place of each buffer.
struct Plan {
  struct Place {
    enum class Kind : uint8_t { arena, input, output, constant };

    Kind kind = Kind::arena;
    int64_t where = 0;  // An offset in the arena, or the position of an input or output.
    std::byte* constant = nullptr;
    int64_t bytes = 0;  // Of one in the arena.
  };

  struct Output {
    DType dtype;
    Dims shape;
    int input = -1;  // The one in whose memory it is computed, if any.
  };

  std::vector<Task> tasks;
  std::vector<int> entries;  // Each task's in the schedule; past the end for an output's copy.
  std::map<int, std::vector<int>> regions;  // For an entry that is tiled: those done with it.
  std::vector<Place> buffers;
  std::vector<Output> outputs;
  int64_t arena_bytes = 0;
};

// `writes` is as for `Executable::run_in_place`.
Plan make_plan(const Schedule& schedule, Bindings symbols, std::span<const int> writes = {});

}  // namespace fusee::detail
