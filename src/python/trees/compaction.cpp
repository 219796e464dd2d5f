#include "python/trees/compaction.h"

#include <cstring>
#include <utility>

#include "core/checked.h"
#include "core/memory.h"

namespace fusee::detail::python::trees {
namespace {

thread_local int open_scopes = 0;
thread_local std::vector<SharedPack> candidates;

bool is_packed(const Slot& slot) { return !slot.object.is_valid(); }

// With this ratio, reading a pack's leaves one by one copies a third of it in all.
bool is_mostly_unused(const Pack& pack) {
  constexpr int64_t least_saving = 2048;
  const int64_t used = pack.users.footprint;
  return used > 0 && 4 * used < pack.footprint() && pack.footprint() - used > least_saving;
}

// The old pack stays as it is, for a walk or a call that is reading it.
void compact(const Pack& old) {
  constexpr int64_t alignment = 16;  // Less than a leaf's footprint has beside its elements.
  std::vector<Node*> nodes = old.users.nodes;
  std::erase(nodes, nullptr);
  const auto for_each_leaf = [&](auto visit) {
    for (Node* node : nodes) {
      for (Slot& slot : node->slots) {
        if (is_packed(slot)) visit(slot);
      }
    }
  };
  const auto pack = std::make_shared<Pack>(old.is_inference(), 0);
  const std::shared_ptr<void> memory = allocate(old.users.footprint);
  pack->keep(memory);
  auto* next = static_cast<std::byte*>(memory.get());
  for_each_leaf([&](const Slot& slot) {
    const Elements leaf = old[slot.packed];
    std::memcpy(next, leaf.data, leaf.bytes());
    pack->add({next, leaf.shape, leaf.count, leaf.dtype});
    next += round_up(leaf.bytes(), alignment);
  });
  pack->users.nodes.reserve(nodes.size());
  // Nothing below can fail.
  int number = 0;
  for_each_leaf([&](Slot& slot) { slot.packed = number++; });
  for (Node* node : nodes) hold_pack(*node, pack);
  old.users = {};
}

}  // namespace

void hold_pack(Node& node, const SharedPack& pack) {
  size_t count = 0;
  int64_t footprint = 0;
  for (const Slot& slot : node.slots) {
    if (!is_packed(slot)) continue;
    ++count;
    footprint += Pack::footprint_of((*pack)[slot.packed]);
  }
  if (count == 0) return;
  pack->users.nodes.push_back(&node);
  pack->users.footprint += footprint;
  node.place_among_users = pack->users.nodes.size() - 1;
  node.packed_slots = count;
  node.pack = pack;
}

ReleaseScope::ReleaseScope() noexcept { ++open_scopes; }

ReleaseScope::~ReleaseScope() {
  if (--open_scopes > 0) return;
  while (!candidates.empty()) {
    const SharedPack pack = std::move(candidates.back());
    candidates.pop_back();
    try {
      if (is_mostly_unused(*pack)) compact(*pack);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the old pack still serves.
    }
  }
}

void release_leaf(Node& node, const Slot& slot) noexcept {
  const Pack& pack = *node.pack;
  pack.users.footprint -= Pack::footprint_of(pack[slot.packed]);
  if (is_mostly_unused(pack) && (candidates.empty() || candidates.back() != node.pack)) {
    try {
      candidates.push_back(node.pack);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a later release retries.
    }
  }
  if (--node.packed_slots > 0) return;
  pack.users.nodes[node.place_among_users] = nullptr;
  node.pack.reset();
}

void release_leaves(Node& node) noexcept {
  for (size_t i = 0; node.packed_slots > 0; ++i) {
    if (is_packed(node.slots[i])) release_leaf(node, node.slots[i]);
  }
}

}  // namespace fusee::detail::python::trees
