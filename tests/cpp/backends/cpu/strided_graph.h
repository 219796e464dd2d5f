#pragma once

// A graph whose operands are random views of random inputs, of any dtype.

#include <algorithm>

#include "support/compare.h"

namespace fusee::detail::testing {

class StridedGraph {
 public:
  explicit StridedGraph(unsigned seed = 0) : random_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  // Sizes on both sides of each vector width, with a product of at most `limit`.
  Dims shape(int rank, int64_t limit = 20000) {
    Dims dims;
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t size = pick<int64_t>({1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 64, 70, 300, 2100});
      dims.push_back(size <= limit ? size : std::min<int64_t>(limit, 3));
      limit /= dims.back();
    }
    std::shuffle(dims.begin(), dims.end(), random_);
    return dims;
  }

  Tensor values(DType dtype, const Dims& dims) { return random_tensor(dtype, dims, random_); }

  Value input(const Tensor& tensor) {
    inputs.push_back(tensor);
    return detail::input(graph, cat('x', inputs.size()),
                         {tensor.dtype(), to_shape(tensor.shape())});
  }
  Value dense(DType dtype, const Dims& dims) { return input(values(dtype, dims)); }

  // Dense, transposed, sliced or reversed.
  Value strided(DType dtype, const Dims& dims) {
    if (dims.empty() || dims.product() == 0) return dense(dtype, dims);
    Axes order = axis_range(0, static_cast<int>(dims.size()));
    if (between(0, 2) == 0) std::ranges::shuffle(order, random_);
    Dims stored = dims;
    for (size_t i = 0; i < order.size(); ++i) stored[order[i]] = dims[i];
    const int axis = between(0, static_cast<int>(dims.size()) - 1);
    const int64_t length = stored[axis], step = pick({1, 1, 1, 2, -1}), spare = between(0, 1);
    stored[axis] = length * std::abs(step) + spare;
    return transpose(slice(dense(dtype, stored), axis, step < 0 ? length - 1 : spare, length, step),
                     order);
  }

  // An operand that broadcasts to `dims`.
  Value broadcasting(DType dtype, Dims dims) {
    for (int64_t& size : dims) size = between(0, 2) == 0 ? 1 : size;
    return strided(dtype, dims);
  }

  void output(Value value) { graph.add_output(value.id); }

  ::testing::AssertionResult check(Value value, double tolerance = 1e-5) {
    output(value);
    return matches_reference(graph, inputs, tolerance);
  }

  Graph graph;
  std::vector<Tensor> inputs;

 private:
  std::mt19937 random_;
};

}  // namespace fusee::detail::testing
