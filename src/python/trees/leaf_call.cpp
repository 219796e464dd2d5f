#include "python/trees/leaf_call.h"

#include <stdexcept>

#include "core/text.h"
#include "python/trees/tree_value.h"

namespace fusee::detail::python::trees {

LeafCall::LeafCall(nb::handle function, const nb::tuple& arguments, nb::handle keywords,
                   const Rules& rules)
    : function_(function), rules_(rules), positional_(arguments.size()) {
  if (PyUnicode_Check(function.ptr()) && positional_ == 0) {
    throw nb::type_error("A method needs something to be called on.");
  }
  arguments_.reserve(positional_);
  columns_.reserve(positional_);
  for (const nb::handle value : arguments) arguments_.push_back(parse(value, 0));
  if (PyDict_Check(keywords.ptr()) && PyDict_GET_SIZE(keywords.ptr()) > 0) {
    if (PyArg_ValidateKeywordArguments(keywords.ptr()) == 0) throw nb::python_error();
    keyword_names_ = nb::tuple(keywords);
    for (const nb::handle name : keyword_names_) {
      arguments_.push_back(parse(nb::object(keywords[name]), 0));
    }
  }
  row_.resize(columns_.size());
  passed_.resize(arguments_.size());
}

LeafCall::Argument LeafCall::parse(nb::handle value, int depth) {
  if (depth > deepest) refuse_depth();
  Argument argument{nb::borrow(value)};
  if ((rules_.in_lists && PyList_Check(value.ptr())) ||
      (rules_.in_tuples && PyTuple_Check(value.ptr()))) {
    const size_t before = columns_.size();

    for (const nb::handle item : nb::tuple(value)) {
      argument.items.push_back(parse(item, depth + 1));
    }
    if (columns_.size() == before) argument.items.clear();
    return argument;
  }
  if (Node::is_delayed(value)) argument.object = value.attr("value")();
  const bool is_tree = node_in(argument.object) != nullptr;
  has_trees_ = has_trees_ || is_tree;
  const bool is_checked = rules_.broadcasts && shape_of(value);
  if (is_tree || is_checked || !rules_.inherit) {
    argument.column = static_cast<int>(columns_.size());
    columns_.push_back(argument.object);
  }
  return argument;
}

nb::object LeafCall::rebuild(const Argument& argument, std::span<PyObject* const> values) {
  if (argument.column >= 0) return nb::borrow(values[argument.column]);
  if (argument.items.empty()) return argument.object;
  nb::object items = own(PyList_New(0));
  for (const Argument& item : argument.items) {
    nb::borrow<nb::list>(items).append(rebuild(item, values));
  }
  const nb::handle type = argument.object.type();

  if (PyList_CheckExact(argument.object.ptr())) return items;
  if (PyTuple_CheckExact(argument.object.ptr())) return nb::tuple(items);
  return nb::hasattr(type, "_make") ? type.attr("_make")(items) : type(items);
}

nb::object LeafCall::operator()(std::span<PyObject* const> values) {
  containers_.clear();
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const Argument& argument = arguments_[i];
    if (argument.items.empty()) {
      passed_[i] = argument.column >= 0 ? values[argument.column] : argument.object.ptr();
    } else {
      passed_[i] = containers_.emplace_back(rebuild(argument, values)).ptr();
    }
  }
  const auto call =
      PyUnicode_Check(function_.ptr()) ? PyObject_VectorcallMethod : PyObject_Vectorcall;
  return own(call(function_.ptr(), passed_.data(), positional_, keyword_names_.ptr()));
}

nb::object LeafCall::operator()(Table& table, size_t row) {
  for (size_t column = 0; column < row_.size(); ++column) {
    row_[column] = table.object(row, column).ptr();
  }
  try {
    return (*this)(row_);
  } catch (const nb::python_error& error) {
    const std::string note = cat("At the leaf ", table.outline().path_of(row), " of the tree.");
    if (error.matches(PyExc_Exception)) error.value().attr("add_note")(note.c_str());
    throw;
  }
}

bool broadcasts_to(std::span<const int64_t> from, std::span<const int64_t> to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; });
}

void check_broadcasts(Table& table) {
  for (size_t row = 0; row < table.rows(); ++row) {
    for (size_t column = 1; column < table.columns(); ++column) {
      const auto to = shape_of(table.object(row, 0));
      const auto from = shape_of(table.object(row, column));
      if (!to || !from || broadcasts_to(*from, *to)) continue;
      throw std::runtime_error(cat("The trees differ at ", table.outline().path_of(row),
                                   ": the shape (", join(*from), ") does not broadcast to (",
                                   join(*to), ")."));
    }
  }
}

}  // namespace fusee::detail::python::trees
