#include "fit.h"

#include <string_view>

namespace fusee::detail {

// In the library. The symbol carries the release, so the loader refuses any other.
const char* headers_digest();

}  // namespace fusee::detail

const char* fusee_executorch_misfit() {
  if (std::string_view(fusee::detail::headers_digest()) == FUSEE_HEADERS_DIGEST) return nullptr;
  return "the plug-in was built for another build of Fusee, and must be built again";
}
