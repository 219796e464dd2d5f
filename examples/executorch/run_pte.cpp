// Runs the `forward` method of a .pte file on tensors of ones, and prints how each result starts.
// Nothing here names Fusee: linking `fusee::executorch` registers the backend.

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <algorithm>
#include <cstdio>
#include <vector>

using executorch::extension::Module;
using executorch::extension::TensorPtr;
using executorch::runtime::Error;
using executorch::runtime::EValue;

namespace {

int fail(const char* what, Error error) {
  std::fprintf(stderr, "Cannot %s: error 0x%x.\n", what, static_cast<unsigned>(error));
  return 1;
}

void print_start(const executorch::aten::Tensor& tensor) {
  if (tensor.scalar_type() != executorch::aten::ScalarType::Float) return;
  for (ssize_t i = 0; i < std::min<ssize_t>(tensor.numel(), 8); ++i) {
    std::printf(" %.7g", tensor.const_data_ptr<float>()[i]);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "Usage: run_pte MODEL.pte\n");
    return 2;
  }
  Module module(argv[1]);
  const auto method = module.method_meta("forward");
  if (!method.ok()) return fail("read the program", method.error());

  std::vector<TensorPtr> tensors;
  std::vector<EValue> inputs;
  for (size_t i = 0; i < method->num_inputs(); ++i) {
    const auto input = method->input_tensor_meta(i);
    if (!input.ok()) return fail("make an input", input.error());
    tensors.push_back(executorch::extension::ones({input->sizes().begin(), input->sizes().end()},
                                                  input->scalar_type()));
    inputs.emplace_back(tensors.back());
  }

  const auto results = module.forward(inputs);
  if (!results.ok()) return fail("run the program", results.error());
  for (size_t i = 0; i < results->size(); ++i) {
    std::printf("result %zu:", i);
    if (results->at(i).isTensor()) print_start(results->at(i).toTensor());
    std::printf("\n");
  }
}
