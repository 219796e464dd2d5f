#include "python/trees/node.h"

#include <stdexcept>
#include <utility>

#include "core/text.h"
#include "python/trees/compaction.h"
#include "python/trees/tree_value.h"

namespace fusee::detail::python::trees {
namespace {

// A node that several parents share is searched once.
void check_below(Node& node, const Node& parent, uint64_t search, int depth) {
  if (&node == &parent) throw nb::value_error("A tree cannot contain itself: that is a cycle.");
  if (depth > deepest) refuse_depth();
  if (std::exchange(node.last_search, search) == search) return;
  for (const Slot& slot : node.slots) {
    Node* child = slot.object.is_valid() ? Node::from(slot.object) : nullptr;
    if (child != nullptr) check_below(*child, parent, search, depth + 1);
  }
}

}  // namespace

nb::object Node::make(SharedKeys keys, std::vector<Slot> slots, const SharedPack& pack) {
  Node* node = PyObject_GC_New(Node, type);
  if (node == nullptr) throw nb::python_error();
  node->packed_slots = 0;
  node->last_search = 0;
  std::construct_at(&node->keys, std::move(keys));
  std::construct_at(&node->slots, std::move(slots));
  std::construct_at(&node->pack);
  PyObject_GC_Track(node);
  nb::object made = nb::steal(node->handle());
  if (pack) hold_pack(*node, pack);
  return made;
}

Slot Node::take(size_t position) {
  Slot old = std::exchange(slots[position], Slot{nb::none()});
  if (!old.object.is_valid()) release_leaf(*this, old);
  return old;
}

nb::object Node::resolve(size_t position, TorchState& torch) {
  const nb::object key = nb::borrow((*keys)[position]);
  const Slot before = slots[position];
  const SharedPack source = pack;
  nb::object value = before.object.is_valid() ? stored(before.object.attr("value")())
                                              : torch.make_leaf(*source, before.packed);
  // Meanwhile another thread, or the delayed function, may have changed this node.
  const int now = keys->find(key);
  if (now == Keys::absent) return value;
  if (!slots[now].object.is(before.object)) return at(now, torch);
  set(key, value);
  return value;
}

void Node::set(nb::handle key, nb::handle value) {
  nb::object object = stored(value);
  if (Node* child = from(object)) {
    static uint64_t searches = 0;
    check_below(*child, *this, ++searches, 2);
  }
  const int position = PyUnicode_Check(key.ptr()) ? keys->find(key) : Keys::absent;
  if (position == Keys::absent) {
    Keys::append(keys, key);
    slots.push_back({std::move(object)});
    return;
  }
  const ReleaseScope releasing;
  const Slot old = take(position);
  slots[position].object = std::move(object);
}

void Node::erase(size_t position) {
  const ReleaseScope releasing;
  Keys::erase(keys, position);
  const Slot old = take(position);
  slots.erase(slots.begin() + static_cast<ptrdiff_t>(position));
}

void Node::clear() {
  const ReleaseScope releasing;
  const SharedPack held = pack;  // Freeing it may run Python code, so that comes last.
  keys = Keys::of({});
  release_leaves(*this);
  const std::vector<Slot> old = std::exchange(slots, {});
}

void Node::require_keys(const SharedKeys& expected) const {
  if (keys != expected) throw std::runtime_error("A tree's keys changed while it was being read.");
}

nb::object stored(nb::handle value) {
  if (const TreeValue* tree = TreeValue::from(value)) return nb::borrow(tree->node->handle());
  if (PyObject_TypeCheck(value.ptr(), Node::raw_type)) return value.attr("value")();
  return nb::borrow(value);
}

void refuse_depth() {
  throw nb::value_error(
      cat("The tree has a cycle, or is nested past the greatest depth, ", deepest, '.').c_str());
}

}  // namespace fusee::detail::python::trees
