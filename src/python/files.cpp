#include "python/files.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <utility>

#include "api/session.h"
#include "format/file.h"
#include "format/replacement.h"
#include "fusee/error.h"
#include "python/model.h"
#include "python/saved_text.h"
#include "python/unlocked.h"

namespace fusee::detail::python {
namespace {

Formal formal_of(const Parameter& parameter) {
  Formal formal{.name = nb::cast(parameter.name),
                .tree = Tree::from_spec(parameter.tree, printable(parameter.name)),
                .by_position = parameter.by_position,
                .by_name = parameter.by_name,
                .in_order = parameter.in_order};
  if (parameter.fallback) {
    formal.fallback = saved_value(*parameter.fallback);
    formal.in_example =
        parameter.tree.kind != Tree::Kind::constant || parameter.tree.text != *parameter.fallback;
  }
  return formal;
}

// A file has only the names of the classes that the compiled model took and gave.
std::shared_ptr<const Interface> saved_interface(const Session& session, bool prefers_numpy,
                                                 const std::string& device, int threads,
                                                 const std::string& precision) {
  const Signature& signature = session.program().methods.front().signature;
  Interface interface{.results = Tree::from_spec(signature.results, "the result"),
                      .prefers_numpy = prefers_numpy,
                      .device = device,
                      .threads = threads,
                      .precision = precision};
  for (const Parameter& parameter : signature.parameters) {
    interface.formals.push_back(formal_of(parameter));
  }
  for (const TreeSpec& update : signature.updates) {
    interface.updates.push_back(Tree::from_spec(update, "an argument"));
  }
  return std::make_shared<const Interface>(std::move(interface));
}

nb::object load(nb::handle path, const std::string& device, int threads,
                const std::string& precision) {
  const std::string name = path_of(path);
  std::unique_ptr<Session> session;
  {
    const Unlocked unlocked;
    session = load_session(name, device, threads, {precision_named(precision)});
  }
  auto interface = saved_interface(*session, true, device, threads, precision);
  return make_model(std::move(interface), std::move(session));
}

nb::object unpickle(const nb::bytes& file, const std::string& device, int threads,
                    const std::string& precision, bool prefers_numpy, const nb::list& state,
                    std::optional<uint64_t> random_stream) {
  const std::span bytes(static_cast<const std::byte*>(file.data()), file.size());
  std::unique_ptr<Session> session;
  {
    const Unlocked unlocked;
    session = open_session(format::from_bytes(bytes), device, threads, precision);
  }
  Session::Progress progress = session->progress();
  if (state.size() != progress.state.size())
    throw FormatError("The pickle's state does not fit its model.");
  for (size_t i = 0; i < state.size(); ++i) {
    const nb::bytes elements(state[i]);
    Tensor& tensor = progress.state[i];
    if (std::cmp_not_equal(elements.size(), tensor.bytes())) {
      throw FormatError("The pickle's state does not fit its model.");
    }
    tensor = Tensor::empty(tensor.dtype(), tensor.shape());
    std::copy_n(elements.c_str(), elements.size(), tensor.data<char>());
  }
  progress.random_stream = random_stream.value_or(progress.random_stream);
  session->resume(std::move(progress));
  auto interface = saved_interface(*session, prefers_numpy, device, threads, precision);
  return make_model(std::move(interface), std::move(session), random_stream.has_value());
}

// `write` fills the new file through its descriptor.
void replace_file(nb::handle path, nb::handle write) {
  format::Replacement file(path_of(path));
  write(file.descriptor());
  const Unlocked unlocked;
  file.commit();
}

}  // namespace

std::string path_of(nb::handle path) {
  if (!PyUnicode_Check(path.ptr()) && !PyBytes_Check(path.ptr()) &&
      !nb::hasattr(path, "__fspath__")) {
    throw InputError(
        cat("path must be a string or a path, but is of type ", class_name(path.type()), '.'));
  }
  const nb::bytes name(nb::module_::import_("os").attr("fsencode")(path));
  std::string text(name.c_str(), name.size());
  // An error that quoted such a name would be as long as the model.
  if (PyBytes_Check(path.ptr()) && text.find('\0') != std::string::npos) {
    throw InputError("path must be the name of a file, and not its contents.");
  }
  return text;
}

nb::object pickled(const Interface& interface, const Session& session, bool is_seeded) {
  std::vector<std::byte> file;
  Session::Progress progress;
  {
    const Unlocked unlocked;
    file = format::to_bytes(session.program());
    progress = session.progress();
  }
  nb::list state;
  for (const Tensor& tensor : progress.state)
    state.append(nb::bytes(tensor.data(), tensor.bytes()));
  return nb::make_tuple(
      nb::module_::import_("fusee._load").attr("unpickle"),
      nb::make_tuple(nb::bytes(file.data(), file.size()), interface.device, interface.threads,
                     interface.precision, interface.prefers_numpy, state,
                     is_seeded ? std::optional(progress.random_stream) : std::nullopt));
}

void bind_files(nb::module_& module) {
  module.def("unpickle", unpickle, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("replace_file", replace_file);
  module.def("load", load, nb::arg("path").none(), nb::arg("device"), nb::arg("threads"),
             nb::arg("precision"));
}

}  // namespace fusee::detail::python
