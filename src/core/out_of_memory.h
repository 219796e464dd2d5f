#pragma once

#include "fusee/error.h"

namespace fusee::detail {

// Says nothing of the program or the file, so code that rewords errors as theirs lets it pass.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace fusee::detail
