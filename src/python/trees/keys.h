#pragma once

#include <memory>
#include <span>
#include <vector>

#include "python/objects.h"

namespace fusee::detail::python::trees {

class Keys;
using SharedKeys = std::shared_ptr<const Keys>;

// The keys of a node, in the order of their insertion. Nodes with equal keys share one `Keys`, so
// that matching them compares two pointers. Nothing here runs Python code.
class Keys {
 public:
  static constexpr int absent = -1;

  // `names` are distinct. Raises `TypeError` for one that is not a string.
  static SharedKeys of(std::span<PyObject* const> names);

  // Both change `keys` in place if nobody else has them, and otherwise point it to a changed copy.
  static void append(SharedKeys& keys, nb::handle name);
  static void erase(SharedKeys& keys, size_t position);

  // Points `keys` to the shared equal of keys that were changed.
  static void intern(SharedKeys& keys);

  Keys() = default;
  Keys(const Keys&) = delete;
  Keys& operator=(const Keys&) = delete;
  ~Keys();

  size_t size() const { return names_.size(); }
  nb::handle operator[](size_t position) const { return names_[position]; }

  // The position of a string, or `absent`.
  int find(nb::handle name) const;

  // The positions, in the order of their names.
  std::span<const int> sorted() const;

 private:
  static Keys& for_writing(SharedKeys& keys);
  void enter(int position) const;

  std::vector<nb::object> names_;
  mutable std::vector<int> buckets_;  // Open addressing. Empty until the first search.
  mutable std::vector<int> sorted_;
  bool is_interned_ = false;
  size_t hash_ = 0;
};

}  // namespace fusee::detail::python::trees
