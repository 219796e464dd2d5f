#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fusee::detail {

// How a flat list of tensors is nested. Leaves are numbered depth first.
struct TreeSpec {
  enum class Kind : uint8_t { tensor, tuple, list, dict };

  Kind kind = Kind::tuple;
  std::vector<std::string> keys;
  std::vector<TreeSpec> children;
};

// The shape of a method's arguments and results, as the caller sees them.
struct Signature {
  TreeSpec arguments;
  TreeSpec results;
};

}  // namespace fusee::detail
