#include "plan/target.h"

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::cuda {
namespace {

constexpr int64_t kibibyte = 1024;

// The architecture fixes the shared memory, but the number of processors is the named card's.
constexpr Target typical_targets[] = {
    {80, 108, 163 * kibibyte},   // A100
    {86, 72, 99 * kibibyte},     // A10
    {87, 16, 163 * kibibyte},    // Jetson AGX Orin
    {89, 58, 99 * kibibyte},     // L4
    {90, 132, 227 * kibibyte},   // H100 SXM and H200
    {100, 148, 227 * kibibyte},  // B200
    {110, 20, 227 * kibibyte},   // Jetson AGX Thor
    {120, 188, 99 * kibibyte},   // RTX PRO 6000
    {121, 48, 99 * kibibyte},    // DGX Spark
};

}  // namespace

void check_architecture(int architecture, std::string_view device) {
  if (architecture >= typical_targets[0].architecture) return;
  throw UnsupportedError(cat(device, " has compute capability ", architecture / 10, '.',
                             architecture % 10, ", and Fusee needs 8.0 or later."));
}

Target typical_target(int architecture) {
  check_architecture(architecture, cat("cuda:sm_", architecture));
  Target nearest;
  for (const Target& target : typical_targets) {
    if (target.architecture <= architecture) nearest = target;
  }
  nearest.architecture = architecture;
  return nearest;
}

}  // namespace fusee::detail::cuda
