#include "python/tree.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "core/text.h"
#include "fusee/error.h"
#include "python/numpy_arrays.h"
#include "python/saved_text.h"
#include "python/torch_tensors.h"
#include "python/trees/tree_value.h"

namespace fusee::detail::python {
namespace {

constexpr int deepest = 64;

// What the name of a tree tensor's class starts with in a file.
constexpr std::string_view tree_package = "fusee.tree.";

bool is_instance(nb::handle value, const char* module, const char* name) {
  const nb::handle found = imported(module);
  return found.is_valid() && nb::isinstance(value, found.attr(name));
}

bool is_sequence(nb::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

nb::object float_class() { return nb::borrow(nb::float_(0.0).type()); }

bool is_symbolic(nb::handle value) {
  return is_instance(value, "torch", "SymInt") || is_instance(value, "torch", "SymFloat") ||
         is_instance(value, "torch", "SymBool");
}

nb::object slot_names(nb::handle value) {
  return nb::module_::import_("copyreg").attr("_slotnames")(value.type());
}

// Whether an object is no more than its attributes, as a dataclass or a key-value cache is.
bool is_record(nb::handle value) {
  if (PyCallable_Check(value.ptr()) != 0) return false;
  if (Py_TYPE(value.ptr())->tp_new != PyBaseObject_Type.tp_new) {
    return is_instance(value, "types", "SimpleNamespace");
  }
  return nb::hasattr(value, "__dict__") || nb::len(slot_names(value)) > 0;
}

nb::object attributes_of(nb::handle record) {
  if (nb::hasattr(record, "__dict__")) return record.attr("__dict__");
  nb::dict attributes;
  for (nb::handle name : slot_names(record)) {
    if (nb::hasattr(record, name)) attributes[name] = record.attr(name);
  }
  return attributes;
}

// Code, such as a module that is passed as an argument, may hold weights.
bool hides_tensors(nb::handle value, int depth = 4) {
  if (is_torch_tensor(value) || is_numpy_array(value)) return true;
  if (depth == 0 || PyObject_IS_GC(value.ptr()) == 0 || PyCallable_Check(value.ptr()) != 0 ||
      PyModule_Check(value.ptr())) {
    return false;
  }
  const nb::object parts = nb::module_::import_("gc").attr("get_referents")(value);
  return std::any_of(parts.begin(), parts.end(),
                     [&](nb::handle part) { return hides_tensors(part, depth - 1); });
}

// What later values are compared with, which its owner must not be able to change.
nb::object frozen(nb::handle value) {
  const bool may_change = PySet_Check(value.ptr()) || PyByteArray_Check(value.ptr()) ||
                          is_instance(value, "collections", "deque");
  return may_change ? nb::module_::import_("copy").attr("copy")(value) : nb::borrow(value);
}

// Stricter than `==`: 1, 1.0 and True promote differently, and 0.0 and -0.0 divide differently.
bool same_constant(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (PyFloat_Check(a.ptr()) && PyFloat_Check(b.ptr())) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a.ptr())) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b.ptr()));
  }
  if (!a.type().is(b.type()) || is_torch_tensor(a) || is_numpy_array(a)) return false;
  const int equal = PyObject_RichCompareBool(a.ptr(), b.ptr(), Py_EQ);
  if (equal < 0) PyErr_Clear();
  return equal == 1;
}

std::string brief(nb::handle value) {
  if (is_torch_tensor(value) || is_numpy_array(value)) return "a tensor";
  const std::string text = repr_of(value);
  return text.size() <= 60 ? text : cat("a ", class_name(value.type()));
}

std::string reprs(nb::handle items) { return repr_of(own(PySequence_List(items.ptr()))); }

// A file has only the name of a key such as `torch.float32` or an enum's member.
nb::object key_named(nb::handle mapping, nb::handle name) {
  for (nb::handle key : mapping) {
    if (is_named_by(key, name)) return nb::borrow(key);
  }
  return {};
}

