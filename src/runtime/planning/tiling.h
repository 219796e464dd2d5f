#pragma once

#include "runtime/planning/plan_builder.h"
#include "runtime/planning/regions.h"

namespace fusee::detail {

// Chooses a tile that fits in the cache, plans the region's steps for one, and emits tasks that run
// that plan on each tile of `result`.
void plan_in_tiles(PlanBuilder& builder, const Region& region, const View& result);

}  // namespace fusee::detail
