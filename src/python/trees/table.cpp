#include "python/trees/table.h"

#include "core/text.h"
#include "python/trees/tree_value.h"

namespace fusee::detail::python::trees {
namespace {

constexpr int no_node = -1;

[[noreturn]] void refuse_key(std::vector<nb::handle>& path, nb::handle key, size_t lacking) {
  path.push_back(key);
  throw nb::key_error(
      cat("The trees differ at ", dotted(path), ": tree ", lacking + 1, " has no such key.")
          .c_str());
}

}  // namespace

Table::Table(std::span<const nb::object> columns, const Rules& rules, bool keeps_packed)
    : rules_(rules), keeps_packed_(keeps_packed), columns_(columns.size()) {
  std::vector<Cell> roots;
  roots.reserve(columns_);
  for (const nb::object& column : columns) {
    Node* root = node_in(column);
    roots.push_back({root != nullptr ? nb::borrow(root->handle()) : column});
  }
  visited_.reserve(4 * columns_);
  cells_.reserve(16 * columns_);
  std::vector<nb::handle> path;
  match(roots, path);
}

void Table::require_same_keys(std::span<const int> nodes, std::vector<nb::handle>& path) const {
  const auto first = std::ranges::find_if(nodes, [](int node) { return node != no_node; });
  const Keys& expected = *visited_[*first].keys;
  for (size_t column = 0; column < columns_; ++column) {
    if (nodes[column] == no_node) continue;
    const Keys& found = *visited_[nodes[column]].keys;
    if (&found == &expected) continue;
    for (size_t i = 0; i < expected.size(); ++i) {
      if (found.find(expected[i]) == Keys::absent) refuse_key(path, expected[i], column);
    }
    for (size_t i = 0; found.size() > expected.size(); ++i) {
      if (expected.find(found[i]) == Keys::absent) {
        refuse_key(path, found[i], first - nodes.begin());
      }
    }
  }
}

SharedKeys Table::result_keys(std::span<const int> nodes) const {
  SharedKeys keys;
  for (const int node : nodes) {
    if (node == no_node) continue;
    const SharedKeys& other = visited_[node].keys;
    if (!keys) keys = other;
    if (keys == other) continue;
    if (rules_.mode == Rules::Mode::inner) {
      for (size_t i = keys->size(); i-- > 0;) {
        if (other->find((*keys)[i]) == Keys::absent) Keys::erase(keys, i);
      }
    } else if (rules_.mode == Rules::Mode::outer) {
      for (size_t i = 0; i < other->size(); ++i) {
        if (keys->find((*other)[i]) == Keys::absent) Keys::append(keys, (*other)[i]);
      }
    }
  }
  if (!rules_.sorted) return keys;
  std::vector<PyObject*> names;
  names.reserve(keys->size());
  for (const int position : keys->sorted()) names.push_back((*keys)[position].ptr());
  return Keys::of(names);
}

Table::Cell Table::child(int visited, int position) {
  Node& parent = node(visited);
  parent.require_keys(visited_[visited].keys);
  const Slot& slot = parent.slots[position];
  // Code that ran during the walk may have had the node's leaves moved to another pack.
  const bool is_packed = !slot.object.is_valid() && parent.pack == visited_[visited].pack;
  if (keeps_packed_ && is_packed) return {{}, slot.packed, visited, position};
  return {parent.at(position, torch_), -1, visited, position};
}

void Table::match(std::span<const Cell> level, std::vector<nb::handle>& path) {
  if (path.size() >= deepest) refuse_depth();
  std::vector<int> nodes(columns_, no_node);
  for (size_t column = 0; column < columns_; ++column) {
    const nb::object& object = level[column].object;
    if (Node* found = object.is_valid() ? Node::from(object) : nullptr) {
      Keys::intern(found->keys);
      nodes[column] = static_cast<int>(visited_.size());
      visited_.push_back({object, found->keys, found->pack});
    } else if (!rules_.inherit || (rules_.writes_first && column == 0)) {
      const std::string problem =
          cat("The trees differ at ", path.empty() ? "the root" : dotted(path), ": argument ",
              column + 1, " has a leaf where another has a subtree.");
      throw rules_.inherit ? nb::key_error(problem.c_str()) : nb::type_error(problem.c_str());
    }
  }
  if (rules_.mode == Rules::Mode::strict) require_same_keys(nodes, path);
  const SharedKeys keys = result_keys(nodes);
  outline_.add_node(keys);
  for (size_t i = 0; i < keys->size(); ++i) {
    bool is_leaf = true;
    for (size_t column = 0; column < columns_; ++column) {
      if (nodes[column] == no_node) {
        cells_.push_back(level[column]);
        continue;
      }
      const SharedKeys& own_keys = visited_[nodes[column]].keys;
      const int position = own_keys == keys ? static_cast<int>(i) : own_keys->find((*keys)[i]);
      if (position == Keys::absent && !rules_.missing.is_valid()) {
        refuse_key(path, (*keys)[i], column);
      }
      cells_.push_back(position == Keys::absent ? Cell{rules_.missing}
                                                : child(nodes[column], position));
      const nb::object& object = cells_.back().object;
      is_leaf = is_leaf && (!object.is_valid() || Node::from(object) == nullptr);
    }
    if (is_leaf) {
      outline_.add_leaf();
      continue;
    }
    const auto row = cells_.end() - static_cast<ptrdiff_t>(columns_);
    const std::vector<Cell> below(std::make_move_iterator(row),
                                  std::make_move_iterator(cells_.end()));
    cells_.erase(row, cells_.end());
    path.push_back((*keys)[i]);
    match(below, path);
    path.pop_back();
  }
}

nb::handle Table::object(size_t row, size_t column) {
  Cell& cell = cells_[row * columns_ + column];
  if (!cell.object.is_valid()) {
    node(cell.visited).require_keys(visited_[cell.visited].keys);
    cell.object = node(cell.visited).at(cell.position, torch_);
  }
  return cell.object;
}

std::optional<Elements> Table::packed(size_t row, size_t column) const {
  const Cell& cell = cells_[row * columns_ + column];
  if (cell.object.is_valid()) return std::nullopt;
  return (*visited_[cell.visited].pack)[cell.packed];
}

std::optional<Elements> Table::elements(size_t row, size_t column, int64_t most_bytes) {
  const Cell& cell = cells_[row * columns_ + column];
  if (!cell.object.is_valid()) return packed(row, column);
  const auto slot = [&]() -> Slot* {
    if (cell.visited == no_node) return nullptr;
    std::vector<Slot>& slots = node(cell.visited).slots;
    const bool is_there =
        cell.position < std::ssize(slots) && slots[cell.position].object.is(cell.object);
    return is_there ? &slots[cell.position] : nullptr;
  };
  const Slot* before = slot();
  const void* const known = before != nullptr ? before->checked : nullptr;
  const void* checked = known;
  const std::optional<Elements> found = torch_.read(cell.object, checked, most_bytes);
  // Reading may have let another thread change the node.
  if (Slot* after = checked != known ? slot() : nullptr) after->checked = checked;
  return found;
}

}  // namespace fusee::detail::python::trees
