#include "python/trees/bind.h"

#include "python/torch_tensors.h"
#include "python/trees/nested_dicts.h"
#include "python/trees/packed_calls.h"
#include "python/trees/storage_type.h"
#include "python/trees/tree_value.h"
#include "python/trees/typical_rows.h"

namespace fusee::detail::python::trees {
namespace {

nb::object call_plainly(LeafCall& call) {
  std::vector<PyObject*> values;
  for (const nb::object& column : call.columns()) values.push_back(column.ptr());
  return call(values);
}

nb::object wrapped(nb::handle tree_class, nb::object node) {
  return tree_class.is_none() ? std::move(node) : TreeValue::make(tree_class, std::move(node));
}

nb::object map_leaves(nb::handle tree_class, nb::handle function, const nb::tuple& arguments,
                      nb::handle keywords, const Rules& rules) {
  LeafCall call(function, arguments, keywords, rules);
  if (!call.has_trees()) return call_plainly(call);
  Table table(call.columns(), rules, false);
  if (rules.broadcasts) check_broadcasts(table);
  std::vector<Slot> results(table.rows());
  for (size_t row = 0; row < table.rows(); ++row) results[row].object = stored(call(table, row));
  return wrapped(tree_class, table.outline().build(results));
}

nb::object map_pointwise(nb::handle tree_class, nb::handle function, const nb::tuple& arguments,
                         nb::handle keywords, int arithmetic, bool takes_halves,
                         nb::handle kept_dtype) {
  const Rules rules;
  LeafCall call(function, arguments, keywords, rules);
  if (!call.has_trees()) return call_plainly(call);
  if (arithmetic < 0 || arithmetic > static_cast<int>(Arithmetic::divide)) {
    throw nb::value_error("There is no such arithmetic.");
  }
  Table table(call.columns(), rules, true);
  const Pointwise pointwise{static_cast<Arithmetic>(arithmetic), takes_halves, kept_dtype};
  return wrapped(tree_class, call_pointwise(call, table, pointwise));
}

nb::object join_trees(nb::handle tree_class, nb::handle function, nb::handle trees, int64_t axis,
                      bool adds_axis) {
  const Rules rules{.in_lists = true, .in_tuples = true};
  LeafCall call(function, nb::make_tuple(trees, axis), nb::none(), rules);
  if (!call.has_trees()) return call_plainly(call);
  const bool are_all_trees =
      std::all_of(trees.begin(), trees.end(), [](nb::handle item) { return node_in(item); });
  if (!are_all_trees) {
    return map_leaves(tree_class, function, nb::make_tuple(trees, axis), nb::none(), rules);
  }
  Table table(call.columns(), rules, true);
  return wrapped(tree_class, call_join(call, table, axis, adds_axis));
}

// The first argument is the tree that is written to.
nb::object find_typical_rows(nb::handle function, const nb::tuple& arguments, bool broadcasts) {
  const Rules rules{.writes_first = true, .broadcasts = true};
  LeafCall call(function, arguments, nb::none(), rules);
  if (!call.has_trees()) throw nb::type_error("Expected a tree.");
  // A tensor that cannot be described, such as a sparse one, has no column.
  const auto is_left_out = [](nb::handle value) {
    return is_torch_tensor(value) && !shape_of(value);
  };
  for (const nb::handle value : arguments) {
    if (is_left_out(value)) return nb::none();
  }
  Table table(call.columns(), rules, false);
  return typical_rows(call, table, broadcasts);
}

Table table_of(const nb::object& tree, bool sorted, bool keeps_packed) {
  static const Rules as_inserted;
  static const Rules by_path{.sorted = true};
  if (node_in(tree) == nullptr) throw nb::type_error("Expected a tree.");
  return {std::span(&tree, 1), sorted ? by_path : as_inserted, keeps_packed};
}

nb::tuple take_apart(const nb::object& tree, bool sorted) {
  Table table = table_of(tree, sorted, false);
  nb::list leaves;
  for (size_t row = 0; row < table.rows(); ++row) leaves.append(table.object(row, 0));
  return nb::make_tuple(Outline(table.outline()), leaves);
}

// Given `sum`, large leaves give a list of their sums instead.
nb::object gather_leaves(const nb::object& tree, nb::handle sum) {
  Table table = table_of(tree, true, true);
  if (sum.is_none() || !has_large_leaves_alike(table)) return gather_all(table);
  nb::list sums;
  for (size_t row = 0; row < table.rows(); ++row) sums.append(sum(table.object(row, 0)));
  return sums;
}

nb::object build(const Outline& outline, nb::handle tree_class, nb::handle leaves) {
  std::vector<Slot> slots;
  slots.reserve(outline.leaves());
  for (const nb::handle leaf : leaves) slots.push_back({stored(leaf)});
  return wrapped(tree_class, outline.build(slots));
}

void bind_rules(nb::module_& module) {
  nb::class_<Rules>(module, "TreeRules")
      .def(
          "__init__",
          [](Rules* self, int mode, bool inherit, const nb::object& missing, bool in_lists,
             bool in_tuples, bool writes_first, bool broadcasts) {
            new (self) Rules{.mode = static_cast<Rules::Mode>(mode),
                             .inherit = inherit,
                             .missing = missing.is_none() ? nb::object() : missing,
                             .in_lists = in_lists,
                             .in_tuples = in_tuples,

                             .writes_first = writes_first,
                             .broadcasts = broadcasts};
          },
          nb::arg("mode") = 0, nb::arg("inherit") = true, nb::arg("missing") = nb::none(),
          nb::arg("in_lists") = false, nb::arg("in_tuples") = false,
          nb::arg("writes_first") = false, nb::arg("broadcasts") = false);
}

}  // namespace

void bind_trees(nb::module_& module) {
  const auto any = nb::arg().none();
  bind_storage(module);
  bind_tree_value(module);
  bind_rules(module);
  nb::class_<Outline>(module, "TreeOutline")
      .def("build", build, any, any)
      .def("paths", &Outline::paths)
      .def("__eq__", &Outline::operator==, nb::is_operator());
  module.attr("deepest_tree") = deepest;
  module.attr("small_leaf_bytes") = small_leaf_bytes;
  module.def("storage_from_dict", node_from_dict);
  module.def("has_only",
             [](nb::handle node, nb::handle type) { return has_only(node, type, false); });
  module.def("is_fresh_tree_of",
             [](nb::handle node, nb::handle type) { return has_only(node, type, true); });
  module.def("take_apart", take_apart, any, nb::arg("sorted") = false);
  module.def("map_leaves", map_leaves, any, any, any, any, nb::arg());
  module.def("map_pointwise", map_pointwise, any, any, any, any, nb::arg(), nb::arg(), any);
  module.def("typical_rows", find_typical_rows);
  module.def("join_trees", join_trees);
  module.def("gather_leaves", gather_leaves, any, nb::arg("sum") = nb::none());
}

}  // namespace fusee::detail::python::trees
