#pragma once

#include "python/model.h"
#include "python/torch_queue.h"
#include "python/written_arguments.h"

namespace fusee::detail::python {

// A session that is called with Python's values, and gives them. Every method needs the GIL.
class BoundModel {
 public:
  BoundModel(std::shared_ptr<const Interface> interface, std::unique_ptr<Session> session,
             bool is_seeded);

  nb::object call(const Actuals& actuals) const;
  std::string profile(const Actuals& actuals) const;
  void with_arguments(const Actuals& actuals,
                      const std::function<void(std::span<const Tensor>)>& use) const;
  void seed(nb::handle seed) const;
  void reset() const;

  // Throws if a call has changed the state and then failed, until `reset`.
  void require_known_state() const;

  Session& session() const { return *session_; }
  const std::shared_ptr<const Interface>& interface() const { return interface_; }
  bool is_seeded() const { return is_seeded_; }

 private:
  struct Inputs;

  Inputs convert(const Actuals& actuals) const;
  nb::object results_of(std::vector<Tensor>& outputs, Inputs& inputs) const;
  nb::object with_updates(Inputs& inputs, trees::PackedResults& packed) const;
  // Null unless the results are to be PyTorch's tensors on a GPU.
  const TorchGpu* torch_gpu_for(const Inputs& inputs) const;
  void place_for_torch(std::vector<Tensor>& outputs) const;

  std::shared_ptr<const Interface> interface_;
  std::unique_ptr<Session> session_;
  WrittenArguments written_;
  bool on_gpu_;
  mutable TorchGpu torch_gpu_;  // Set once, under the GIL.
  std::vector<const Tree*> input_leaves_;
  std::vector<const Tree*> output_leaves_;
  std::vector<const Tree*> argument_nodes_;
  size_t result_count_ = 0;  // The other outputs go into the arguments.
  std::vector<DType> input_dtypes_;
  std::vector<bool> is_written_;
  bool writes_ = false;
  bool takes_tensors_ = false;

  // Read and written under the GIL.
  mutable bool is_seeded_;
  mutable bool needs_reset_ = false;
};

}  // namespace fusee::detail::python
