#pragma once

#include <executorch/runtime/backend/interface.h>

#include "fusee/model.h"

namespace fusee::detail::delegate {

// Throws `InputError` for a key that is unknown, or a count of threads that is no number.
Options options_in(executorch::runtime::ArrayRef<executorch::runtime::CompileSpec> specs);

}  // namespace fusee::detail::delegate
