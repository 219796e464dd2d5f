#pragma once

#include <vector>

#include "fusee/tensor.h"

namespace fusee::detail::python::trees {

// Up to this size, a call of PyTorch costs more than copying the leaf twice.
inline constexpr int64_t small_leaf_bytes = 8192;

// Row-major elements in host memory, and their shape. It owns neither.
struct Elements {
  const std::byte* data = nullptr;
  std::span<const int64_t> shape;
  int64_t count = 0;
  DType dtype = f32;

  int64_t bytes() const { return count * element_size(dtype); }
};

struct Node;

// Leaves that have been computed, but that nobody has asked for yet. They never change: one that
// is asked for is copied into an ordinary torch tensor, which then takes its place in the node.
class Pack {
 public:
  explicit Pack(bool is_inference, size_t expected_leaves) : is_inference_(is_inference) {
    leaves_.reserve(expected_leaves);
    sizes_.reserve(2 * expected_leaves);
  }

  // Gives the new leaf's number. Its memory must belong to something passed to `keep`.
  int add(const Elements& leaf) {
    leaves_.push_back({leaf.data, leaf.count, sizes_.size(), leaf.shape.size(), leaf.dtype});
    footprint_ += footprint_of(leaf);
    for (const int64_t size : leaf.shape) sizes_.push_back(size);
    return static_cast<int>(leaves_.size()) - 1;
  }

  void keep(std::shared_ptr<void> owner) { owners_.push_back(std::move(owner)); }

  Elements operator[](int number) const {
    const Leaf& leaf = leaves_[number];
    return {leaf.data, {sizes_.data() + leaf.first_size, leaf.rank}, leaf.count, leaf.dtype};
  }

  // Whether the leaves were computed under `torch.inference_mode`.
  bool is_inference() const { return is_inference_; }

  // About how many bytes a leaf takes, with what describes it, and how many they all take.
  static int64_t footprint_of(const Elements& leaf) { return leaf.bytes() + 64; }
  int64_t footprint() const { return footprint_; }

  // The nodes that have leaves here, which python/trees/compaction.h keeps track of.
  struct Users {
    std::vector<Node*> nodes;  // Null for one that has let go.
    int64_t footprint = 0;
  };
  mutable Users users;

 private:
  struct Leaf {
    const std::byte* data;
    int64_t count;
    size_t first_size;
    size_t rank;
    DType dtype;
  };

  std::vector<Leaf> leaves_;
  std::vector<int64_t> sizes_;
  std::vector<std::shared_ptr<void>> owners_;
  int64_t footprint_ = 0;
  bool is_inference_;
};

using SharedPack = std::shared_ptr<const Pack>;

}  // namespace fusee::detail::python::trees
