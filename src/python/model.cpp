#include "python/model.h"

#include <structmember.h>

#include "core/text.h"
#include "format/file.h"
#include "fusee/error.h"
#include "python/errors.h"
#include "python/files.h"
#include "python/numbers.h"
#include "python/numpy_arrays.h"
#include "python/saved_text.h"
#include "python/torch_queue.h"
#include "python/torch_tensors.h"
#include "python/unlocked.h"
#include "runtime/report.h"

namespace fusee::detail::python {
namespace {

// One call's tensor arguments.
struct Inputs {
  // Keeps the memory alive, even if another thread empties the list that a tensor came in.
  std::vector<nb::object> objects;
  std::vector<Tensor> tensors;
  bool all_numpy = false;
  bool any_on_gpu = false;
  trees::PackedArguments packed;
};

class Model {
 public:
  Model(std::shared_ptr<const Interface> interface, std::unique_ptr<Session> session,
        bool is_seeded)
      : interface_(std::move(interface)),
        session_(std::move(session)),
        on_gpu_(!session_->device().is_cpu()),
        is_seeded_(is_seeded) {
    for (const Formal& formal : interface_->formals) formal.tree.collect_leaves(input_leaves_);
    interface_->results.collect_leaves(output_leaves_);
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

  nb::object call(const Actuals& actuals) const {
    require_known_state();
    Inputs inputs = convert(actuals);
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
      return results_of(outputs, inputs);
    } catch (...) {
      // A second try would count this call twice.
      needs_reset_ = !session_->program().state.empty();
      throw;
    }
  }

  std::string profile(const Actuals& actuals) const {
    const Inputs inputs = convert(actuals);
    std::optional<TorchQueue> queue;
    if (const TorchGpu* gpu = torch_gpu_for(inputs)) queue.emplace(*gpu);
    const Unlocked unlocked;
    return format_profile(session_->profile(inputs.tensors));
  }

  std::string explain() const {
    const Unlocked unlocked;
    return session_->explain();
  }

  void reset() const {
    {
      const Unlocked unlocked;
      session_->reset();
    }
    needs_reset_ = false;
  }

  void seed(nb::handle seed) const {
    if (!PyLong_Check(seed.ptr()))
      throw InputError(cat("A seed is an int, not ", repr_of(seed), '.'));
    session_->seed(PyLong_AsUnsignedLongLongMask(seed.ptr()));
    is_seeded_ = true;
  }

  void save(const std::string& path) const {
    const Unlocked unlocked;
    format::save(session_->program(), path);
  }

  Session& session() const { return *session_; }
  const std::shared_ptr<const Interface>& interface() const { return interface_; }

  void with_arguments(const Actuals& actuals,
                      const std::function<void(std::span<const Tensor>)>& use) const {
    use(convert(actuals).tensors);
  }

  nb::object fork() const { return make_model(interface_, session_->fork()); }

  nb::object copy() const {
    require_known_state();
    std::unique_ptr<Session> copied;
    {
      const Unlocked unlocked;
      copied = session_->copy();
    }
    return make_model(interface_, std::move(copied), is_seeded_);
  }

  nb::object reduce() const {
    require_known_state();
    return pickled(*interface_, *session_, is_seeded_);
  }

 private:
  void require_known_state() const {
    if (!needs_reset_) return;
    throw Error(
        "An earlier call changed the model's state, and then failed to hand over its results. "
        "Call reset() first.");
  }

  nb::object results_of(std::vector<Tensor>& outputs, Inputs& inputs) const {
    std::vector<nb::object>& results = inputs.objects;
    results.resize(outputs.size());
    trees::PackedResults packed(inputs.all_numpy, outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (output_leaves_[i]->kind() == Tree::Kind::number) {
        results[i] = to_numpy(std::move(outputs[i])).attr("item")();
      } else if (output_leaves_[i]->may_be_packed() && packed.add(outputs[i])) {
        results[i].reset();
      } else {
        results[i] = (inputs.all_numpy ? to_numpy : to_torch)(std::move(outputs[i]));
      }
    }
    nb::object* next = results.data();
    return interface_->results.unflatten(next, &packed);
  }

  // Null unless the results are to be PyTorch's tensors on a GPU.
  const TorchGpu* torch_gpu_for(const Inputs& inputs) const {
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

  void place_for_torch(std::vector<Tensor>& outputs) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (output_leaves_[i]->kind() == Tree::Kind::number) {
        outputs[i] = outputs[i].to({});
      } else if (!is_held_torch_tensor(outputs[i])) {
        outputs[i] = outputs[i].clone();
      }
    }
  }

