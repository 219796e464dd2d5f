#pragma once

#include <span>
#include <vector>

#include "core/tree_spec.h"
#include "python/objects.h"
#include "python/trees/model_leaves.h"

namespace fusee::detail::python {

// A `TreeSpec` with the Python classes, keys and constants that it only names.
class Tree {
 public:
  using Kind = TreeSpec::Kind;

  // The nesting of `value`, whose leaves are appended to `leaves`. `label` is its name in errors.
  static Tree of(nb::handle value, std::string label, std::vector<nb::object>& leaves);

  // A tree that takes `value` alone, whatever is in it.
  static Tree constant(nb::handle value, std::string label);

  // The tree of a saved model, with stand-ins (fusee/_saved.py) for the classes that it names.
  static Tree from_spec(const TreeSpec& spec, std::string label);

  // Appends what `value` has in the place of each leaf. Throws `InputError` if it is nested
  // otherwise, or if a constant differs. With `packed`, a tree tensor's packed leaves go there, and
  // an invalid object is appended for each.
  void flatten(nb::handle value, std::vector<nb::object>& leaves,
               trees::PackedArguments* packed = nullptr) const;

  // Moves leaves out from `next` on, and advances it. An invalid one is the next of `packed`.
  nb::object unflatten(nb::object*& next, trees::PackedResults* packed = nullptr) const;

  // The same tree, with the first entry of each dictionary moved to its end.
  Tree with_keys_rotated() const;

  // From now on, `flatten` refuses a dictionary whose keys come in another order.
  void fix_key_order();

  // From now on, the tensor with this label has to be dense.
  void fix_layout(const std::string& label);

  void collect_leaves(std::vector<const Tree*>& leaves) const;
  Kind kind() const { return kind_; }
  // Whether this is a float in whose place an int would give the model's results other types.
  bool takes_floats_alone() const { return kind_ == Kind::number && object_.is_valid(); }
  // Whether this is a tensor whose parent is a tree tensor.
  bool may_be_packed() const { return may_be_packed_; }
  const std::string& label() const { return label_; }
  TreeSpec spec() const;
  bool operator==(const Tree& other) const;

 private:
  Tree(nb::handle value, std::string label, std::vector<nb::object>& leaves, int depth);
  Tree() = default;

  void become_tree_tensor();
  bool flatten_node(nb::handle tree, std::vector<nb::object>& leaves,
                    trees::PackedArguments& packed) const;
  void flatten_entries(nb::handle mapping, std::vector<nb::object>& leaves,
                       trees::PackedArguments* packed) const;
  nb::object build_sequence(nb::object*& next, trees::PackedResults* packed) const;
  nb::object build_mapping(nb::object*& next, trees::PackedResults* packed) const;
  nb::object build_tree_tensor(nb::object*& next, trees::PackedResults* packed) const;

  Kind kind_ = Kind::constant;
  bool is_ordered_ = false;
  bool is_saved_ = false;  // Whether `object_` is a stand-in.
  bool may_be_packed_ = false;
  trees::SharedKeys node_keys_;  // Those of a tree tensor; null for anything else.
  std::string label_;
  nb::object object_;  // A constant, a container's class if not the plain one, or `float`.
  std::vector<nb::object> keys_;
  std::vector<Tree> children_;
};

}  // namespace fusee::detail::python