// Those of a named tuple, or of one of PyTorch's `return_types`.
std::vector<std::string> field_names(nb::handle type, size_t count) {
  std::vector<std::string> names;
  for (nb::handle name : nb::getattr(type, "__match_args__", nb::tuple())) {
    names.push_back(text_of(name));
  }
  if (names.size() != count) names.clear();
  return names;
}

}  // namespace

bool is_mapping(nb::handle value) {
  return PyDict_Check(value.ptr()) || trees::TreeValue::from(value) != nullptr ||
         is_instance(value, "collections.abc", "Mapping");
}

nb::object entries_of(nb::handle value) {
  if (is_torch_tensor(value) || is_numpy_array(value) || is_symbolic(value)) return nb::none();
  nb::list pairs;
  if (is_sequence(value)) {
    for (nb::handle item : value) pairs.append(nb::make_tuple(pairs.size(), item));
    return pairs;
  }
  if (!is_mapping(value) && !is_record(value)) return nb::none();
  const nb::object entries = is_mapping(value) ? nb::borrow(value) : attributes_of(value);
  for (nb::handle key : entries) pairs.append(nb::make_tuple(key, entries[key]));
  return pairs;
}

Tree Tree::of(nb::handle value, std::string label, std::vector<nb::object>& leaves) {
  return {value, std::move(label), leaves, 0};
}

Tree Tree::constant(nb::handle value, std::string label) {
  Tree tree;
  tree.label_ = std::move(label);
  tree.object_ = nb::borrow(value);
  return tree;
}

Tree Tree::from_spec(const TreeSpec& spec, std::string label) {
  Tree tree;
  tree.kind_ = spec.kind;
  tree.is_saved_ = true;
  tree.is_ordered_ = spec.ordered;
  tree.axes_ = spec.axes;
  tree.exact_dtype_ = spec.exact_dtype;
  tree.on_host_ = spec.on_host;
  tree.same_as_ = spec.same_as;
  tree.label_ = std::move(label);
  const bool has_entries = spec.kind == Kind::dict || spec.kind == Kind::record;
  nb::list keys;
  for (const std::string& key : spec.keys) keys.append(nb::str(key.data(), key.size()));
  for (const int at : spec.literal_keys) {
    if (has_entries) keys[at] = saved_value(spec.keys[at]);
  }
  for (size_t i = 0; i < spec.children.size(); ++i) {
    std::string step = cat('[', i, ']');
    if (has_entries) {
      tree.keys_.emplace_back(keys[i]);
      step = spec.kind == Kind::dict ? cat('[', repr_of(tree.keys_[i]), ']')
                                     : cat('.', printable(spec.keys[i]));
    }
    tree.children_.push_back(from_spec(spec.children[i], tree.label_ + step));
  }
  const auto stand_in = [](const char* name) -> nb::object {
    return nb::module_::import_("fusee._saved").attr(name);
  };
  if (spec.kind == Kind::constant) {
    tree.object_ = saved_value(spec.text);
  } else if (spec.kind == Kind::number && spec.text == "float") {
    tree.object_ = float_class();
  } else if (spec.kind == Kind::dict && spec.text.starts_with(tree_package) &&
             spec.literal_keys.empty()) {
    tree.object_ = stand_in("tree_class")(nb::str(spec.text.data(), spec.text.size()));
    tree.become_tree_tensor();
  } else if (spec.kind == Kind::record || (has_entries && !spec.text.empty())) {
    tree.object_ = stand_in("Record");
  } else if (spec.kind == Kind::tuple && !spec.keys.empty()) {
    tree.object_ = stand_in("tuple_class")(nb::str(spec.text.data(), spec.text.size()), keys);
  }
  return tree;
}

