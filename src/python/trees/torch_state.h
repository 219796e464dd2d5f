#pragma once

#include <optional>

#include "python/dlpack.h"
#include "python/objects.h"
#include "python/trees/pack.h"

namespace fusee::detail::python::trees {

// The calling thread's PyTorch settings, each read when it is first needed, and the passage between
// torch tensors and bare elements that they allow.
class TorchState {
 public:
  // Whether nothing watches or alters operators: no mode, transform, trace, autocast or dual level.
  bool is_plain();
  bool is_inference();

  // The elements of a leaf, if the state is plain and they are all there is to it. `checked`
  // remembers the memory that was last found free of lazy negation, which is slow to ask about.
  std::optional<Elements> read(nb::handle leaf, const void*& checked, int64_t most_bytes);

  // How many of PyTorch's threads `run_on_each_thread` can use: 1 unless they are OpenMP's.
  int threads();

  // Needs more than one thread, and releases the GIL. Fusee's own threads would compete with
  // these, which spin for a while after each of PyTorch's operators.
  void run_on_each_thread(void (*work)(void*), void* context);

  // A tensor like any that an operator returns, with memory of its own that is yet to be filled.
  struct Blank {
    nb::object tensor;
    std::byte* data;
  };
  Blank blank(DType dtype, std::span<const int64_t> shape, bool is_inference);

  nb::object make_leaf(const Pack& pack, int number);

  // Whether it is a plain tensor or parameter, whose part in a write neither autograd nor inference
  // mode has a say in.
  bool is_unrestricted(nb::handle leaf, bool is_written);

 private:
  std::optional<bool> is_plain_;
  std::optional<bool> is_inference_;
  std::optional<bool> records_gradients_;
  std::optional<int> threads_;
};

nb::handle torch_dtype(DType dtype);

// Fails for anything but a `torch.Tensor` itself with memory of its own.
bool view_plain_tensor(nb::handle leaf, dlpack::View& view);

// The same, but a parameter is taken too.
bool view_tensor(nb::handle leaf, dlpack::View& view);

// The shape of a plain torch tensor or a parameter, until Python code next runs.
std::optional<std::span<const int64_t>> shape_of(nb::handle leaf);

}  // namespace fusee::detail::python::trees
