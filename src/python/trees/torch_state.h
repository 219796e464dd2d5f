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

  // The elements of a small leaf, if the state is plain and they are all there is to it. `checked`
  // remembers the memory that was last found free of lazy negation, which is slow to ask about.
  std::optional<Elements> read(nb::handle leaf, const void*& checked);

  // A tensor like any that an operator returns, with memory of its own that is yet to be filled.
  struct Blank {
    nb::object tensor;
    std::byte* data;
  };
  Blank blank(DType dtype, std::span<const int64_t> shape, bool is_inference);

  nb::object make_leaf(const Pack& pack, int number);

 private:
  std::optional<bool> is_plain_;
  std::optional<bool> is_inference_;
  std::optional<bool> records_gradients_;
};

nb::handle torch_dtype(DType dtype);

// Fails for anything but a `torch.Tensor` itself with memory of its own.
bool view_plain_tensor(nb::handle leaf, dlpack::View& view);

// The shape of a plain torch tensor, until Python code next runs.
std::optional<std::span<const int64_t>> shape_of(nb::handle leaf);

}  // namespace fusee::detail::python::trees
