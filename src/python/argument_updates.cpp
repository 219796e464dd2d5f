// The part of `Tree` that makes a call's changes to the containers among its arguments.

#include "core/text.h"
#include "fusee/error.h"
#include "python/tree.h"

namespace fusee::detail::python {

void Tree::collect_nodes(std::vector<const Tree*>& nodes) const {
  nodes.push_back(this);
  for (const Tree& child : children_) child.collect_nodes(nodes);
}

void Tree::link(size_t node, int same_as, bool prunes) {
  std::vector<const Tree*> nodes;
  collect_nodes(nodes);
  Tree& linked = const_cast<Tree&>(*nodes.at(node));
  if (prunes) linked = constant(nb::none(), linked.label_);
  linked.same_as_ = same_as;
}

void Tree::require_changeable(const Tree& argument, Objects objects) const {
  const nb::handle target = objects[same_as_];
  const bool is_read_only = argument.kind_ == Kind::list || argument.kind_ == Kind::tuple
                                ? !PyList_Check(target.ptr())
                                : is_mapping(target) && !nb::hasattr(target, "__setitem__");
  if (is_read_only) {
    throw InputError(cat("The model changes ", argument.label_, ", which is a ",
                         class_name(target.type()), " and cannot be changed."));
  }
  if (std::ranges::count(objects, target.ptr(), &nb::object::ptr) > 1) {
    throw InputError(cat("The model changes ", argument.label_,
                         ", which comes twice among the arguments. Pass a copy for one of them."));
  }
}

void Tree::refill(const Tree& argument, nb::object*& next, Objects objects) const {
  const nb::handle target = objects[same_as_];
  nb::list items;
  for (const Tree& child : children_) items.append(child.unflatten(next, nullptr, objects));
  if (kind_ == Kind::list) {
    if (PyList_SetSlice(target.ptr(), 0, PY_SSIZE_T_MAX, items.ptr()) != 0)
      throw nb::python_error();
    return;
  }
  // A null value deletes the entry. An object's own `__setattr__` has had its say during capture.
  const auto put = [&](nb::handle key, nb::handle value) {
    const int status = !is_mapping(target)
                           ? PyObject_GenericSetAttr(target.ptr(), key.ptr(), value.ptr())
                       : value.is_valid() ? PyObject_SetItem(target.ptr(), key.ptr(), value.ptr())
                                          : PyObject_DelItem(target.ptr(), key.ptr());
    if (status != 0) throw nb::python_error();
  };
  for (const nb::object& key : argument.keys_) {
    const auto is_kept = [&](const nb::object& other) { return other.equal(key); };
    if (std::ranges::none_of(keys_, is_kept)) put(argument.own_key(target, key), {});
  }
  for (size_t i = 0; i < keys_.size(); ++i) put(own_key(target, keys_[i]), items[i]);
}

}  // namespace fusee::detail::python
