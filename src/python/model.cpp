#include "python/model.h"

#include <structmember.h>

#include "format/file.h"
#include "fusee/error.h"
#include "python/bound_model.h"
#include "python/errors.h"
#include "python/files.h"
#include "python/numpy_arrays.h"
#include "python/saved_text.h"
#include "python/torch_tensors.h"
#include "python/unlocked.h"

namespace fusee::detail::python {
namespace {

struct Instance {
  PyObject_HEAD vectorcallfunc call;
  PyObject* weak_references;
  const BoundModel* model;
};

nb::handle model_type;

const BoundModel& model_of(nb::handle model) {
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

template <class Action>
auto unlocked(Action action) {
  const Unlocked scope;
  return action();
}

nb::object report(const std::string& text) {
  return own(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

PyObject* call(PyObject* self, PyObject* const* values, size_t count, PyObject* names) {
  const Actuals actuals{values, static_cast<size_t>(PyVectorcall_NARGS(count)), names};
  return guarded(self, [&](const BoundModel& model) { return model.call(actuals); });
}

PyObject* profile(PyObject* self, PyObject* const* values, Py_ssize_t count, PyObject* names) {
  const Actuals actuals{values, static_cast<size_t>(count), names};
  return guarded(self, [&](const BoundModel& model) { return report(model.profile(actuals)); });
}

PyObject* explain(PyObject* self, PyObject* /*unused*/) {
  return guarded(self, [](const BoundModel& model) {
    return report(unlocked([&] { return model.session().explain(); }));
  });
}

PyObject* save(PyObject* self, PyObject* values, PyObject* names) {
  static char name[] = "path";
  static char* parameters[] = {name, nullptr};
  PyObject* path = nullptr;
  if (PyArg_ParseTupleAndKeywords(values, names, "O:save", parameters, &path) == 0) return nullptr;
  return guarded(self, [&](const BoundModel& model) {
    const std::string file = path_of(path);
    unlocked([&] { format::save(model.session().program(), file); });
    return nb::none();
  });
}

PyObject* fork(PyObject* self, PyObject* /*unused*/) {
  return guarded(self, [](const BoundModel& model) {
    return make_model(model.interface(), model.session().fork());
  });
}

PyObject* copy(PyObject* self, PyObject* /*memo*/) {
  return guarded(self, [](const BoundModel& model) {
    model.require_known_state();
    std::unique_ptr<Session> copied = unlocked([&] { return model.session().copy(); });
    return make_model(model.interface(), std::move(copied), model.is_seeded());
  });
}

PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
  return guarded(self, [](const BoundModel& model) {
    model.require_known_state();
    return pickled(*model.interface(), model.session(), model.is_seeded());
  });
}

PyObject* reset(PyObject* self, PyObject* /*unused*/) {
  return guarded(self, [](const BoundModel& model) {
    model.reset();
    return nb::none();
  });
}

PyObject* seed(PyObject* self, PyObject* value) {
  return guarded(self, [&](const BoundModel& model) {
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
    signature.parameters.back().in_order = formal.in_order;
    if (has_usable_default(formal)) {
      signature.parameters.back().fallback = saved_text(formal.fallback);
    }
  }
  for (const Tree& update : updates) signature.updates.push_back(update.spec());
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
  instance->model = new BoundModel(std::move(interface), std::move(session), is_seeded);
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
