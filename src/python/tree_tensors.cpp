// The part of `Tree` that deals with tree tensors.

#include "python/tree.h"
#include "python/trees/tree_value.h"

namespace fusee::detail::python {

void Tree::become_tree_tensor() {
  std::vector<PyObject*> names;
  for (const nb::object& key : keys_) names.push_back(key.ptr());
  node_keys_ = trees::Keys::of(names);
  for (Tree& child : children_) child.may_be_packed_ = child.kind_ == Kind::tensor;
}

// Gives false, having done nothing, unless `tree` is a tree tensor with the right keys.
bool Tree::flatten_node(nb::handle tree, std::vector<nb::object>& leaves,
                        trees::PackedArguments& packed) const {
  const trees::TreeValue* value = trees::TreeValue::from(tree);
  if (value == nullptr || !node_keys_) return false;
  trees::Node& node = *value->node;
  const nb::object held = nb::borrow(node.handle());
  trees::Keys::intern(node.keys);
  const trees::SharedKeys keys = node.keys;
  const bool is_in_order = keys == node_keys_;
  const auto is_present = [&](nb::handle key) { return keys->find(key) != trees::Keys::absent; };
  if (!is_in_order &&
      (is_ordered_ || keys->size() != keys_.size() || !std::ranges::all_of(keys_, is_present))) {
    return false;
  }
  trees::TorchState torch;
  for (size_t i = 0; i < children_.size(); ++i) {
    node.require_keys(keys);
    const size_t position = is_in_order ? i : keys->find(keys_[i]);
    const trees::Slot& slot = node.slots[position];
    if (!slot.object.is_valid() && children_[i].kind_ == Kind::tensor) {
      packed.add(node.pack, slot.packed);
      leaves.emplace_back();
      continue;
    }
    nb::object child = node.at(position, torch);
    if (trees::Node::from(child) != nullptr) child = trees::TreeValue::make(tree.type(), child);
    children_[i].flatten(child, leaves, &packed);
  }
  return true;
}

nb::object Tree::build_tree_tensor(nb::object*& next, trees::PackedResults* packed,
                                   Objects objects) const {
  std::vector<trees::Slot> slots(children_.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    const nb::object child = children_[i].unflatten(next, packed, objects);
    slots[i] = child.is_valid() ? trees::Slot{trees::stored(child)} : packed->take();
  }
  nb::object node =
      trees::Node::make(node_keys_, std::move(slots), packed != nullptr ? packed->pack() : nullptr);
  // A class of tree tensors has a twin for the other kind of array.
  const bool are_numpy = packed != nullptr && packed->are_numpy();
  const bool may_differ = is_saved_ || are_numpy;
  return trees::TreeValue::make(may_differ ? object_.attr("_class_for")(are_numpy) : object_,
                                std::move(node));
}

}  // namespace fusee::detail::python
