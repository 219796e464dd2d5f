#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace fusee::detail {

// How a flat list of tensors is nested. Leaves are numbered depth first.
struct TreeSpec {
  enum class Kind : uint8_t {
    tensor,
    number,    // A leaf that is a 0-d tensor to the program and a plain number to the caller.
    constant,  // No leaf: a value that capture froze.
    tuple,
    list,
    dict,
    record,  // An object, whose attributes are its children.
  };

  Kind kind = Kind::tuple;
  std::string text;  // A constant as Python prints it, or the name of a container's own class.
  std::vector<std::string> keys;  // A tuple has them if its items have names.
  std::vector<TreeSpec> children;
  std::vector<int> literal_keys;  // Where a key is no string, and stands as Python prints it.
  bool ordered = false;           // Whether a dictionary's keys have to come in this order.
};

struct Parameter {
  std::string name;
  bool by_position = true;
  bool by_name = true;
  TreeSpec tree;
  std::optional<std::string> fallback;  // The default, as Python prints it.
};

// The shape of a method's arguments and results, as the caller sees them.
struct Signature {
  std::vector<Parameter> parameters;  // Those that may be given by position come first.
  TreeSpec results;
};

}  // namespace fusee::detail