Tree::Tree(nb::handle value, std::string label, std::vector<nb::object>& leaves, int depth)
    : label_(std::move(label)) {
  if (depth > deepest) {
    throw UnsupportedError(cat(label_.substr(0, label_.find_first_of("[.")),
                               " contains itself, or is nested more than ", deepest, " deep."));
  }
  const auto add = [&](nb::handle child, const std::string& step) {
    children_.push_back(Tree(child, label_ + step, leaves, depth + 1));
  };
  if (is_torch_tensor(value) || is_numpy_array(value) || is_symbolic(value)) {
    kind_ = is_symbolic(value) ? Kind::number : Kind::tensor;
    if (kind_ == Kind::number && nb::hasattr(value, "takes_floats_alone")) object_ = float_class();
    leaves.push_back(nb::borrow(value));
  } else if (is_sequence(value)) {
    kind_ = PyTuple_Check(value.ptr()) ? Kind::tuple : Kind::list;
    if (!PyTuple_CheckExact(value.ptr()) && !PyList_CheckExact(value.ptr())) {
      object_ = nb::borrow(value.type());
    }
    for (nb::handle item : value) add(item, cat('[', children_.size(), ']'));
  } else if (is_mapping(value) || is_record(value)) {
    kind_ = is_mapping(value) ? Kind::dict : Kind::record;
    // A `defaultdict` cannot be made from its entries alone.
    if (!PyDict_CheckExact(value.ptr()) && !is_instance(value, "collections", "defaultdict")) {
      object_ = nb::borrow(value.type());
    }
    const nb::object entries = kind_ == Kind::dict ? nb::borrow(value) : attributes_of(value);
    for (nb::handle key : entries) {
      keys_.push_back(nb::borrow(key));
      add(nb::object(entries[key]),
          kind_ == Kind::dict ? cat('[', repr_of(key), ']') : cat('.', printable(text_of(key))));
    }
    if (trees::TreeValue::from(value) != nullptr) become_tree_tensor();
  } else if (hides_tensors(value)) {
    throw UnsupportedError(cat(label_, " is a ", class_name(value.type()), " that holds tensors. ",
                               "Keep them in a tuple, a list, a dictionary or a dataclass."));
  } else {
    object_ = frozen(value);
  }
}

Tree Tree::with_keys_rotated() const {
  Tree tree = *this;
  for (Tree& child : tree.children_) child = child.with_keys_rotated();
  if (kind_ == Kind::dict && !keys_.empty()) {
    std::ranges::rotate(tree.keys_, tree.keys_.begin() + 1);
    std::ranges::rotate(tree.children_, tree.children_.begin() + 1);
    if (node_keys_) tree.become_tree_tensor();
  }
  return tree;
}

nb::tuple Tree::parts() const {
  const nb::tuple object = object_.is_valid() ? nb::make_tuple(object_) : nb::tuple();
  return nb::make_tuple(static_cast<int>(kind_), label_, object, keys_, children_,
                        node_keys_ != nullptr, on_host_, same_as_);
}

Tree Tree::of_parts(const nb::tuple& parts) {
  Tree tree;
  tree.kind_ = static_cast<Kind>(nb::cast<int>(parts[0]));
  tree.label_ = text_of(parts[1]);
  for (nb::handle object : parts[2]) tree.object_ = nb::borrow(object);
  for (nb::handle key : parts[3]) tree.keys_.push_back(nb::borrow(key));
  for (nb::handle child : parts[4]) tree.children_.push_back(nb::cast<const Tree&>(child));
  if (nb::cast<bool>(parts[5])) tree.become_tree_tensor();
  tree.on_host_ = nb::cast<bool>(parts[6]);
  tree.same_as_ = nb::cast<int>(parts[7]);
  return tree;
}

Tree& Tree::leaf(const std::string& label) {
  std::vector<const Tree*> leaves;
  collect_leaves(leaves);
  const auto found = std::ranges::find(leaves, label, &Tree::label_);
  if (found == leaves.end()) throw Error(cat("There is no leaf ", label, '.'));
  return const_cast<Tree&>(**found);
}

void Tree::fix_layout(std::vector<int> axes) {
  is_ordered_ = true;
  if (!std::ranges::is_sorted(axes)) axes_ = std::move(axes);
}

