#include "python/bound_model.h"

#include "core/text.h"
#include "fusee/error.h"
#include "python/numbers.h"
#include "python/numpy_arrays.h"
#include "python/torch_tensors.h"
#include "python/unlocked.h"
#include "runtime/report.h"

namespace fusee::detail::python {

// One call's tensor arguments.
struct BoundModel::Inputs {
  // Keeps the memory alive, even if another thread empties the list that a tensor came in.
  std::vector<nb::object> objects;
  std::vector<nb::object> nodes;  // If the call changes a container: all that the arguments hold.
  std::vector<Tensor> tensors;
  bool all_numpy = false;
  bool any_on_gpu = false;
  trees::PackedArguments packed;
};

BoundModel::BoundModel(std::shared_ptr<const Interface> interface, std::unique_ptr<Session> session,
                       bool is_seeded)
    : interface_(std::move(interface)),
      session_(std::move(session)),
      written_(*session_),
      on_gpu_(!session_->device().is_cpu()),
      is_seeded_(is_seeded) {
  for (const Formal& formal : interface_->formals) {
    formal.tree.collect_leaves(input_leaves_);
    formal.tree.collect_nodes(argument_nodes_);
  }
  interface_->results.collect_leaves(output_leaves_);
  result_count_ = output_leaves_.size();
  for (const Tree& update : interface_->updates) update.collect_leaves(output_leaves_);
  takes_tensors_ = std::ranges::count(input_leaves_, Tree::Kind::tensor, &Tree::kind) > 0;
  const Graph& graph = session_->program().methods.front().variants.front().graph;
  for (const ValueId input : graph.inputs()) input_dtypes_.push_back(graph[input].type.dtype);
  is_written_.resize(input_leaves_.size());
  for (const Variant& variant : session_->program().methods.front().variants) {
    for (const size_t input : variant.writes) {
      if (input < is_written_.size()) is_written_[input] = writes_ = true;
    }
  }
}

nb::object BoundModel::call(const Actuals& actuals) const {
  require_known_state();
  Inputs inputs = convert(actuals);
  std::optional<nb::list> written;
  if (writes_) written = written_.torch_tensors(inputs.tensors, inputs.objects);
  const bool follows_torch = session_->draws_random_numbers() && !is_seeded_;
  const std::optional<uint64_t> seed = follows_torch ? seed_from_torch() : std::nullopt;
  std::vector<Tensor> outputs;
  if (const TorchGpu* gpu = torch_gpu_for(inputs)) {
    const TorchQueue queue(*gpu);
    const Unlocked unlocked;
    outputs = session_->run(inputs.tensors, 0, seed, true);
    place_for_torch(outputs);
  } else {
    const Unlocked unlocked;
    outputs = session_->run(inputs.tensors, 0, seed);
  }
  try {
    if (written) increment_versions(*written);
    return results_of(outputs, inputs);
  } catch (...) {
    // A second try would count this call twice.
    needs_reset_ = !session_->program().state.empty();
    throw;
  }
}

std::string BoundModel::profile(const Actuals& actuals) const {
  const Inputs inputs = convert(actuals);
  std::optional<TorchQueue> queue;
  if (const TorchGpu* gpu = torch_gpu_for(inputs)) queue.emplace(*gpu);
  const Unlocked unlocked;
  return format_profile(session_->profile(inputs.tensors));
}

void BoundModel::with_arguments(const Actuals& actuals,
                                const std::function<void(std::span<const Tensor>)>& use) const {
  use(convert(actuals).tensors);
}

void BoundModel::seed(nb::handle seed) const {
  if (!PyLong_Check(seed.ptr()))
    throw InputError(cat("A seed is an int, not ", repr_of(seed), '.'));
  session_->seed(PyLong_AsUnsignedLongLongMask(seed.ptr()));
  is_seeded_ = true;
}

void BoundModel::reset() const {
  {
    const Unlocked unlocked;
    session_->reset();
  }
  needs_reset_ = false;
}

void BoundModel::require_known_state() const {
  if (!needs_reset_) return;
  throw Error(
      "An earlier call changed the model's state, and then failed to hand over its results. "
      "Call reset() first.");
}

BoundModel::Inputs BoundModel::convert(const Actuals& actuals) const {
  Inputs inputs{.all_numpy = takes_tensors_ || interface_->prefers_numpy};
  inputs.objects.reserve(std::max(input_leaves_.size(), output_leaves_.size()));
  inputs.tensors.reserve(input_leaves_.size());
  // A packed leaf never changes, so a model that writes gets torch tensors.
  const bool updates = !interface_->updates.empty();
  flatten_arguments(interface_->formals, actuals, inputs.objects,
                    writes_ || updates ? nullptr : &inputs.packed,
                    updates ? &inputs.nodes : nullptr);
  for (const Tree& update : interface_->updates) {
    update.require_changeable(*argument_nodes_[update.same_as()], inputs.nodes);
  }
  for (size_t i = 0; i < input_leaves_.size(); ++i) {
    const nb::handle object = inputs.objects[i];
    if (!object.is_valid()) {
      inputs.all_numpy = false;
      inputs.tensors.push_back(inputs.packed.take());
      continue;
    }
    const std::string& label = input_leaves_[i]->label();
    if (input_leaves_[i]->kind() == Tree::Kind::number) {
      const bool floats_alone = input_leaves_[i]->takes_floats_alone();
      inputs.tensors.push_back(from_number(object, input_dtypes_[i], label, floats_alone));
      continue;
    }
    const bool is_torch = is_torch_tensor(object);
    if (!is_torch && !is_numpy_array(object) && !is_numpy_scalar(object)) {
      throw InputError(cat(label, " must be a torch tensor or a NumPy array, but is of type ",
                           class_name(object.type()), '.'));
    }
    if (is_torch) refuse_overriding_subclass(object, label);
    inputs.all_numpy = inputs.all_numpy && !is_torch;
    inputs.tensors.push_back(is_torch ? from_torch_anywhere(object, label)
                                      : from_numpy(object, label, input_dtypes_[i]));
    inputs.any_on_gpu |= !inputs.tensors.back().device().is_cpu();
    const auto is_copy = [&] { return inputs.tensors.back().owner() != nullptr; };
    if (is_written_[i] && (is_copy() || !(is_torch || is_writable_array(object)))) {
      throw InputError(cat("The model writes to ", label, ", which is read-only, unaligned, ",
                           "byte-swapped, or lazily negated or conjugated. Pass a plain copy."));
    }
  }
  return inputs;
}

nb::object BoundModel::results_of(std::vector<Tensor>& outputs, Inputs& inputs) const {
  std::vector<nb::object>& results = inputs.objects;
  results.resize(outputs.size());
  trees::PackedResults packed(inputs.all_numpy, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (output_leaves_[i]->kind() == Tree::Kind::number) {
      results[i] = to_numpy(std::move(outputs[i])).attr("item")();
    } else if (inputs.nodes.empty() && output_leaves_[i]->may_be_packed() &&
               packed.add(outputs[i])) {
      results[i].reset();
    } else {
      results[i] = (inputs.all_numpy ? to_numpy : to_torch)(std::move(outputs[i]));
    }
  }
  if (!inputs.nodes.empty()) return with_updates(inputs, packed);
  nb::object* next = results.data();
  return interface_->results.unflatten(next, &packed);
}

nb::object BoundModel::with_updates(Inputs& inputs, trees::PackedResults& packed) const {
  std::ranges::copy(std::span(inputs.objects).first(result_count_),
                    std::back_inserter(inputs.nodes));
  nb::object* next = inputs.objects.data();
  nb::object result = interface_->results.unflatten(next, &packed, inputs.nodes);
  for (const Tree& update : interface_->updates) {
    update.refill(*argument_nodes_[update.same_as()], next, inputs.nodes);
  }
  return result;
}

const TorchGpu* BoundModel::torch_gpu_for(const Inputs& inputs) const {
  if (!on_gpu_ || (!inputs.any_on_gpu && (takes_tensors_ || inputs.all_numpy))) return nullptr;
  if (!torch_gpu_.empty.is_valid()) {
    // Another thread may get here meanwhile, and be using what it found.
    TorchGpu found = TorchGpu::of(session_->device());
    if (!torch_gpu_.empty.is_valid()) torch_gpu_ = std::move(found);
  }
  if (torch_gpu_.empty.is_valid()) return &torch_gpu_;
  if (inputs.any_on_gpu) throw Error("An argument is on a GPU, which this PyTorch cannot use.");
  return nullptr;
}

void BoundModel::place_for_torch(std::vector<Tensor>& outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (output_leaves_[i]->is_on_host()) {
      outputs[i] = outputs[i].to({});
    } else if (!is_held_torch_tensor(outputs[i])) {
      outputs[i] = outputs[i].clone();
    }
  }
}

}  // namespace fusee::detail::python
