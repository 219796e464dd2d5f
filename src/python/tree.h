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
  using Objects = std::span<const nb::object>;

  // The nesting of `value`, whose leaves are appended to `leaves`. `label` is its name in errors.
  static Tree of(nb::handle value, std::string label, std::vector<nb::object>& leaves);

  // A tree that takes `value` alone, whatever is in it.
  static Tree constant(nb::handle value, std::string label);

  // The tree of a saved model, with stand-ins (fusee/_saved.py) for the classes that it names.
  static Tree from_spec(const TreeSpec& spec, std::string label);

  // Appends what `value` has in the place of each leaf. Throws `InputError` if it is nested
  // otherwise, or if a constant differs. With `packed`, a tree tensor's packed leaves go there, and
  // an invalid object is appended for each. Or else `objects` may get what it has at every node.
  void flatten(nb::handle value, std::vector<nb::object>& leaves,
               trees::PackedArguments* packed = nullptr,
               std::vector<nb::object>* objects = nullptr) const;

  // Moves leaves out from `next` on, and advances it. An invalid one is the next of `packed`.
  // `objects` are those that `TreeSpec::same_as` numbers, or none to build each node anew.
  nb::object unflatten(nb::object*& next, trees::PackedResults* packed = nullptr,
                       Objects objects = {}) const;

  // For a tree of `Signature::updates`, and the node of its container among the arguments: throws
  // `InputError` unless that can be changed, and then gives it its new contents.
  void require_changeable(const Tree& argument, Objects objects) const;
  void refill(const Tree& argument, nb::object*& next, Objects objects) const;

  // Sets `same_as` of a node, counted depth first. If it `prunes`, the node has no leaves left.
  void link(size_t node, int same_as, bool prunes);

  // For a pickle.
  nb::tuple parts() const;
  static Tree of_parts(const nb::tuple& parts);

  // The same tree, with the first entry of each dictionary moved to its end.
  Tree with_keys_rotated() const;

  // From now on, `flatten` refuses a dictionary whose keys come in another order.
  void fix_key_order();

  // These set a leaf's fields of `TreeSpec`.
  Tree& leaf(const std::string& label);
  void fix_layout(std::vector<int> axes);
  void fix_dtype() { exact_dtype_ = true; }
  void keep_on_host() { on_host_ = true; }

  void collect_nodes(std::vector<const Tree*>& nodes) const;
  void collect_leaves(std::vector<const Tree*>& leaves) const;
  Kind kind() const { return kind_; }
  int same_as() const { return same_as_; }
  bool is_on_host() const { return on_host_ || kind_ == Kind::number; }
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
                       trees::PackedArguments* packed, std::vector<nb::object>* objects) const;
  nb::object own_key(nb::handle container, nb::handle key) const;
  nb::object build(nb::object*& next, trees::PackedResults* packed, Objects objects) const;
  nb::object build_sequence(nb::object*& next, trees::PackedResults* packed, Objects objects) const;
  nb::object build_mapping(nb::object*& next, trees::PackedResults* packed, Objects objects) const;
  nb::object build_tree_tensor(nb::object*& next, trees::PackedResults* packed,
                               Objects objects) const;

  Kind kind_ = Kind::constant;
  bool is_ordered_ = false;
  bool exact_dtype_ = false;
  bool on_host_ = false;
  int same_as_ = -1;
  std::vector<int> axes_;
  bool is_saved_ = false;  // Whether `object_` is a stand-in.
  bool may_be_packed_ = false;
  trees::SharedKeys node_keys_;  // Those of a tree tensor; null for anything else.
  std::string label_;
  nb::object object_;  // A constant, a container's class if not the plain one, or `float`.
  std::vector<nb::object> keys_;
  std::vector<Tree> children_;
};

bool is_mapping(nb::handle value);

// A list of a container's keys or positions, each with its item. None for a leaf or a constant.
nb::object entries_of(nb::handle value);

}  // namespace fusee::detail::python
