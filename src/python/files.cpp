#include "python/files.h"

#include <nanobind/stl/string.h>

#include "api/session.h"
#include "fusee/error.h"
#include "python/model.h"
#include "python/saved_text.h"

namespace fusee::detail::python {
namespace {

Formal formal_of(const Parameter& parameter) {
  Formal formal{.name = nb::cast(parameter.name),
                .tree = Tree::from_spec(parameter.tree, printable(parameter.name)),
                .by_position = parameter.by_position,
                .by_name = parameter.by_name};
  if (parameter.fallback) {
    formal.fallback = saved_value(*parameter.fallback);
    formal.in_example =
        parameter.tree.kind != Tree::Kind::constant || parameter.tree.text != *parameter.fallback;
  }
  return formal;
}

nb::object load(nb::handle path, const std::string& device, int threads,
                const std::string& precision) {
  const std::string name = path_of(path);
  std::unique_ptr<Session> session;
  {
    const nb::gil_scoped_release unlocked;
    session = load_session(name, device, threads, precision);
  }
  const Method& method = session->program().methods.front();
  Interface interface{.results = Tree::from_spec(method.signature.results, "the result"),
                      .prefers_numpy = true};
  for (const Parameter& parameter : method.signature.parameters) {
    interface.formals.push_back(formal_of(parameter));
  }
  return make_model(std::make_shared<const Interface>(std::move(interface)), std::move(session));
}

}  // namespace

std::string path_of(nb::handle path) {
  if (!PyUnicode_Check(path.ptr()) && !PyBytes_Check(path.ptr()) &&
      !nb::hasattr(path, "__fspath__")) {
    throw InputError(
        cat("path must be a string or a path, but is of type ", class_name(path.type()), '.'));
  }
  const nb::bytes name(nb::module_::import_("os").attr("fsencode")(path));
  return {name.c_str(), name.size()};
}

void bind_files(nb::module_& module) {
  module.def("load", load, nb::arg("path").none(), nb::arg("device"), nb::arg("threads"),
             nb::arg("precision"));
}

}  // namespace fusee::detail::python
