#pragma once

#include "python/trees/outline.h"

namespace fusee::detail::python::trees {

// How the trees among a call's arguments are found and matched.
struct Rules {
  // The keys of a result: those that all trees must have, that all have, that any has, the first's.
  enum class Mode : uint8_t { strict, inner, outer, left };

  Mode mode = Mode::strict;
  bool inherit = true;  // Whether a leaf, or what is no tree at all, spreads over a subtree.
  nb::object missing;   // If valid, what stands in for the leaf of a tree that lacks a key.
  bool in_lists = false;
  bool in_tuples = false;

  bool writes_first = false;  // Whether the first tree is written to, so its leaves cannot spread.
  bool broadcasts = false;    // Whether every other tensor must broadcast to the one written to.
  bool sorted = false;        // Whether leaves come in the order of their paths.
};

// Trees laid side by side: a column for each, and a row for each leaf of the result. It is complete
// before any leaf is worked on, so trees that do not match leave no work half done, and a function
// that changes a tree does not change the walk.
class Table {
 public:
  // If not `keeps_packed`, every leaf is a Python object from the start.
  Table(std::span<const nb::object> columns, const Rules& rules, bool keeps_packed);

  const Outline& outline() const { return outline_; }
  size_t rows() const { return outline_.leaves(); }
  size_t columns() const { return columns_; }
  TorchState& torch() { return torch_; }

  nb::handle object(size_t row, size_t column);

  // Nothing unless the leaf is packed.
  std::optional<Elements> packed(size_t row, size_t column) const;

  // See `TorchState::read`. A packed leaf stays packed.
  std::optional<Elements> elements(size_t row, size_t column,
                                   int64_t most_bytes = small_leaf_bytes);

 private:
  // A node that the walk went through, as it was then.
  struct Visited {
    nb::object node;
    SharedKeys keys;
    SharedPack pack;
  };

  struct Cell {
    nb::object object;  // Invalid for a packed leaf.
    int packed = -1;
    int visited = -1;
    int position = 0;
  };

  void match(std::span<const Cell> level, std::vector<nb::handle>& path);
  SharedKeys result_keys(std::span<const int> nodes) const;
  Cell child(int visited, int position);
  Node& node(int visited) const { return *Node::from(visited_[visited].node); }
  void require_same_keys(std::span<const int> nodes, std::vector<nb::handle>& path) const;

  const Rules& rules_;
  bool keeps_packed_;
  size_t columns_;
  TorchState torch_;
  Outline outline_;
  std::vector<Visited> visited_;
  std::vector<Cell> cells_;
};

}  // namespace fusee::detail::python::trees
