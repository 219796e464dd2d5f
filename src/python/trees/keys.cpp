#include "python/trees/keys.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>

#include "core/text.h"

namespace fusee::detail::python::trees {
namespace {

// Never destroyed, because nodes may outlive static objects.
auto& interned() {
  static auto* table = new std::unordered_multimap<size_t, std::weak_ptr<const Keys>>;
  return *table;
}

// That of `str` itself, whatever a subclass defines.
size_t hash_of(nb::handle name) { return PyUnicode_Type.tp_hash(name.ptr()); }

bool same(nb::handle a, nb::handle b) {
  return a.is(b) || (hash_of(a) == hash_of(b) && PyUnicode_Compare(a.ptr(), b.ptr()) == 0);
}

void require_string(nb::handle name) {
  if (PyUnicode_Check(name.ptr())) return;
  throw nb::type_error(cat("The keys of a tree are strings, not ", repr_of(name), '.').c_str());
}

}  // namespace

SharedKeys Keys::of(std::span<PyObject* const> names) {
  size_t hash = 0;
  for (PyObject* name : names) {
    require_string(name);
    hash = hash * 1000003 + hash_of(name);
  }
  for (auto [at, end] = interned().equal_range(hash); at != end; ++at) {
    SharedKeys known = at->second.lock();
    if (std::ranges::equal(known->names_, names, same)) return known;
  }
  auto keys = std::make_shared<Keys>();
  keys->names_.reserve(names.size());
  for (PyObject* name : names) keys->names_.push_back(own(PyUnicode_FromObject(name)));
  keys->hash_ = hash;
  keys->is_interned_ = true;
  interned().emplace(hash, keys);
  return keys;
}

Keys::~Keys() {
  if (!is_interned_) return;
  for (auto [at, end] = interned().equal_range(hash_); at != end; ++at) {
    if (at->second.expired()) {
      interned().erase(at);
      return;
    }
  }
}

Keys& Keys::for_writing(SharedKeys& keys) {
  if (keys->is_interned_ || keys.use_count() > 1) {
    auto copy = std::make_shared<Keys>();
    copy->names_ = keys->names_;
    keys = std::move(copy);
  }
  keys->sorted_.clear();
  return const_cast<Keys&>(*keys);
}

void Keys::append(SharedKeys& keys, nb::handle name) {
  require_string(name);
  Keys& changed = for_writing(keys);
  changed.names_.push_back(own(PyUnicode_FromObject(name.ptr())));
  if (2 * changed.size() < changed.buckets_.size()) {
    changed.enter(static_cast<int>(changed.size()) - 1);
  } else {
    changed.buckets_.clear();
  }
}

void Keys::erase(SharedKeys& keys, size_t position) {
  Keys& changed = for_writing(keys);
  changed.names_.erase(changed.names_.begin() + static_cast<ptrdiff_t>(position));
  changed.buckets_.clear();
}

void Keys::intern(SharedKeys& keys) {
  if (keys->is_interned_) return;
  std::vector<PyObject*> names;
  for (const nb::object& name : keys->names_) names.push_back(name.ptr());
  keys = of(names);
}

void Keys::enter(int position) const {
  const size_t mask = buckets_.size() - 1;
  size_t at = hash_of(names_[position]) & mask;
  while (buckets_[at] != absent) at = (at + 1) & mask;
  buckets_[at] = position;
}

int Keys::find(nb::handle name) const {
  if (buckets_.empty()) {
    buckets_.assign(std::bit_ceil(4 * size() + 1), absent);
    for (size_t i = 0; i < size(); ++i) enter(static_cast<int>(i));
  }
  const size_t mask = buckets_.size() - 1;
  size_t at = hash_of(name) & mask;
  while (buckets_[at] != absent && !same(names_[buckets_[at]], name)) at = (at + 1) & mask;
  return buckets_[at];
}

std::span<const int> Keys::sorted() const {
  if (sorted_.size() != size()) {
    sorted_.resize(size());
    std::iota(sorted_.begin(), sorted_.end(), 0);
    std::ranges::sort(sorted_, [&](int a, int b) {
      return PyUnicode_Compare(names_[a].ptr(), names_[b].ptr()) < 0;
    });
  }
  return sorted_;
}

}  // namespace fusee::detail::python::trees
