#include "precision/precision.h"

#include <cmath>

#include "fusee/error.h"
#include "precision/layers.h"

namespace fusee::detail {
namespace {

constexpr std::string_view names[] = {"exact",   "tf32", "int16", "bfloat16",
                                      "float16", "int8", "int4",  "auto"};

}  // namespace

Precision precision_named(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == std::end(names)) {
    throw UnsupportedError(
        cat("There is no precision ", quote(name), ". The precisions are ", join(names), '.'));
  }
  return static_cast<Precision>(found - std::begin(names));
}

std::string_view name(Precision precision) { return names[static_cast<int>(precision)]; }

void check_options(Precision precision, std::optional<double> tolerance, bool has_calibration) {
  if (tolerance && !(*tolerance > 0 && std::isfinite(*tolerance))) {
    throw InputError(cat("tolerance must be a finite number above 0, not ", *tolerance, '.'));
  }
  if (tolerance && precision != Precision::automatic) {
    throw InputError(
        cat(R"(tolerance is for precision="auto", not )", quote(name(precision)), '.'));
  }
  if (!tolerance && precision == Precision::automatic) {
    throw InputError(
        R"(The precision "auto" needs a tolerance, such as 1e-3. Give one to compile or load.)");
  }
  if (has_calibration && precision == Precision::exact) {
    throw InputError(R"(calibration is for a lower precision or a tolerance, not for "exact".)");
  }
}

Program with_precision(Program program, Precision precision, int threads) {
  check_options(precision, std::nullopt, false);
  if (precision == Precision::exact || precision == Precision::tf32) return program;
  Layers layers(std::move(program), threads);
  return layers.rewrite(layers.nearest(precision));
}

}  // namespace fusee::detail
