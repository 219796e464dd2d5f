#pragma once

// A float32 graph together with random values for its inputs.

#include <sys/mman.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/strides.h"
#include "support/compare.h"

namespace fusee::detail::testing {

// A copy that ends at a page which cannot be read, so that a kernel that reads too far crashes.
inline Tensor fenced(const Tensor& tensor) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t length = round_up(tensor.bytes(), page) + page;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::byte* fence = static_cast<std::byte*>(start) + length - page;
  // qemu 7 faults on the lanes that a masked load leaves out, which no processor does.
  const bool readable = std::getenv("FUSEE_TEST_READABLE_FENCE") != nullptr;
  EXPECT_EQ(mprotect(fence, page, readable ? PROT_READ : PROT_NONE), 0);
  Tensor copy(tensor.dtype(), tensor.shape(), dense_strides(tensor.shape()), fence - tensor.bytes(),
              std::shared_ptr<void>(start, [length](void* p) { munmap(p, length); }));
  copy.copy_from(tensor);
  return copy;
}

class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed = 0) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % static_cast<uint64_t>(high - low + 1));
  }
  Tensor values(const Dims& shape) { return random_tensor(f32, shape, random_); }

  Value input(const Tensor& tensor) {
    inputs.push_back(fenced(tensor));
    return detail::input(graph, cat('x', inputs.size()), {f32, to_shape(tensor.shape())});
  }
  Value input(const Dims& shape) { return input(values(shape)); }
  Value weight(const Dims& shape) { return constant(graph, fenced(values(shape))); }
  Value operand(const Dims& shape, bool is_weight) {
    return is_weight ? weight(shape) : input(shape);
  }

  // Adds an output, and compares every output with the reference backend's.
  ::testing::AssertionResult check(Value result, int threads = 2) {
    graph.add_output(result.id);
    return matches_reference(graph, inputs, 1e-5, threads);
  }

  // Whether the outputs have the same bits on one, two and five threads.
  bool ignores_threads() const {
    const auto bytes = [&](cpu::Isa isa, int threads) {
      const Tensor result = run_on_cpu(graph, inputs, isa, threads)[0].dense();
      return std::string(result.data<char>(), result.bytes());
    };
    const cpu::Isa isa = cpu::best_isa();
    return bytes(isa, 1) == bytes(isa, 2) && bytes(isa, 1) == bytes(isa, 5);
  }

  Graph graph;
  std::vector<Tensor> inputs;

 private:
  std::mt19937 random_;
};

}  // namespace fusee::detail::testing
