#include "python/generator.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "api/session.h"
#include "aten/trace.h"
#include "fusee/error.h"
#include "generate/language_model.h"
#include "generate/prompts.h"
#include "python/calibration.h"
#include "python/files.h"
#include "python/numbers.h"
#include "python/numpy_arrays.h"
#include "python/torch_tensors.h"
#include "python/unlocked.h"

namespace fusee::detail::python {
namespace {

using generation::LanguageModel;

struct BoundGenerator {
  explicit BoundGenerator(std::unique_ptr<Session> session)
      : model(std::make_shared<const LanguageModel>(std::move(session))), generator(model) {}

  std::shared_ptr<const LanguageModel> model;
  Generator generator;
};

// A method that takes its tensors by their labels and gives a tuple.
Method flat_method(std::string name, const aten::Lowered& lowered) {
  if (!lowered.state.empty()) {
    std::vector<std::string> written;
    for (const State& state : lowered.state) written.push_back(state.name);
    throw UnsupportedError(cat("The model writes to ", printable(join(written)),
                               ", and a generator keeps no state but its cache."));
  }
  Method method{.name = std::move(name), .variants = lowered.variants, .dynamic = true};
  const auto& [graph, writes] = method.variants.front();
  const TreeSpec tensor{.kind = TreeSpec::Kind::tensor};
  for (ValueId input : graph.inputs()) {
    method.signature.parameters.push_back(
        {.name = graph[input].as<op::Input>()->label, .tree = tensor});
  }
  method.signature.results.children.assign(graph.outputs().size() - writes.size(), tensor);
  return method;
}

Tensor tensor_of(nb::handle object, const std::string& label) {
  if (is_torch_tensor(object)) {
    refuse_overriding_subclass(object, label);
    return from_torch(object, label);
  }
  if (is_numpy_array(object)) return from_numpy(object, label);
  throw InputError(
      cat(label, " must be a tensor or an array, but is of type ", class_name(object.type()), '.'));
}

// `prompts` is None, or an iterator over inputs of `generate`.
Tuning tuning_of(const std::string& precision, std::optional<double> tolerance,
                 nb::handle prompts) {
  return {precision_named(precision), tolerance,
          batches_from(
              prompts,
              [](nb::handle prompt) { return Batch{{tensor_of(prompt, "A prompt").clone()}}; }),
          false, check_signals};
}

BoundGenerator compile(const std::vector<std::pair<std::string, aten::Lowered>>& methods,
                       const std::vector<std::pair<std::string, std::string>>& texts,
                       const std::string& device, int threads, const std::string& precision,
                       std::optional<double> tolerance, nb::handle prompts) {
  const Tuning tuning = tuning_of(precision, tolerance, prompts);
  const Unlocked unlocked;
  Program program;
  for (const auto& [name, lowered] : methods) program.methods.push_back(flat_method(name, lowered));
  for (const auto& [name, text] : texts) {
    program.methods.push_back(generation::text_method(name, text));
  }
  return BoundGenerator(generation::open_with_prompts(std::move(program), device, threads, tuning));
}

BoundGenerator load(nb::handle path, const std::string& device, int threads,
                    const std::string& precision, std::optional<double> tolerance,
                    nb::handle prompts) {
  const Tuning tuning = tuning_of(precision, tolerance, prompts);
  const std::string name = path_of(path);
  const Unlocked unlocked;
  return BoundGenerator(generation::load_with_prompts(name, device, threads, tuning));
}

// Passes tokens to `put`, and lets Ctrl-C through.
Streamer streamer_for(nb::handle put, nb::object (*to_python)(Tensor)) {
  using Clock = std::chrono::steady_clock;
  // Taking the GIL from a busy thread costs milliseconds, so without `put` it is taken seldom.
  constexpr std::chrono::milliseconds interval(200);
  return [=, due = Clock::now() + interval](const Tensor& tokens) mutable {
    if (put.is_none() && Clock::now() < due) return true;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!put.is_none()) put(to_python(tokens));
    due = Clock::now() + interval;
    return true;
  };
}

// The sequences or, for `return_dict_in_generate`, a tuple of them, the logits and the scores.
nb::object generate(const BoundGenerator& self, nb::handle input, nb::handle mask,
                    const std::string& config, const std::string& arguments, nb::handle put) {
  GenerationOptions options =
      generation::options_of_call(self.model->settings(), config, arguments);
  if (!options.return_dict_in_generate) options.output_logits = options.output_scores = false;
  if (options.do_sample && !options.seed) options.seed = seed_from_torch();
  const Tensor tensor = tensor_of(input, "The input");
  std::optional<Tensor> attention_mask;
  if (!mask.is_none()) attention_mask = tensor_of(mask, "attention_mask");
  const auto to_python = is_torch_tensor(input) ? to_torch : to_numpy;
  const Streamer streamer = streamer_for(put, to_python);
  Generation result;
  {
    const Unlocked unlocked;
    result = self.generator.generate(tensor, options, attention_mask, streamer);
  }
  if (!options.return_dict_in_generate) return to_python(result.sequences);
  const auto tuple_of = [&](bool wanted, const std::vector<Tensor>& tensors) -> nb::object {
    if (!wanted) return nb::none();
    nb::list items;
    for (const Tensor& each : tensors) items.append(to_python(each));
    return nb::tuple(items);
  };
  return nb::make_tuple(to_python(result.sequences), tuple_of(options.output_logits, result.logits),
                        tuple_of(options.output_scores, result.scores));
}

void save(const BoundGenerator& self, nb::handle path) {
  const std::string name = path_of(path);
  const Unlocked unlocked;
  self.generator.save(name);
}

std::string profile(const BoundGenerator& self, nb::handle input) {
  const Tensor tensor = tensor_of(input, "The input");
  const Unlocked unlocked;
  return self.generator.profile(tensor);
}

}  // namespace

void bind_generator(nb::module_& module) {
  using Self = const BoundGenerator&;
  nb::class_<BoundGenerator>(module, "Generator")
      .def("generate", generate, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("save", save, nb::arg().none())
      .def("profile", profile, nb::arg().none())
      .def("explain", [](Self self) { return self.model->session().explain(); })
      .def_prop_ro("max_length", [](Self self) { return self.generator.max_length(); })
      .def_prop_ro("tokenizer", [](Self self) { return self.generator.tokenizer(); })
      .def_prop_ro("takes_tokens", [](Self self) { return self.model->takes_tokens(); });
  module.def("compile_generator", compile, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none());
  module.def("load_generator", load, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none());
}

}  // namespace fusee::detail::python
