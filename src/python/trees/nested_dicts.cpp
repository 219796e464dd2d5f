#include "python/trees/nested_dicts.h"

#include "python/torch_tensors.h"
#include "python/trees/tree_value.h"

namespace fusee::detail::python::trees {
namespace {

// Spares the usual leaves a call of Python code.
bool is_surely_leaf(nb::handle value) {
  PyObject* object = value.ptr();
  return is_torch_tensor(value) || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
         PyList_CheckExact(object) || PyTuple_CheckExact(object) || PyUnicode_CheckExact(object);
}

void check_depth(const Node& node, int depth) {
  if (depth > deepest) refuse_depth();
  for (const Slot& slot : node.slots) {
    const Node* child = slot.object.is_valid() ? Node::from(slot.object) : nullptr;
    if (child != nullptr) check_depth(*child, depth + 1);
  }
}

nb::object convert(nb::handle dict, nb::handle entries_of, int depth) {
  if (depth > deepest) refuse_depth();
  std::vector<PyObject*> names;
  std::vector<Slot> slots;
  names.reserve(PyDict_GET_SIZE(dict.ptr()));
  slots.reserve(names.capacity());
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &name, &value) != 0;) {
    names.push_back(name);
    slots.push_back({nb::borrow(value)});
  }
  SharedKeys keys = Keys::of(names);
  for (Slot& slot : slots) {
    nb::object& child = slot.object;
    if (PyDict_CheckExact(child.ptr())) {
      child = convert(child, entries_of, depth + 1);
    } else if (!is_surely_leaf(child)) {
      const Node* subtree = node_in(child);
      if (subtree != nullptr) check_depth(*subtree, depth + 1);
      const nb::object entries = subtree != nullptr ? nb::none() : entries_of(child);
      child = PyDict_Check(entries.ptr()) ? convert(entries, entries_of, depth + 1) : stored(child);
    }
  }
  return Node::make(std::move(keys), std::move(slots));
}

bool has_only(const Node& node, PyTypeObject* type, bool unshared, int depth) {
  if (depth > deepest) refuse_depth();
  return std::ranges::all_of(node.slots, [&](const Slot& slot) {
    if (!slot.object.is_valid()) return false;
    const Node* child = Node::from(slot.object);
    return child != nullptr ? (!unshared || Py_REFCNT(slot.object.ptr()) == 1) &&
                                  has_only(*child, type, unshared, depth + 1)
                            : PyObject_TypeCheck(slot.object.ptr(), type) != 0;
  });
}

}  // namespace

nb::object node_from_dict(nb::handle dict, nb::handle entries_of) {
  if (!PyDict_Check(dict.ptr())) throw nb::type_error("Expected a dict.");
  return convert(dict, entries_of, 1);
}

bool has_only(nb::handle node, nb::handle type, bool unshared) {
  if (Node::from(node) == nullptr || !PyType_Check(type.ptr())) return false;
  return has_only(*Node::from(node), reinterpret_cast<PyTypeObject*>(type.ptr()), unshared, 1);
}

}  // namespace fusee::detail::python::trees
