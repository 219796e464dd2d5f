#pragma once

#include "core/checked.h"
#include "runtime/step.h"

namespace fusee::detail::cpu {

// The same task with `grain_size` of its tiles as one, for a batch of tiny matrices.
inline Task in_grains(Task task, int64_t grain_size) {
  if (grain_size == 1 || task.tiles == 1) return task;
  task.run = [run = std::move(task.run), tiles = task.tiles, grain_size](
                 const Frame& frame, int64_t index, std::byte* scratch) {
    const int64_t end = std::min(tiles, (index + 1) * grain_size);
    for (int64_t tile = index * grain_size; tile < end; ++tile) run(frame, tile, scratch);
  };
  task.tiles = ceil_div(task.tiles, grain_size);
  return task;
}

}  // namespace fusee::detail::cpu
