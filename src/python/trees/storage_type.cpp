#include "python/trees/storage_type.h"

#include "python/trees/compaction.h"
#include "python/trees/slots.h"

namespace fusee::detail::python::trees {
namespace {

Node& node_of(PyObject* self) { return *reinterpret_cast<Node*>(self); }

int position_of(const Node& node, PyObject* key) {
  return PyUnicode_Check(key) ? node.keys->find(key) : Keys::absent;
}

size_t existing(const Node& node, PyObject* key) {
  const int position = position_of(node, key);
  if (position == Keys::absent) raise_missing_key(key);
  return position;
}

nb::object fill(Node& node, nb::handle entries) {
  for (nb::handle item : own(PyMapping_Items(entries.ptr()))) node.set(item[0], item[1]);
  return nb::none();
}

PyObject* create(PyTypeObject* /*type*/, PyObject* arguments, PyObject* /*names*/) {
  PyObject* entries = nullptr;
  if (PyArg_ParseTuple(arguments, "|O!:TreeStorage", &PyDict_Type, &entries) == 0) return nullptr;
  return object_slot([&] {
    nb::object self = Node::make(Keys::of({}), {});
    if (entries != nullptr) fill(node_of(self.ptr()), entries);
    return self;
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  for (const Slot& slot : node_of(self).slots) Py_VISIT(slot.object.ptr());
  return 0;
}

int clear(PyObject* self) {
  return status_slot([&] { node_of(self).clear(); });
}

void destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Node& node = node_of(self);
  const ReleaseScope releasing;
  release_leaves(node);
  std::destroy_at(&node.slots);
  std::destroy_at(&node.pack);
  std::destroy_at(&node.keys);
  PyObject_GC_Del(self);
  Py_DECREF(type);
}

// A node does not know its parents, so assignments at the bottom can make a chain of any length.
void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Py_TRASHCAN_BEGIN(self, deallocate) destroy(self);
  Py_TRASHCAN_END
}

Py_ssize_t length(PyObject* self) { return std::ssize(node_of(self).slots); }

int contains(PyObject* self, PyObject* key) {
  return position_of(node_of(self), key) == Keys::absent ? 0 : 1;
}

PyObject* get_item(PyObject* self, PyObject* key) {
  return object_slot([&] {
    TorchState torch;
    return node_of(self).at(existing(node_of(self), key), torch);
  });
}

int set_item(PyObject* self, PyObject* key, PyObject* value) {
  Node& node = node_of(self);
  return status_slot(
      [&] { value != nullptr ? node.set(key, value) : node.erase(existing(node, key)); });
}

PyObject* keys(PyObject* self, PyObject* /*unused*/) {
  return object_slot([&] {
    const SharedKeys held = node_of(self).keys;
    nb::list names;
    for (size_t i = 0; i < held->size(); ++i) names.append((*held)[i]);
    return names;
  });
}

PyObject* iterate(PyObject* self) {
  return object_slot([&] { return own(PyObject_GetIter(own(keys(self, nullptr)).ptr())); });
}

nb::object entries_of(Node& node, bool keeps_delayed) {
  // Otherwise a delayed leaf that walks this node would seem to have changed its keys.
  Keys::intern(node.keys);
  const SharedKeys held = node.keys;
  TorchState torch;
  nb::dict entries;
  for (size_t i = 0; i < held->size(); ++i) {
    node.require_keys(held);
    const nb::object object = node.slots[i].object;
    entries[(*held)[i]] = keeps_delayed && object.is_valid() ? object : node.at(i, torch);
  }
  return entries;
}

PyObject* detach(PyObject* self, PyObject* /*unused*/) {
  return object_slot([&] { return entries_of(node_of(self), true); });
}

PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
  return object_slot([&] {
    return nb::make_tuple(nb::handle(self).type(), nb::tuple(), entries_of(node_of(self), false));
  });
}

PyObject* set_state(PyObject* self, PyObject* entries) {
  return object_slot([&] { return fill(node_of(self), entries); });
}

PyObject* clear_method(PyObject* self, PyObject* /*unused*/) {
  return clear(self) == 0 ? Py_NewRef(Py_None) : nullptr;
}

}  // namespace

void bind_storage(nb::module_& module) {
  static PyMethodDef methods[] = {
      {"keys", keys, METH_NOARGS, "A list of the keys."},
      {"detach", detach, METH_NOARGS, "A dict of the children, with delayed ones left delayed."},
      {"clear", clear_method, METH_NOARGS, "Removes every child."},
      {"__reduce__", reduce, METH_NOARGS},
      {"__setstate__", set_state, METH_O},
      {}};
  static char doc[] = "One level of a tree: a mapping from strings to leaves and further levels.";
  PyType_Slot slots[] = {{Py_tp_doc, doc},
                         {Py_tp_methods, methods},
                         slot(Py_tp_new, create),
                         slot(Py_tp_dealloc, deallocate),
                         slot(Py_tp_traverse, traverse),
                         slot(Py_tp_clear, clear),
                         slot(Py_tp_iter, iterate),
                         slot(Py_mp_length, length),
                         slot(Py_mp_subscript, get_item),
                         slot(Py_mp_ass_subscript, set_item),
                         slot(Py_sq_contains, contains),
                         {}};
  Node::type = define_type(
      module, {"fusee._core.TreeStorage", sizeof(Node), 0,
               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE, slots});
  PyType_Slot none[] = {{}};
  const unsigned base = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE;
  Node::delayed_type = define_type(module, {"fusee._core.DelayedLeaf", 0, 0, base, none});
  Node::raw_type = define_type(module, {"fusee._core.RawLeaf", 0, 0, base, none});
}

}  // namespace fusee::detail::python::trees
