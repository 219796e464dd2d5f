#pragma once

#include "core/size.h"

namespace fusee::detail {

// The size with each symbol replaced by what `rename` gives for its index, in normal form.
Size renamed(const Size& size, const std::function<Size(int)>& rename);

}  // namespace fusee::detail
