#pragma once

#include "python/trees/keys.h"
#include "python/trees/torch_state.h"

namespace fusee::detail::python::trees {

// The most nodes on the way from a root to a leaf.
inline constexpr int deepest = 64;

// A leaf or a subtree. Without an object, it is leaf number `packed` of a pack.
struct Slot {
  nb::object object;
  int packed = -1;
  const void* checked = nullptr;  // See `TorchState::read`.
};

// One level of a tree: the Python object `TreeStorage`. Any number of trees and parents may share
// it. Python code, which may change it, runs only while its keys and slots agree.
struct Node {
  PyObject ob_base;
  SharedKeys keys;
  std::vector<Slot> slots;
  SharedPack pack;
  size_t packed_slots;
  size_t place_among_users;
  uint64_t last_search;

  static inline PyTypeObject* type = nullptr;
  static inline PyTypeObject* delayed_type = nullptr;  // Leaves that are computed when first read.
  static inline PyTypeObject* raw_type = nullptr;      // Wraps a dict that is to be a leaf.

  static nb::object make(SharedKeys keys, std::vector<Slot> slots, const SharedPack& pack = {});

  // Null unless the object is a node.
  static Node* from(nb::handle object) {
    return Py_IS_TYPE(object.ptr(), type) ? reinterpret_cast<Node*>(object.ptr()) : nullptr;
  }

  static bool is_delayed(nb::handle leaf) { return PyObject_TypeCheck(leaf.ptr(), delayed_type); }

  nb::handle handle() { return &ob_base; }

  // A child as users see it, which it stays from then on. May run Python code.
  nb::object at(size_t position, TorchState& torch) {
    const nb::object& object = slots[position].object;
    return object.is_valid() && !is_delayed(object) ? object : resolve(position, torch);
  }

  // Raises `ValueError` if the tree would contain itself or be too deep.
  void set(nb::handle key, nb::handle value);
  void erase(size_t position);
  void clear();

  // Raises `RuntimeError` if the keys are no longer those that a walk started with.
  void require_keys(const SharedKeys& expected) const;

 private:
  nb::object resolve(size_t position, TorchState& torch);
  Slot take(size_t position);
};

// What a node stores for a value: a tree's node, a raw dict itself, or else the value.
nb::object stored(nb::handle value);

[[noreturn]] void refuse_depth();

}  // namespace fusee::detail::python::trees