void Tree::fix_key_order() {
  if (kind_ == Kind::dict) is_ordered_ = true;
  for (Tree& child : children_) child.fix_key_order();
}

void Tree::flatten(nb::handle value, std::vector<nb::object>& leaves,
                   trees::PackedArguments* packed, std::vector<nb::object>* objects) const {
  if (objects != nullptr) objects->push_back(nb::borrow(value));
  const auto refuse = [&](const std::string& expected) {
    throw InputError(
        cat(label_, " is ", brief(value), ", but the model was compiled for ", expected));
  };
  switch (kind_) {
    case Kind::tensor:
    case Kind::number:
      leaves.push_back(nb::borrow(value));
      return;
    case Kind::constant:
      if (same_constant(value, object_) || (is_saved_ && is_named_by(value, object_))) return;
      return refuse(cat(brief(object_), ".\nCompile with an example that has the value you need."));
    case Kind::tuple:
    case Kind::list:
      if (!is_sequence(value)) return refuse(cat("a sequence of ", children_.size(), " items."));
      for (size_t i = 0;; ++i) {
        // Comparing a constant runs Python code, which may change a list.
        if (const size_t count = Py_SIZE(value.ptr()); count != children_.size()) {
          throw InputError(cat(label_, " has ", count, " items, but the model was compiled for ",
                               children_.size(), '.'));
        }
        if (i == children_.size()) return;
        children_[i].flatten(nb::borrow(PySequence_Fast_GET_ITEM(value.ptr(), i)), leaves, packed,
                             objects);
      }
    case Kind::dict:
      if (!is_mapping(value)) return refuse("a dictionary.");
      if (packed != nullptr && flatten_node(value, leaves, *packed)) return;
      return flatten_entries(value, leaves, packed, objects);
    case Kind::record:
      if (is_saved_) {
        if (is_mapping(value)) return flatten_entries(value, leaves, packed, objects);
        if (!is_record(value)) return refuse("an object with attributes, or a dictionary of them.");
      } else if (!value.type().is(object_)) {
        return refuse(cat("a ", class_name(object_), '.'));
      }
      return flatten_entries(attributes_of(value), leaves, packed, objects);
  }
}

void Tree::flatten_entries(nb::handle mapping, std::vector<nb::object>& leaves,
                           trees::PackedArguments* packed, std::vector<nb::object>* objects) const {
  bool fits = nb::len(mapping) == keys_.size();
  for (size_t i = 0; fits && i < keys_.size(); ++i) {
    nb::object key = keys_[i];
    fits = PySequence_Contains(mapping.ptr(), key.ptr()) == 1;
    if (!fits && is_saved_) {
      PyErr_Clear();
      key = key_named(mapping, key);
      fits = key.is_valid();
    }
    if (fits)
      children_[i].flatten(own(PyObject_GetItem(mapping.ptr(), key.ptr())), leaves, packed,
                           objects);
  }
  if (fits && !is_ordered_) return;
  PyErr_Clear();
  nb::list expected;
  for (const nb::object& key : keys_) expected.append(key);
  if (fits) {
    if (own(PySequence_List(mapping.ptr())).equal(expected)) return;
    throw InputError(cat(label_, " has its keys in the order ", reprs(mapping), ", but the model ",
                         "depends on their order and was compiled for ", reprs(expected), '.'));
  }
  throw InputError(cat(label_, kind_ == Kind::dict ? " has the keys " : " has the attributes ",
                       reprs(mapping), ", but the model was compiled for ", reprs(expected), '.'));
}

// The caller's own key for one that a file only names.
nb::object Tree::own_key(nb::handle container, nb::handle key) const {
  const nb::object named =
      is_saved_ && is_mapping(container) ? key_named(container, key) : nb::object();
  return named.is_valid() ? named : nb::borrow(key);
}

nb::object Tree::unflatten(nb::object*& next, trees::PackedResults* packed, Objects objects) const {
  nb::object built = build(next, packed, objects);
  return same_as_ < 0 || objects.empty() ? built : objects[same_as_];
}

