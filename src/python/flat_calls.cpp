#include "python/flat_calls.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "core/leaf_names.h"
#include "fusee/error.h"
#include "passes/separate_rows.h"
#include "python/calibration.h"
#include "python/model.h"
#include "python/numpy_arrays.h"
#include "python/saved_text.h"
#include "python/unlocked.h"
#include "runtime/admission.h"
#include "runtime/report.h"

namespace fusee::detail::python {
namespace {

nb::object string(const std::string& text) {
  return own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

// A size is a number, or its expression if it can vary.
nb::dict port(const std::string& name, const Type& type) {
  nb::list shape;
  for (const Size& size : type.shape) {
    shape.append(size.is_constant() ? nb::cast(size.evaluate({})) : string(size.text()));
  }
  nb::dict port;
  port["name"] = string(name);
  port["dtype"] = string(cat(type.dtype));
  port["shape"] = shape;
  return port;
}

// Variants may fix a size that others let vary. Such a size is "?".
template <class ValueOf>
nb::dict common_port(const std::string& name, const Method& method, ValueOf value_of) {
  const auto type_in = [&](const Variant& variant) {
    return variant.graph[value_of(variant.graph)].type;
  };
  const Type first = type_in(method.variants.front());
  nb::dict described = port(name, first);
  for (const Variant& variant : method.variants) {
    const Type type = type_in(variant);
    for (int axis = 0; axis < std::min(first.rank(), type.rank()); ++axis) {
      if (first.shape[axis].is_constant() && first.shape[axis] != type.shape[axis]) {
        nb::cast<nb::list>(described["shape"])[axis] = "?";
      }
    }
  }
  return described;
}

nb::tuple ports(nb::handle model) {
  const Program& program = session_of(model).program();
  const Method& method = program.methods.front();
  nb::list inputs;
  for (const Parameter& parameter : method.signature.parameters) {
    for (const std::string& name : leaf_names(parameter)) {
      const size_t at = inputs.size();
      nb::dict input = common_port(name, method, [&](const Graph& g) { return g.inputs().at(at); });
      if (parameter.tree.kind == Tree::Kind::number && parameter.fallback) {
        input["default"] = saved_value(*parameter.fallback);
      }
      inputs.append(input);
    }
  }
  const std::vector<std::string> names = result_names(method.signature);
  nb::list outputs;
  for (size_t i = 0; i < names.size(); ++i) {
    outputs.append(
        common_port(names[i], method, [&](const Graph& g) { return g.outputs().at(i); }));
  }
  nb::list state;
  for (const auto& [name, initial] : program.state) {
    state.append(port(name, {initial.dtype(), to_shape(initial.shape())}));
  }
  return nb::make_tuple(inputs, outputs, state);
}

std::vector<Tensor> tensors_of(const Session& session, const nb::tuple& arrays) {
  const Graph& graph = session.program().methods.front().variants.front().graph;
  std::vector<Tensor> tensors;
  for (nb::handle array : arrays) {
    const Node& input = graph[graph.inputs().at(tensors.size())];
    tensors.push_back(from_numpy(array, input.as<op::Input>()->label, input.type.dtype));
  }
  return tensors;
}

// The arrays must be writable, as the model may write to them.
nb::list run_flat(nb::handle model, const nb::tuple& arrays) {
  Session& session = session_of(model);
  std::vector<Tensor> tensors = tensors_of(session, arrays);
  {
    const Unlocked unlocked;
    tensors = session.run(tensors);
  }
  nb::list results;
  for (Tensor& tensor : tensors) results.append(to_numpy(std::move(tensor)));
  return results;
}

// `batches` is None, or an iterator over tuples of arrays.
nb::object tuned_flat(nb::handle model, const std::string& precision,
                      std::optional<double> tolerance, nb::handle batches) {
  const Session& session = session_of(model);
  const auto batch_of = [&](nb::handle arrays) {
    Batch batch{tensors_of(session, nb::cast<nb::tuple>(arrays))};
    for (Tensor& argument : batch.arguments) argument = argument.clone();
    return batch;
  };
  return tuned_model(model, "cpu", session.threads(),
                     {precision_named(precision), tolerance, batches_from(batches, batch_of), false,
                      check_signals});
}

// As `row_axes`, for the arguments of two calls.
nb::list result_row_axes(nb::handle model, const nb::tuple& whole, int64_t whole_rows,
                         const nb::tuple& part, int64_t part_rows) {
  const Session& session = session_of(model);
  const Method& method = session.program().methods.front();
  const Admission admission(method, session.program().state.size());
  std::vector<int64_t> in_whole, in_part;
  const size_t chosen = admission.admit(tensors_of(session, whole), in_whole);
  if (admission.admit(tensors_of(session, part), in_part) != chosen) {
    throw UnsupportedError("The model takes another path for a larger batch.");
  }
  const Variant& variant = method.variants[chosen];
  Axes axes = row_axes(variant.graph, {in_whole, whole_rows}, {in_part, part_rows});
  axes.resize(axes.size() - variant.writes.size());
  nb::list list;
  for (int axis : axes) list.append(axis);
  return list;
}

// The profile as text, and as data.
nb::tuple profile_flat(nb::handle model, const nb::tuple& arrays) {
  Session& session = session_of(model);
  const std::vector<Tensor> tensors = tensors_of(session, arrays);
  PlanReport report;
  {
    const Unlocked unlocked;
    report = session.profile(tensors);
  }
  nb::list steps;
  for (const StepReport& step : report.steps) {
    nb::dict row;
    row["operators"] = string(step.operators);
    row["kernel"] = string(step.kernel);
    row["result"] = string(step.result);
    row["module"] = string(step.origin.module);
    row["source"] = string(step.origin.source);
    row["flops"] = step.flops;
    row["bytes"] = step.bytes;
    row["seconds"] = step.seconds;
    steps.append(row);
  }
  nb::dict data;
  data["steps"] = steps;
  data["weight_bytes"] = report.weight_bytes;
  data["arena_bytes"] = report.arena_bytes;
  return nb::make_tuple(string(format_profile(report)), data);
}

}  // namespace

void bind_flat_calls(nb::module_& module) {
  module.def("ports", ports);
  module.def("run_flat", run_flat);
  module.def("tuned_flat", tuned_flat, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("result_row_axes", result_row_axes);
  module.def("profile_flat", profile_flat);
  module.def("threads_of", [](nb::handle model) { return session_of(model).threads(); });
}

}  // namespace fusee::detail::python
