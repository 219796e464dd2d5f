#pragma once

// Running graphs on every backend, and comparing the results.

#include <gtest/gtest.h>

#include <random>

#include "backends/cpu/machine/machine.h"
#include "ir/builder.h"

namespace fusee::detail::testing {

using cpu::usable_isas;

// Floats are normally distributed, and integers lie from -9 to 9 before they wrap.
Tensor random_tensor(DType dtype, const Dims& shape, std::mt19937& random);

// A dense tensor of the given values, converted to `dtype`.
Tensor tensor_of(DType dtype, const Dims& shape, const std::vector<double>& values);

// Whether `difference` finds none.
::testing::AssertionResult agrees(const Tensor& actual, const Tensor& expected, double tolerance);

std::vector<Tensor> run_on_reference(const Graph& graph, std::span<const Tensor> inputs);
std::vector<Tensor> run_on_cpu(const Graph& graph, std::span<const Tensor> inputs, cpu::Isa isa,
                               int threads = 2);

// The kernel of each task of the cpu backend's plan.
std::vector<std::string> cpu_kernels(const Graph& graph, std::span<const Tensor> inputs,
                                     cpu::Isa isa);

// The GPU, if there is one or it is simulated.
const std::vector<std::string>& gpus();

// Whether a device agrees with the reference, and gives the same bits when it replays its plan.
::testing::AssertionResult matches_on(const std::string& device, const Graph& graph,
                                      const std::vector<Tensor>& inputs, double tolerance);

// Whether the cpu backend agrees with the reference on every usable instruction set, by tuned
// kernels alone. With FUSEE_TEST_ALL_ON_GPU set, so must the GPU.
::testing::AssertionResult matches_reference(const Graph& graph, const std::vector<Tensor>& inputs,
                                             double tolerance = 1e-5, int threads = 2);

}  // namespace fusee::detail::testing
