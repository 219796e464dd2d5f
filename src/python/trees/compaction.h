#pragma once

// Keeps a few leaves from holding a large pack alive, by moving them into a small one.

#include "python/trees/node.h"

namespace fusee::detail::python::trees {

// Gives a node, whose slots are complete, the pack that its packed leaves are in.
void hold_pack(Node& node, const SharedPack& pack);

// While one of these lives, nodes may let go of packed leaves. When a thread's outermost one ends,
// the packs that are then mostly unused are compacted. So a tree that dies whole copies nothing.
class ReleaseScope {
 public:
  ReleaseScope() noexcept;
  ~ReleaseScope();
  ReleaseScope(const ReleaseScope&) = delete;
  ReleaseScope& operator=(const ReleaseScope&) = delete;
};

// For a packed slot that the node is about to lose. Needs a `ReleaseScope`.
void release_leaf(Node& node, const Slot& slot) noexcept;

// The same for all its packed slots.
void release_leaves(Node& node) noexcept;

}  // namespace fusee::detail::python::trees
