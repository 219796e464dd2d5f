#pragma once

#include "core/checked.h"
#include "runtime/step.h"

namespace fusee::detail::cpu {

// The same task with `handful` of its tiles as one, for a batch of tiny matrices.
inline Task in_handfuls(Task task, int64_t handful) {
  if (handful == 1 || task.tiles == 1) return task;
  task.run = [run = std::move(task.run), tiles = task.tiles, handful](
                 const Frame& frame, int64_t index, std::byte* scratch) {
    const int64_t end = std::min(tiles, (index + 1) * handful);
    for (int64_t tile = index * handful; tile < end; ++tile) run(frame, tile, scratch);
  };
  task.tiles = ceil_div(task.tiles, handful);
  return task;
}

}  // namespace fusee::detail::cpu
