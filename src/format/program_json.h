#pragma once

// All of a program but its tensors' elements, as JSON.

#include <functional>

#include "ir/program.h"

namespace fusee::detail::format {

inline constexpr int deepest_tree = 64;
inline constexpr int most_nodes = 1'000'000;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Appends each distinct tensor that the JSON names to `tensors`.
std::string write_program(const Program& program, std::vector<NamedTensor>& tensors);

using TensorFinder = std::function<Tensor(const std::string& name, DType dtype)>;

// Throws `Error` unless the program is well formed and within the limits.
Program read_program(std::string_view text, const TensorFinder& find);

}  // namespace fusee::detail::format
