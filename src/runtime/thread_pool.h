#pragma once

#include <cstddef>
#include <cstdint>

namespace fusee::detail {

// The physical cores that this process's affinity and cgroup quota allow.
int default_threads();

inline constexpr int most_threads = 256;

// Between data that different threads write. Processors fetch cache lines in pairs.
inline constexpr size_t apart = 128;

// One caller's use of the process's worker threads. From its first work to its end, it takes one
// core and a fair share of the workers, which may be none. The results are the same.
class ParallelRegion {
 public:
  explicit ParallelRegion(int threads) : threads_(threads) {}
  ParallelRegion(const ParallelRegion&) = delete;
  ParallelRegion& operator=(const ParallelRegion&) = delete;
  ~ParallelRegion();

  // Calls `body(tile, scratch)` for every tile, and returns when all are done. Each thread starts
  // on its own contiguous share of the tiles, in ascending order, and then takes from the far end
  // of the others'. `scratch` belongs to the thread and starts on a cache line. If tiles throw,
  // the exception of the lowest one is rethrown.
  template <class Body>
  void for_each(int64_t tiles, int64_t scratch_bytes, const Body& body) {
    run({tiles, scratch_bytes, &body, [](const void* context, int64_t tile, std::byte* scratch) {
           (*static_cast<const Body*>(context))(tile, scratch);
         }});
  }

  struct Work {
    int64_t tiles;
    int64_t scratch_bytes;
    const void* context;
    void (*call)(const void* context, int64_t tile, std::byte* scratch);
  };

 private:
  void run(const Work& work);

  int threads_;
  class Workers* workers_ = nullptr;
  int caller_ = 0;
};

}  // namespace fusee::detail
