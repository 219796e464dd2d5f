#pragma once

// All of the C++ API. The C API is in fusee/c_api.h.

#include "fusee/generator.h"  // IWYU pragma: export
#include "fusee/model.h"      // IWYU pragma: export
#include "fusee/operators.h"  // IWYU pragma: export
#include "fusee/paths.h"      // IWYU pragma: export
#include "fusee/values.h"     // IWYU pragma: export
