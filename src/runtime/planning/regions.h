#pragma once

#include "runtime/planning/loops.h"
#include "runtime/planning/schedule.h"

namespace fusee::detail {

// Steps that pass large values to one another, and can compute the last one's result a tile at a
// time. Those values then never exist whole.
struct Region {
  // A value that an entry reads from outside. Another entry may take other parts of it.
  struct Operand {
    int entry;
    ValueId value;
    Loops loops;
  };

  std::vector<int> entries;  // In the schedule's order.
  std::vector<Operand> operands;
  std::map<ValueId, Loops> loops;  // Of the values that they compute, and views of those.

  // For each loop. A tile's length is a multiple of its granule, and should be at least `least`.
  Dims extents;
  Dims granules;
  Dims least;
  LoopSet pinned;
  LoopSet reduced;  // Those that the last step folds. Cutting them leaves partial results.

  Operand largest{.value = -1};  // The value whose size tiles are chosen by.
  bool has_products = false;
};

// An entry that a plan runs, alone or as the last of a region.
struct Job {
  int entry;
  std::shared_ptr<const Region> region;

  std::vector<ValueId> reads(const Schedule& schedule) const;
};

// The jobs that compute the outputs at these sizes, in order. They do not depend on the threads.
std::vector<Job> find_jobs(const Schedule& schedule, Bindings symbols);

}  // namespace fusee::detail
