#include "python/calibration.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <numeric>

#include "api/session.h"
#include "python/model.h"
#include "python/unlocked.h"

namespace fusee::detail::python {
namespace {

// A loader may fill the same memory again. The axes keep their order in memory, which a model may
// depend on.
Tensor host_copy(const Tensor& x) {
  std::vector<size_t> inner_first(x.rank());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  std::ranges::stable_sort(inner_first, {},
                           [&](size_t axis) { return std::abs(x.strides()[axis]); });
  Dims strides = x.strides();
  int64_t stride = 1;
  for (const size_t axis : inner_first) strides[axis] = stride, stride *= x.shape()[axis];
  const Tensor memory = Tensor::empty(x.dtype(), x.shape());
  Tensor copy(x.dtype(), x.shape(), strides, memory.data(), memory.owner());
  copy.copy_from(x.to({}));
  return copy;
}

// `call` is a tuple of arguments by position, and a dict of those by name.
Batch batch_of(nb::handle model, nb::handle call) {
  // These own the arguments until they are copied.
  const auto positional = nb::cast<nb::tuple>(call[0]);
  const auto named = nb::cast<nb::dict>(call[1]);
  const nb::tuple names(named.keys());
  std::vector<PyObject*> values;
  for (const nb::handle value : positional) values.push_back(value.ptr());
  for (const auto& [name, value] : named) values.push_back(value.ptr());
  Batch batch;
  with_arguments(model, {values.data(), positional.size(), names.empty() ? nullptr : names.ptr()},
                 [&](std::span<const Tensor> arguments) {
                   for (const Tensor& each : arguments) batch.arguments.push_back(host_copy(each));
                 });
  return batch;
}

nb::object tuned(nb::handle model, const std::string& device, int threads,
                 const std::string& precision, std::optional<double> tolerance, nb::handle calls,
                 bool is_example) {
  return tuned_model(model, device, threads,
                     {precision_named(precision), tolerance,
                      batches_from(calls, [&](nb::handle call) { return batch_of(model, call); }),
                      is_example, check_signals});
}

}  // namespace

void check_signals() {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

nb::object tuned_model(nb::handle model, const std::string& device, int threads,
                       const Tuning& tuning) {
  const Program& program = session_of(model).program();
  std::unique_ptr<Session> session;
  {
    const Unlocked unlocked;
    session = open_session(program, device, threads, tuning);
  }
  // A pickle asks for these again. It has to keep the choices that measuring has made, and so asks
  // only for a precision that a GPU has to be told of.
  auto interface = std::make_shared<Interface>(*interface_of(model));
  interface->device = device;
  const bool chooses = tuning.precision == Precision::automatic ||
                       tuning.precision == Precision::int8 || tuning.precision == Precision::int4;
  interface->precision = chooses ? "exact" : name(tuning.precision);
  return make_model(std::move(interface), std::move(session));
}

std::function<std::optional<Batch>()> batches_from(nb::handle iterator,
                                                   std::function<Batch(nb::handle)> convert) {
  if (iterator.is_none()) return nullptr;
  return [iterator, convert = std::move(convert)]() -> std::optional<Batch> {
    check_signals();
    const nb::gil_scoped_acquire locked;
    const nb::object item = nb::steal(PyIter_Next(iterator.ptr()));
    if (item.is_valid()) return convert(item);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return std::nullopt;
  };
}

void bind_calibration(nb::module_& module) {
  module.def("tuned", tuned, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg().none(), nb::arg());
  module.def(
      "check_precision",
      [](const std::string& name, std::optional<double> tolerance, bool has_calibration) {
        check_options(precision_named(name), tolerance, has_calibration);
      },
      nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace fusee::detail::python
