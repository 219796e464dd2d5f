#include "python/trees/tree_value.h"

#include <utility>

#include "core/text.h"
#include "python/trees/slots.h"

namespace fusee::detail::python::trees {
namespace {

TreeValue& tree_of(PyObject* self) { return *reinterpret_cast<TreeValue*>(self); }

// Methods that fusee/tree/_value.py defines.
nb::handle attr_extern, get_leaves, set_leaves, delete_leaves;

// Looks in the class, because a key hides a method of the same name.
template <class... Arguments>
nb::object call_method(nb::handle name, nb::handle self, Arguments... arguments) {
  return nb::getattr(self.type(), name)(self, nb::handle(arguments)...);
}

nb::object child(PyObject* self, PyObject* key, int position) {
  const TreeValue& tree = tree_of(self);
  const nb::object held = nb::borrow(tree.node->handle());
  TorchState torch;
  nb::object value = tree.node->at(position, torch);
  if (Node::from(value) == nullptr) return value;
  nb::object subtree = TreeValue::make(nb::handle(self).type(), std::move(value));
  if (tree.constraint != nullptr) {
    tree_of(subtree.ptr()).constraint =
        nb::borrow(tree.constraint).attr("_below")(nb::handle(key)).release().ptr();
  }
  return subtree;
}

PyObject* create(PyTypeObject* type, PyObject* /*arguments*/, PyObject* /*names*/) {
  return object_slot([&] {
    return TreeValue::make(reinterpret_cast<PyObject*>(type), Node::make(Keys::of({}), {}));
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(tree_of(self).node);
  Py_VISIT(tree_of(self).constraint);
  return 0;
}

// A cycle through the node is broken there.
int clear(PyObject* self) {
  Py_CLEAR(tree_of(self).constraint);
  return 0;
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  clear(self);
  Py_XDECREF(tree_of(self).node);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* get_attribute(PyObject* self, PyObject* name) {
  const int position = PyUnicode_Check(name) ? tree_of(self).node->keys->find(name) : Keys::absent;
  if (position != Keys::absent) return object_slot([&] { return child(self, name, position); });
  PyObject* found = PyObject_GenericGetAttr(self, name);
  if (found != nullptr || PyErr_ExceptionMatches(PyExc_AttributeError) == 0) return found;
  PyErr_Clear();
  return object_slot([&] { return call_method(attr_extern, self, name); });
}

int assign(PyObject* self, PyObject* key, PyObject* value, PyObject* error_if_absent) {
  return status_slot([&] {
    const nb::object held = nb::borrow(tree_of(self).node->handle());
    Node& node = *Node::from(held);
    if (value != nullptr) return node.set(key, value);
    const int position = PyUnicode_Check(key) ? node.keys->find(key) : Keys::absent;
    if (position != Keys::absent) return node.erase(position);
    PyErr_SetObject(error_if_absent, key);
    throw nb::python_error();
  });
}

int set_attribute(PyObject* self, PyObject* name, PyObject* value) {
  return assign(self, name, value, PyExc_AttributeError);
}

PyObject* get_item(PyObject* self, PyObject* key) {
  return object_slot([&] {
    if (!PyUnicode_Check(key)) return call_method(get_leaves, self, key);
    const int position = tree_of(self).node->keys->find(key);
    if (position == Keys::absent) raise_missing_key(key);
    return child(self, key, position);
  });
}

int set_item(PyObject* self, PyObject* key, PyObject* value) {
  if (PyUnicode_Check(key)) return assign(self, key, value, PyExc_KeyError);
  return status_slot([&] {
    value != nullptr ? call_method(set_leaves, self, key, value)
                     : call_method(delete_leaves, self, key);
  });
}

Py_ssize_t length(PyObject* self) { return std::ssize(tree_of(self).node->slots); }

int contains(PyObject* self, PyObject* key) {
  return PySequence_Contains(tree_of(self).node->handle().ptr(), key);
}

PyObject* iterate(PyObject* self) { return PyObject_GetIter(tree_of(self).node->handle().ptr()); }

TreeValue& require_tree(nb::handle object) {
  if (TreeValue* tree = TreeValue::from(object)) return *tree;
  throw nb::type_error(cat("Expected a tree, not a ", class_name(object.type()), '.').c_str());
}

void attach(nb::handle object, nb::handle node, nb::handle constraint) {
  TreeValue& tree = require_tree(object);
  if (Node::from(node) == nullptr) throw nb::type_error("Expected a TreeStorage.");
  const nb::object old = nb::steal(std::exchange(tree.node, Node::from(node.inc_ref()))->handle());
  Py_XSETREF(tree.constraint, constraint.is_none() ? nullptr : constraint.inc_ref().ptr());
}

}  // namespace

nb::object TreeValue::make(nb::handle tree_class, nb::object node) {
  auto* wanted = reinterpret_cast<PyTypeObject*>(tree_class.ptr());
  if (!PyType_Check(tree_class.ptr()) || PyType_IsSubtype(wanted, type) == 0) {
    throw nb::type_error(cat(repr_of(tree_class), " is not a subclass of TreeValue.").c_str());
  }
  nb::object self = own(wanted->tp_alloc(wanted, 0));
  tree_of(self.ptr()).node = Node::from(node.release());
  return self;
}

void bind_tree_value(nb::module_& module) {
  attr_extern = PyUnicode_InternFromString("_attr_extern");
  get_leaves = PyUnicode_InternFromString("_get_leaves");
  set_leaves = PyUnicode_InternFromString("_set_leaves");
  delete_leaves = PyUnicode_InternFromString("_delete_leaves");
  PyType_Slot slots[] = {slot(Py_tp_new, create),
                         slot(Py_tp_dealloc, deallocate),
                         slot(Py_tp_traverse, traverse),
                         slot(Py_tp_clear, clear),
                         slot(Py_tp_getattro, get_attribute),
                         slot(Py_tp_setattro, set_attribute),
                         slot(Py_tp_iter, iterate),
                         slot(Py_mp_length, length),
                         slot(Py_mp_subscript, get_item),
                         slot(Py_mp_ass_subscript, set_item),
                         slot(Py_sq_contains, contains),
                         {}};
  TreeValue::type =
      define_type(module, {"fusee._core.TreeBase", sizeof(TreeValue), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots});
  module.def("attach_storage", attach, nb::arg(), nb::arg(), nb::arg().none());
  module.def(
      "storage_of", [](nb::handle tree) { return nb::borrow(require_tree(tree).node->handle()); },
      nb::arg().none());
  module.def("constraint_of", [](nb::handle tree) {
    PyObject* constraint = require_tree(tree).constraint;
    return nb::borrow(constraint != nullptr ? constraint : Py_None);
  });
  module.def(
      "as_tree",
      [](nb::handle tree_class, nb::handle value) {
        Node* node = node_in(value);
        return node != nullptr ? TreeValue::make(tree_class, nb::borrow(node->handle()))
                               : nb::borrow(value);
      },
      nb::arg(), nb::arg().none());
}

}  // namespace fusee::detail::python::trees