  Inputs convert(const Actuals& actuals) const {
    Inputs inputs{.all_numpy = takes_tensors_ || interface_->prefers_numpy};
    inputs.objects.reserve(std::max(input_leaves_.size(), output_leaves_.size()));
    inputs.tensors.reserve(input_leaves_.size());
    // A packed leaf never changes, so a model that writes gets torch tensors.
    flatten_arguments(interface_->formals, actuals, inputs.objects,
                      writes_ ? nullptr : &inputs.packed);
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

  std::shared_ptr<const Interface> interface_;
  std::unique_ptr<Session> session_;
  bool on_gpu_;
  mutable TorchGpu torch_gpu_;  // Set once, under the GIL.
  std::vector<const Tree*> input_leaves_;
  std::vector<const Tree*> output_leaves_;
  std::vector<DType> input_dtypes_;
  std::vector<bool> is_written_;
  bool writes_ = false;
  bool takes_tensors_ = false;

  // Read and written under the GIL.
  mutable bool is_seeded_;
  mutable bool needs_reset_ = false;
};

struct Instance {
  PyObject_HEAD vectorcallfunc call;
  PyObject* weak_references;
  const Model* model;
};

nb::handle model_type;

const Model& model_of(nb::handle model) {
  if (!model.type().is(model_type)) throw InputError("That is not a model.");
  return *reinterpret_cast<Instance*>(model.ptr())->model;
}

template <class Action>
PyObject* guarded(PyObject* self, Action action) noexcept {
  try {
    return action(*reinterpret_cast<Instance*>(self)->model).release().ptr();
  } catch (...) {
    raise_current();
    return nullptr;
  }
}

nb::object report(const std::string& text) {
  return own(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

PyObject* call(PyObject* self, PyObject* const* values, size_t count, PyObject* names) {
  const Actuals actuals{values, static_cast<size_t>(PyVectorcall_NARGS(count)), names};
  return guarded(self, [&](const Model& model) { return model.call(actuals); });
}

PyObject* profile(PyObject* self, PyObject* const* values, Py_ssize_t count, PyObject* names) {
  const Actuals actuals{values, static_cast<size_t>(count), names};
  return guarded(self, [&](const Model& model) { return report(model.profile(actuals)); });
}

PyObject* explain(PyObject* self, PyObject* /*unused*/) {
  return guarded(self, [](const Model& model) { return report(model.explain()); });
}

PyObject* save(PyObject* self, PyObject* values, PyObject* names) {
  static char name[] = "path";
  static char* parameters[] = {name, nullptr};
  PyObject* path = nullptr;
  if (PyArg_ParseTupleAndKeywords(values, names, "O:save", parameters, &path) == 0) return nullptr;
  return guarded(self, [&](const Model& model) {
    model.save(path_of(path));
    return nb::none();
  });
}

PyObject* fork(PyObject* self, PyObject* /*unused*/) {
  return guarded(self, [](const Model& model) { return model.fork(); });
}

PyObject* copy(PyObject* self, PyObject* /*memo*/) {
  return guarded(self, [](const Model& model) { return model.copy(); });
}

PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
  return guarded(self, [](const Model& model) { return model.reduce(); });
}

PyObject* reset(PyObject* self, PyObject* /*unused*/) {
  return guarded(self, [](const Model& model) {
    model.reset();
    return nb::none();
  });
}

PyObject* seed(PyObject* self, PyObject* value) {
  return guarded(self, [&](const Model& model) {
    model.seed(value);
    return nb::none();
  });
}

// Objects that differ may be saved as the same text, so a default is judged while it is at hand.
bool has_usable_default(const Formal& formal) {
  if (!formal.fallback.is_valid()) return false;
  try {
    std::vector<nb::object> leaves;
    formal.tree.flatten(formal.fallback, leaves);
    return std::ranges::none_of(leaves, [](nb::handle leaf) {
      return leaf.is_none() || is_torch_tensor(leaf) || is_numpy_array(leaf);
    });
  } catch (const InputError&) {
    return false;
  }
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_ClearWeakRefs(self);
  delete reinterpret_cast<Instance*>(self)->model;
  type->tp_free(self);
  Py_DECREF(type);
}

}  // namespace

Signature Interface::signature() const {
  Signature signature{.results = results.spec()};
  for (const Formal& formal : formals) {
    signature.parameters.push_back(
        {text_of(formal.name), formal.by_position, formal.by_name, formal.tree.spec()});
    if (has_usable_default(formal)) {
      signature.parameters.back().fallback = saved_text(formal.fallback);
    }
  }
  return signature;
}

void bind_model(nb::module_& module) {
  static PyMethodDef methods[] = {
      {"explain", explain, METH_NOARGS,
       "The signature, the conditions on sizes, the steps with their kernels, and the memory."},
      {"profile", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(profile)),
       METH_FASTCALL | METH_KEYWORDS,
       "A table of each step's time, GFLOP/s and GB/s in a call with these arguments."},
      {"seed", seed, METH_O, "Makes the random numbers of later calls follow from this integer."},
      {"save", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(save)),
       METH_VARARGS | METH_KEYWORDS,
       "Writes the program, the weights and the initial state to one file, for `fusee.load`."},
      {"fork", fork, METH_NOARGS, "A model with the same weights and the initial state."},
      {"__copy__", copy, METH_NOARGS},
      {"__deepcopy__", copy, METH_O},
      {"__reduce__", reduce, METH_NOARGS},
      {"reset", reset, METH_NOARGS,
       "Puts the buffers that calls write back to their first values."},
      {}};
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Instance, call), READONLY},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Instance, weak_references), READONLY},
      {}};
  static char doc[] = "A compiled model. Call it as you would the module that it was made from.";
  PyType_Slot slots[] = {{Py_tp_doc, doc},
                         {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                         {Py_tp_methods, methods},
                         {Py_tp_members, members},
                         {}};
  PyType_Spec spec{"fusee.Model", sizeof(Instance), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
                       Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots};
  model_type = keep_forever(own(PyType_FromSpec(&spec)));
  module.attr("Model") = model_type;
}

nb::object make_model(std::shared_ptr<const Interface> interface, std::unique_ptr<Session> session,
                      bool is_seeded) {
  nb::object self = own(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(model_type.ptr()), 0));
  auto* instance = reinterpret_cast<Instance*>(self.ptr());
  instance->call = call;
  instance->model = new Model(std::move(interface), std::move(session), is_seeded);
  return self;
}

Session& session_of(nb::handle model) { return model_of(model).session(); }

std::shared_ptr<const Interface> interface_of(nb::handle model) {
  return model_of(model).interface();
}

void with_arguments(nb::handle model, const Actuals& actuals,
                    const std::function<void(std::span<const Tensor>)>& use) {
  model_of(model).with_arguments(actuals, use);
}

}  // namespace fusee::detail::python
