// What this processor offers: instruction sets and cache sizes.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/machine/isa.h"

namespace fusee::detail::cpu {

// Narrowest first, and whatever FUSEE_ISA says: this is the list that tests go through.
std::vector<Isa> usable_isas();

// Bytes of data cache that one core has to itself.
struct CacheSizes {
  int64_t l1;
  int64_t l2;
};

const CacheSizes& cache_sizes();

}  // namespace fusee::detail::cpu
