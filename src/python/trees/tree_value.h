#pragma once

#include "python/trees/node.h"

namespace fusee::detail::python::trees {

// The base of every class of tree: a node, seen as an instance of that class.
struct TreeValue {
  PyObject ob_base;
  Node* node;            // Owned, and never null.
  PyObject* constraint;  // Owned, or null.

  static inline PyTypeObject* type = nullptr;

  // Null unless the object is a tree.
  static TreeValue* from(nb::handle object) {
    return PyObject_TypeCheck(object.ptr(), type) ? reinterpret_cast<TreeValue*>(object.ptr())
                                                  : nullptr;
  }

  // An instance of `tree_class`, whose constructor is not run.
  static nb::object make(nb::handle tree_class, nb::object node);
};

// The node of a tree, the object itself if it is a node, or else null.
inline Node* node_in(nb::handle object) {
  if (Node* node = Node::from(object)) return node;
  const TreeValue* tree = TreeValue::from(object);
  return tree != nullptr ? tree->node : nullptr;
}

void bind_tree_value(nb::module_& module);

}  // namespace fusee::detail::python::trees
