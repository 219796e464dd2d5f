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

  // Whether a dictionary's keys have to come in this order, or a tensor has to be dense. Its axes
  // then lie in memory in the order of `axes`, slowest first, if that is not empty.
  bool ordered = false;
  std::vector<int> axes;

  bool exact_dtype = false;  // Whether an argument of int64 takes no int32 in its place.
  bool on_host = false;      // Whether a result comes to the host, wherever the arguments are.

  // If not negative, the caller's own object that stands here. The numbers go through all the nodes
  // of the parameters' trees, depth first, and then through the results' leaves.
  int same_as = -1;
};

struct Parameter {
  std::string name;
  bool by_position = true;
  bool by_name = true;
  TreeSpec tree;
  std::optional<std::string> fallback;  // The default, as Python prints it.
  bool in_order = false;  // Whether its keyword has to follow those of earlier such parameters.
};

// The shape of a method's arguments and results, as the caller sees them.
struct Signature {
  std::vector<Parameter> parameters;  // Those that may be given by position come first.
  TreeSpec results;

  // For each container among the arguments that a call changes, a list or a dictionary of what it
  // then holds, whose `same_as` is the container. Their leaves follow those of the results.
  std::vector<TreeSpec> updates;
};

inline bool is_leaf(const TreeSpec* tree) {
  return tree->kind == TreeSpec::Kind::tensor || tree->kind == TreeSpec::Kind::number;
}

// The tree and all below it, depth first.
std::vector<const TreeSpec*> nodes_of(const TreeSpec& tree);

// The same for each parameter in turn.
std::vector<const TreeSpec*> argument_nodes(const Signature& signature);

}  // namespace fusee::detail
