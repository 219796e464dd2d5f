#include "python/trees/outline.h"

#include "core/text.h"

namespace fusee::detail::python::trees {

nb::object Outline::build(std::span<Slot> leaves, const SharedPack& pack) const {
  if (leaves.size() != leaves_) {
    throw nb::value_error(cat("The tree has ", leaves_, " leaves, not ", leaves.size()).c_str());
  }
  size_t entry = 0;
  Slot* next = leaves.data();
  return build(entry, next, pack);
}

nb::object Outline::build(size_t& entry, Slot*& next, const SharedPack& pack) const {
  const SharedKeys& keys = entries_[entry++];
  std::vector<Slot> slots(keys->size());
  for (Slot& slot : slots) {
    if (entries_[entry]) {
      slot.object = build(entry, next, pack);
    } else {
      slot = std::move(*next++);
      ++entry;
    }
  }
  return Node::make(keys, std::move(slots), pack);
}

template <class Visit>
void Outline::visit_leaves(size_t& entry, std::vector<nb::handle>& path, Visit& visit) const {
  const SharedKeys& keys = entries_[entry++];
  if (!keys) return visit(path);
  for (size_t i = 0; i < keys->size(); ++i) {
    path.push_back((*keys)[i]);
    visit_leaves(entry, path, visit);
    path.pop_back();
  }
}

std::string Outline::path_of(size_t leaf) const {
  std::string text;
  size_t entry = 0;
  size_t seen = 0;
  std::vector<nb::handle> path;
  auto visit = [&](std::span<const nb::handle> keys) {
    if (seen++ == leaf) text = dotted(keys);
  };
  visit_leaves(entry, path, visit);
  return text;
}

nb::list Outline::paths() const {
  nb::list all;
  size_t entry = 0;
  std::vector<nb::handle> path;
  auto visit = [&](std::span<const nb::handle> keys) {
    nb::list names;
    for (const nb::handle key : keys) names.append(key);
    all.append(nb::tuple(names));
  };
  visit_leaves(entry, path, visit);
  return all;
}

std::string dotted(std::span<const nb::handle> path) {
  std::string text;
  for (const nb::handle& key : path) {
    text += cat(&key == path.data() ? "" : ".", printable(text_of(key)));
  }
  return text;
}

}  // namespace fusee::detail::python::trees
