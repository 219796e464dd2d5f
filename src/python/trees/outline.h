#pragma once

#include "python/trees/node.h"

namespace fusee::detail::python::trees {

// The nesting of a tree without its leaves, which are numbered depth first.
class Outline {
 public:
  // Describe a tree depth first: a node, and then each of its children.
  void add_node(SharedKeys keys) { entries_.push_back(std::move(keys)); }
  void add_leaf() {
    entries_.emplace_back();
    ++leaves_;
  }

  size_t leaves() const { return leaves_; }

  // The root of a new tree that takes these leaves.
  nb::object build(std::span<Slot> leaves, const SharedPack& pack = {}) const;

  // Such as "a.b".
  std::string path_of(size_t leaf) const;

  // For each leaf, a tuple of the keys that lead to it.
  nb::list paths() const;

  bool operator==(const Outline&) const = default;

 private:
  template <class Visit>
  void visit_leaves(size_t& entry, std::vector<nb::handle>& path, Visit& visit) const;
  nb::object build(size_t& entry, Slot*& next, const SharedPack& pack) const;

  std::vector<SharedKeys> entries_;  // Null for a leaf.
  size_t leaves_ = 0;
};

std::string dotted(std::span<const nb::handle> path);

}  // namespace fusee::detail::python::trees
