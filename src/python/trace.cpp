#include "python/trace.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "aten/trace.h"
#include "core/memory.h"
#include "core/strides.h"
#include "fusee/error.h"
#include "python/torch_tensors.h"

namespace fusee::detail::python {
namespace {

using namespace aten;

// A weight's elements as they were when the model was compiled.
struct Snapshot {
  Tensor tensor;
};

// Copying costs less than the first touch of small pages would.
Tensor resident_copy(const Tensor& source) {
  std::shared_ptr<void> memory = allocate_resident(source.bytes());
  void* data = memory.get();
  Tensor copy(source.dtype(), source.shape(), dense_strides(source.shape()), data,
              std::move(memory));
  copy.copy_from(source);
  return copy;
}

struct ElementType {
  DType dtype;
};

DType known_dtype(std::string_view name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) throw UnsupportedError(cat("Fusee does not have the type ", name, '.'));
  return *dtype;
}

Argument to_argument(nb::handle value) {
  PyObject* object = value.ptr();
  if (value.is_none()) return {};
  if (PyBool_Check(object)) return {object == Py_True};
  if (PyLong_Check(object)) {
    // A uint64 scalar above the range of int64 crosses as its bits.
    return {static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(object))};
  }
  if (PyFloat_Check(object)) return {PyFloat_AS_DOUBLE(object)};
  if (PyComplex_Check(object)) {
    return {std::complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object))};
  }
  if (PyUnicode_Check(object)) return {text_of(value)};
  if (nb::isinstance<TraceId>(value)) return {nb::cast<TraceId>(value)};
  if (nb::isinstance<Expression>(value)) return {nb::cast<Expression>(value)};
  if (nb::isinstance<ElementType>(value)) return {nb::cast<ElementType>(value).dtype};
  std::vector<Argument> items;
  for (nb::handle item : nb::cast<nb::list>(value)) items.push_back(to_argument(item));
  return {std::move(items)};
}

template <class Calls>
void add_call(Calls& trace, std::string op, std::string overload, const nb::dict& arguments,
              std::vector<TraceResult> results, nb::handle module, nb::handle source) {
  TraceCall call{.op = std::move(op),
                 .overload = std::move(overload),
                 .results = std::move(results),
                 .origin = {text_of(module), text_of(source)}};
  for (const auto [name, value] : arguments) {
    call.arguments.emplace_back(text_of(name), to_argument(value));
  }
  trace.calls.push_back(std::move(call));
}

// What a trace and a block have in common.
template <class Calls>
nb::class_<Calls> bind_calls(nb::module_& module, const char* name) {
  return nb::class_<Calls>(module, name)
      .def("add_call", add_call<Calls>)
      .def("attach_blocks",
           [](Calls& owner, std::vector<TraceBlock> blocks) {
             owner.calls.at(owner.calls.size() - 1).blocks = std::move(blocks);
           })
      .def("add_output",
           [](Calls& owner, nb::handle value) { owner.outputs.push_back(to_argument(value)); });
}

void bind_values(nb::module_& module) {
  nb::class_<TraceId>(module, "Id").def(nb::init<int>());
  nb::class_<Expression>(module, "Expression").def(nb::init<std::string, bool>());
  nb::class_<ElementType>(module, "ElementType")
      .def("__init__",
           [](ElementType* self, std::string_view name) { *self = {known_dtype(name)}; });
  nb::class_<TraceType>(module, "Type")
      .def("__init__", [](TraceType* self, ElementType element, std::vector<std::string> shape) {
        new (self) TraceType{element.dtype, std::move(shape)};
      });
  nb::class_<TraceResult>(module, "Result")
      .def(
          "__init__",
          [](TraceResult* self, int id, std::optional<TraceType> type, bool aliases) {
            new (self) TraceResult{id, std::move(type), aliases};
          },
          nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Snapshot>(module, "Snapshot")
      .def("__init__", [](Snapshot* self, nb::handle tensor, nb::handle name) {
        new (self) Snapshot{resident_copy(from_torch(tensor, text_of(name)))};
      });
}

}  // namespace

void bind_trace(nb::module_& module) {
  bind_values(module);
  module.def("supports", is_supported);
  module.def("check_lowering", [](const std::vector<Trace>& traces) { lower({}, traces); });
  bind_calls<TraceBlock>(module, "Block")
      .def("__init__", [](TraceBlock* self, std::vector<TraceResult> parameters) {
        new (self) TraceBlock{.parameters = std::move(parameters)};
      });
  bind_calls<Trace>(module, "Trace")
      .def(nb::init<>())
      .def("add_symbol",
           [](Trace& trace, std::string name, int64_t least, int scalar_input) {
             trace.symbols.push_back({std::move(name), {.min = least}, scalar_input});
           })
      .def("add_input",
           [](Trace& trace, int id, std::string label, TraceType type, bool is_number) {
             trace.inputs.push_back({id, std::move(label), std::move(type), is_number});
           })
      .def("add_weight",
           [](Trace& trace, int id, nb::handle name, const Snapshot& snapshot) {
             trace.weights.push_back({id, text_of(name), snapshot.tensor});
           })
      .def("add_guard", [](Trace& trace, std::string condition, nb::handle source) {
        trace.guards.push_back({std::move(condition), {.source = text_of(source)}});
      });
}

}  // namespace fusee::detail::python
