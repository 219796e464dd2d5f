// Splitting a step's independent units of work among threads.
#pragma once

#include <algorithm>

#include "runtime/step.h"

namespace fusee::detail::cpu {

// What it costs a core to move a byte between the outer caches, roughly.
inline constexpr double kCyclesPerByte = 1.0 / 24;

// The elements that a view really has, not counting those that a broadcast repeats.
inline double distinct_bytes(const View& view) {
  auto bytes = static_cast<double>(element_size(view.dtype));
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] != 0) bytes *= static_cast<double>(view.shape[axis]);
  }
  return bytes;
}

// How many tiles work of about `cycles` should be cut into.
inline int64_t tile_count(int64_t units, double cycles, int threads) {
  // Below this, starting the other threads takes longer than they save.
  constexpr double kLeastParallel = 5000;
  // Several tiles for each thread let a fast one take over from a slow one.
  constexpr double kTileCycles = 20000;
  constexpr double kMostForEachThread = 16;
  if (threads == 1 || cycles < kLeastParallel) return 1;
  const auto busy = static_cast<int64_t>(std::min<double>(threads, 2 * cycles / kLeastParallel));
  const auto each =
      static_cast<int64_t>(std::clamp(cycles / busy / kTileCycles, 1.0, kMostForEachThread));
  return std::min(units, busy * each);
}

// Emits `task` as calls of `body(frame, begin, end, scratch)` that cover the units. `cycles` is the
// cost of the arithmetic alone. The ranges depend on the thread count, so results must not.
template <class Body>
void emit_ranges(Planner& planner, Task task, int64_t units, double cycles, Body body) {
  if (units == 0) return;
  const int64_t tiles = tile_count(units, cycles + task.bytes * kCyclesPerByte, planner.threads());
  task.tiles = tiles;
  task.run = [units, tiles, body = std::move(body)](const Frame& frame, int64_t tile,
                                                    std::byte* scratch) {
    body(frame, units * tile / tiles, units * (tile + 1) / tiles, scratch);
  };
  planner.emit(std::move(task));
}

}  // namespace fusee::detail::cpu
