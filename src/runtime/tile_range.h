#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace fusee::detail {

// The tiles that are left of one thread's share of a step.
//
// One word holds the range and the number of threads that may take from it. A claim is therefore
// valid even if the claimant last looked during an earlier step, and nobody has to wait for
// threads to leave a step before starting the next.
class TileRange {
 public:
  static constexpr int index_bits = 28;
  static constexpr int64_t most_tiles = (int64_t{1} << index_bits) - 1;

  // A successful claim sees everything that was written before this. At most 256 threads.
  void offer(uint64_t begin, uint64_t end, uint64_t threads) {
    word_.store(begin | end << index_bits | (threads - 1) << 2 * index_bits,
                std::memory_order_release);
  }

  // The first tile for the range's owner, and the last for a thief.
  std::optional<int64_t> claim(int thread, bool owner) {
    uint64_t word = word_.load(std::memory_order_relaxed);
    while (true) {
      const uint64_t begin = word & most_tiles;
      const uint64_t end = word >> index_bits & most_tiles;
      if (begin == end || thread >= threads_in(word)) return std::nullopt;
      const uint64_t rest = owner ? word + 1 : word - (uint64_t{1} << index_bits);
      if (word_.compare_exchange_weak(word, rest, std::memory_order_acquire,
                                      std::memory_order_relaxed)) {
        return owner ? begin : end - 1;
      }
    }
  }

  // Of the latest step that the owner was part of.
  int threads() const { return threads_in(word_.load(std::memory_order_relaxed)); }

 private:
  static int threads_in(uint64_t word) { return static_cast<int>(word >> 2 * index_bits) + 1; }

  std::atomic<uint64_t> word_ = 0;
};

}  // namespace fusee::detail
