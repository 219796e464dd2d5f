#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/cuda_plugin.h"
#include "api/session.h"
#include "aten/trace.h"
#include "fusee/error.h"
#include "python/calibration.h"
#include "python/errors.h"
#include "python/files.h"
#include "python/flat_calls.h"
#include "python/generator.h"
#include "python/model.h"
#include "python/numpy_arrays.h"
#include "python/quiet_fork.h"
#include "python/sizes.h"
#include "python/trace.h"
#include "python/trees/bind.h"
#include "python/unlocked.h"

namespace fusee::detail::python {
namespace {

std::vector<std::string> leaf_labels(const Tree& tree) {
  std::vector<const Tree*> leaves;
  tree.collect_leaves(leaves);
  std::vector<std::string> labels;
  for (const Tree* leaf : leaves) labels.push_back(leaf->label());
  return labels;
}

std::vector<std::string> paths_of(const nb::list& paths) {
  std::vector<std::string> names;
  for (nb::handle path : paths) names.push_back(path_of(path));
  return names;
}

void bind_tree(nb::module_& module) {
  const auto anything = nb::arg("value").none();
  nb::class_<Tree>(module, "Tree")
      .def_static(
          "of",
          [](nb::handle value, nb::handle label) {
            std::vector<nb::object> leaves;
            Tree tree = Tree::of(value, printable(text_of(label)), leaves);
            return std::tuple(std::move(tree), std::move(leaves));
          },
          anything, nb::arg("label"))
      .def_static("constant", Tree::constant, anything, nb::arg("label"))
      .def("labels", leaf_labels)
      .def("with_keys_rotated", &Tree::with_keys_rotated)
      .def("unflatten",
           [](const Tree& tree, std::vector<nb::object> leaves) {
             if (leaves.size() != leaf_labels(tree).size()) throw Error("Wrong number of leaves.");
             nb::object* next = leaves.data();
             return tree.unflatten(next);
           })
      .def("link", &Tree::link)
      .def("keep_on_host",
           [](Tree& tree, const nb::str& label) { tree.leaf(text_of(label)).keep_on_host(); })
      .def("__getstate__", &Tree::parts)
      .def("__setstate__",
           [](Tree* self, const nb::tuple& parts) { new (self) Tree(Tree::of_parts(parts)); })
      .def("__eq__", &Tree::operator==, nb::is_operator());
  module.def("entries_of", entries_of, anything);

  nb::class_<Formal>(module, "Formal")
      .def("fix_layout",
           [](Formal& formal, const nb::str& label, std::vector<int> axes) {
             formal.tree.leaf(text_of(label)).fix_layout(std::move(axes));
           })
      .def("fix_dtype", [](Formal& formal,
                           const nb::str& label) { formal.tree.leaf(text_of(label)).fix_dtype(); })
      .def("fix_place", [](Formal& formal) { formal.in_order = true; })
      .def("fix_key_order", [](Formal& formal) { formal.tree.fix_key_order(); })
      .def("__init__", [](Formal* self, nb::str name, Tree tree, bool by_position, bool by_name,
                          bool in_example, const nb::tuple& fallback) {
        new (self) Formal{std::move(name), std::move(tree), by_position, by_name, in_example};
        if (!fallback.empty()) self->fallback = fallback[0];
      });
}

nb::object compile(std::vector<Formal> formals, Tree results, std::vector<Tree> updates,
                   const aten::Lowered& lowered, bool dynamic,
                   const std::vector<std::tuple<int, int, std::string>>& fixed_sizes,
                   const std::string& device, int threads, const std::string& precision) {
  auto interface =
      std::make_shared<const Interface>(std::move(formals), std::move(results), std::move(updates),
                                        false, device, threads, precision);
  Method method{
      .signature = interface->signature(), .variants = lowered.variants, .dynamic = dynamic};
  for (const auto& [input, axis, source] : fixed_sizes) {
    method.fixed_sizes.push_back({input, axis, source});
  }
  std::unique_ptr<Session> session;
  {
    const Unlocked unlocked;
    session = open_session({{std::move(method)}, lowered.state}, device, threads, precision);
  }
  return make_model(std::move(interface), std::move(session));
}

}  // namespace
}  // namespace fusee::detail::python

NB_MODULE(_core, module) {
  using namespace fusee::detail::python;
  // A model kept in a global is no leak, though it outlives nanobind's check.
  nb::set_leak_warnings(false);
  bind_errors(module);
  trees::bind_trees(module);
  bind_tree(module);
  bind_sizes(module);
  bind_trace(module);
  bind_quiet_fork(module);
  bind_model(module);
  bind_calibration(module);
  bind_files(module);
  bind_flat_calls(module);
  bind_generator(module);
  module.def("set_python_places", [](const nb::list& plugins, const nb::list& folders) {
    fusee::detail::set_python_places(paths_of(plugins), paths_of(folders));
  });
  module.def("check_device", [](const std::string& name, const std::string& precision) {
    const Unlocked unlocked;
    fusee::detail::make_backend(name, precision);
  });
  module.def("refuse_array_subclass", refuse_array_subclass, nb::arg().none(), nb::arg());
  module.def("compile", compile);
}