nb::object Tree::build(nb::object*& next, trees::PackedResults* packed, Objects objects) const {
  switch (kind_) {
    case Kind::tensor:
    case Kind::number:
      return std::move(*next++);
    case Kind::constant:
      return object_;
    case Kind::tuple:
    case Kind::list:
      return build_sequence(next, packed, objects);
    default:
      return node_keys_ ? build_tree_tensor(next, packed, objects)
                        : build_mapping(next, packed, objects);
  }
}

nb::object Tree::build_sequence(nb::object*& next, trees::PackedResults* packed,
                                Objects objects) const {
  const auto count = static_cast<Py_ssize_t>(children_.size());
  nb::object items = own(kind_ == Kind::tuple ? PyTuple_New(count) : PyList_New(count));
  for (Py_ssize_t i = 0; i < count; ++i) {
    PySequence_Fast_ITEMS(items.ptr())[i] =
        children_[i].unflatten(next, packed, objects).release().ptr();
  }
  if (!object_.is_valid()) return items;
  return nb::hasattr(object_, "_make") ? object_.attr("_make")(items) : object_(items);
}

nb::object Tree::build_mapping(nb::object*& next, trees::PackedResults* packed,
                               Objects objects) const {
  if (kind_ == Kind::record && !is_saved_) {
    nb::object record = object_.attr("__new__")(object_);
    for (size_t i = 0; i < keys_.size(); ++i) {
      const nb::object child = children_[i].unflatten(next, packed, objects);
      if (nb::hasattr(record, "__dict__")) {
        record.attr("__dict__")[keys_[i]] = child;
      } else if (PyObject_GenericSetAttr(record.ptr(), keys_[i].ptr(), child.ptr()) != 0) {
        throw nb::python_error();
      }
    }
    return record;
  }
  // The output classes of transformers are dataclasses that have a key for each field not None.
  const bool has_fields = object_.is_valid() && nb::hasattr(object_, "__dataclass_fields__");
  nb::dict entries;
  if (has_fields) {
    for (nb::handle name : object_.attr("__dataclass_fields__")) entries[name] = nb::none();
  }
  for (size_t i = 0; i < keys_.size(); ++i)
    entries[keys_[i]] = children_[i].unflatten(next, packed, objects);
  if (!object_.is_valid()) return entries;
  return has_fields ? object_(**entries) : object_(entries);
}

void Tree::collect_leaves(std::vector<const Tree*>& leaves) const {
  if (kind_ == Kind::tensor || kind_ == Kind::number) leaves.push_back(this);
  for (const Tree& child : children_) child.collect_leaves(leaves);
}

TreeSpec Tree::spec() const {
  TreeSpec spec{.kind = kind_,
                .ordered = is_ordered_,
                .axes = axes_,
                .exact_dtype = exact_dtype_,
                .on_host = on_host_,
                .same_as = same_as_};
  if (object_.is_valid()) {
    spec.text = kind_ == Kind::constant ? saved_text(object_) : class_name(object_);
    if (node_keys_) spec.text.insert(0, tree_package);
    if (kind_ == Kind::tuple) spec.keys = field_names(object_, children_.size());
  }
  for (const nb::object& key : keys_) {
    const bool is_string = PyUnicode_CheckExact(key.ptr());
    if (!is_string) spec.literal_keys.push_back(static_cast<int>(spec.keys.size()));
    spec.keys.push_back(is_string ? text_of(key) : saved_text(key));
  }
  for (const Tree& child : children_) spec.children.push_back(child.spec());
  return spec;
}

bool Tree::operator==(const Tree& other) const {
  if (kind_ != other.kind_ || same_as_ != other.same_as_ || on_host_ != other.on_host_ ||
      object_.is_valid() != other.object_.is_valid())
    return false;
  return (!object_.is_valid() || same_constant(object_, other.object_)) &&
         std::ranges::equal(keys_, other.keys_, same_constant) && children_ == other.children_;
}

}  // namespace fusee::detail::python
