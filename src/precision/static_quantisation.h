#pragma once

// Rewrites a program's convolutions to quantise their inputs with scales that calibration fixed.

#include "ir/program.h"
#include "precision/statistics.h"

namespace fusee::detail {

// A convolution of the first method that can be quantised statically, outside any branch or loop.
struct Site {
  size_t variant;
  ValueId conv;
  size_t filters;  // Counts from zero, and is the same where sites share their filters.
};

std::vector<Site> find_sites(const Program& program);

// There are statistics for each of the sites' `filters`. A site whose input was never other than
// zero stays as it is, as does every other weight.
Program quantise_statically(Program program, std::span<const Site> sites,
                            std::span<const Statistics> statistics, int threads);

}  // namespace fusee::detail
