#include "python/trace.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "core/memory.h"
#include "core/strides.h"
#include "fusee/error.h"
#include "python/torch_tensors.h"
#include "python/unlocked.h"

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

DType known_dtype(nb::handle text) {
  const std::string name = text_of(text);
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
  if (PyTuple_Check(object)) {
    const auto kind = nb::cast<std::string_view>(value[0]);
    if (kind == "id") return {TraceId{nb::cast<int>(value[1])}};
    if (kind == "dtype") return {known_dtype(value[1])};
    return {Expression{text_of(value[1]), kind == "condition"}};
  }
  std::vector<Argument> items;
  for (nb::handle item : nb::cast<nb::list>(value)) items.push_back(to_argument(item));
  return {std::move(items)};
}

template <class Read>
auto each_of(nb::handle items, Read read) {
  std::vector<decltype(read(items))> all;
  for (const nb::handle item : items) all.push_back(read(item));
  return all;
}

TraceType to_type(nb::handle type) { return {known_dtype(type[0]), each_of(type[1], text_of)}; }

TraceResult to_result(nb::handle result) {
  const nb::object type = result[1];
  return {nb::cast<int>(result[0]), type.is_none() ? std::nullopt : std::optional(to_type(type)),
          nb::cast<bool>(result[2])};
}

TraceCall to_call(nb::handle call) {
  const auto to_block = [](nb::handle block) {
    return TraceBlock{each_of(block[0], to_result), each_of(block[1], to_call),
                      each_of(block[2], to_argument)};
  };
  TraceCall read{.op = text_of(call[0]),
                 .overload = text_of(call[1]),
                 .results = each_of(call[3], to_result),
                 .origin = {text_of(call[4]), text_of(call[5])},
                 .blocks = each_of(call[6], to_block)};
  for (const auto [name, value] : nb::cast<nb::dict>(call[2])) {
    read.arguments.emplace_back(text_of(name), to_argument(value));
  }
  return read;
}

nb::list refusals_of(const Lowered& lowered) {
  nb::list rows;
  for (const auto& [op, reason, origin] : lowered.refusals) {
    rows.append(nb::make_tuple(op, printable(reason), origin.source, origin.module));
  }
  return rows;
}

// `snapshot_of` turns what a trace has for a weight into a `Snapshot`.
Lowered lower_traces(const nb::list& given, const nb::callable& snapshot_of) {
  std::vector<Trace> traces;
  for (const nb::handle trace : given) {
    traces.push_back(trace_from(trace));
    traces.back().weights = each_of(trace.attr("weights"), [&](nb::handle weight) {
      const nb::object snapshot = snapshot_of(weight[1]);
      return TraceWeight{nb::cast<int>(weight[0]), text_of(weight[1]),
                         nb::cast<const Snapshot&>(snapshot).tensor};
    });
  }
  const Unlocked unlocked;
  return lower(traces);
}

}  // namespace

Trace trace_from(nb::handle trace) {
  const auto to_symbol = [](nb::handle symbol) {
    return TraceSymbol{text_of(symbol[0]),
                       {nb::cast<int64_t>(symbol[1]), nb::cast<int64_t>(symbol[2])},
                       nb::cast<int>(symbol[3])};
  };
  const auto to_input = [](nb::handle input) {
    return TraceInput{nb::cast<int>(input[0]), text_of(input[1]), to_type(input[2]),
                      nb::cast<bool>(input[3])};
  };
  const auto to_guard = [](nb::handle guard) {
    return TraceGuard{text_of(guard[0]), {.source = text_of(guard[1])}};
  };
  return {.symbols = each_of(trace.attr("symbols"), to_symbol),
          .inputs = each_of(trace.attr("inputs"), to_input),
          .guards = each_of(trace.attr("guards"), to_guard),
          .calls = each_of(trace.attr("calls"), to_call),
          .outputs = each_of(trace.attr("outputs"), to_argument)};
}

void bind_trace(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot")
      .def("__init__", [](Snapshot* self, nb::handle tensor, nb::handle name) {
        new (self) Snapshot{resident_copy(from_torch(tensor, text_of(name)))};
      });
  nb::class_<Lowered>(module, "Lowered")
      .def_prop_ro("refusals", refusals_of)
      .def_prop_ro("has_state", [](const Lowered& self) { return !self.state.empty(); });
  module.def("supports", is_supported);
  module.def("has_dtype", [](std::string_view name) { return dtype_named(name).has_value(); });
  module.def("lower", lower_traces);
}

}  // namespace fusee::detail::python
