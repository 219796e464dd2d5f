#pragma once

#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

#include "python/trees/torch_state.h"

namespace fusee::detail::python::trees {

// Copies of memory that are noted one by one, and then made together on PyTorch's threads. Each
// thread takes a fixed share of every copy, as in PyTorch's kernels, and so finds it in its cache.
class Copies {
 public:
  void add(std::byte* to, const std::byte* from, int64_t bytes) {
    copies_.push_back({to, from, bytes});
  }

  void make(TorchState& torch) {
    if (copies_.empty()) return;
    shares_ = torch.threads();
    caller_ = std::this_thread::get_id();
    torch.run_on_each_thread([](void* self) { static_cast<Copies*>(self)->take_share(); }, this);
    // OpenMP may start fewer threads than it is asked for.
    for (int share = next_share_; share < shares_; ++share) make_share(share);
  }

 private:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    int64_t bytes;
  };

  void take_share() { make_share(std::this_thread::get_id() == caller_ ? 0 : next_share_++); }

  void make_share(int share) const {
    for (const Copy& copy : copies_) {
      const int64_t start = copy.bytes * share / shares_;
      const int64_t end = copy.bytes * (share + 1) / shares_;
      std::memcpy(copy.to + start, copy.from + start, end - start);
    }
  }

  std::vector<Copy> copies_;
  int shares_ = 1;
  std::thread::id caller_;
  std::atomic<int> next_share_ = 1;
};

}  // namespace fusee::detail::python::trees
