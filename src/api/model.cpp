#include "api/handles.h"
#include "api/session.h"
#include "core/callers_tensor.h"
#include "core/leaf_names.h"
#include "eval/conversion.h"
#include "format/file.h"
#include "fusee/values.h"

namespace fusee {
namespace {

using detail::Handles;

// A size is fixed only if every variant fixes it alike.
Port port_of(std::string name, const detail::Method& method,
             const std::vector<detail::ValueId>& (detail::Graph::*values)() const,
             size_t position) {
  Port port{std::move(name)};
  for (const detail::Variant& variant : method.variants) {
    const detail::Type& type = variant.graph[(variant.graph.*values)().at(position)].type;
    const bool first = &variant == &method.variants.front();
    if (first) port.dtype = type.dtype;
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      const int64_t size = type.shape[axis].constant().value_or(-1);
      if (first) port.shape.push_back(size);
      if (axis < port.shape.size() && port.shape[axis] != size) port.shape[axis] = -1;
    }
  }
  return port;
}

// The session itself refuses a wrong number of inputs.
void check_descriptions(std::span<const Tensor> inputs, const std::vector<Port>& ports) {
  for (size_t i = 0; i < std::min(inputs.size(), ports.size()); ++i) {
    detail::check_description(inputs[i], ports[i].name);
  }
}

}  // namespace

struct Model::Parts {
  std::unique_ptr<detail::Session> session;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

namespace detail {

Model Handles::model(std::unique_ptr<Session> session) { return Model(std::move(session)); }

Session& Handles::session(const Model& model) {
  if (!model.parts_) throw Error("A model is used after it was moved from.");
  return *model.parts_->session;
}

Program program_of(Graph graph, std::vector<std::string> output_names) {
  Method method{.dynamic = true};  // So that errors give no advice about Python's `dynamic`.
  const TreeSpec tensor{.kind = TreeSpec::Kind::tensor};
  for (ValueId input : graph.inputs()) {
    method.signature.parameters.push_back(
        {.name = graph[input].as<op::Input>()->label, .tree = tensor});
  }
  TreeSpec& results = method.signature.results;
  results.kind = output_names.empty() ? TreeSpec::Kind::tuple : TreeSpec::Kind::dict;
  results.keys = std::move(output_names);
  results.children.assign(graph.outputs().size(), tensor);
  graph.drop_unused_nodes();
  method.variants.push_back({std::move(graph)});
  Program program;
  program.methods.push_back(std::move(method));
  return program;
}

}  // namespace detail

Model::Model(std::unique_ptr<detail::Session> session) {
  Parts parts{std::move(session)};
  const detail::Method& method = parts.session->program().methods.front();
  for (const detail::Parameter& parameter : method.signature.parameters) {
    for (const std::string& name : leaf_names(parameter)) {
      parts.inputs.push_back(port_of(name, method, &detail::Graph::inputs, parts.inputs.size()));
    }
  }
  const std::vector<std::string> names = result_names(method.signature);
  for (size_t i = 0; i < names.size(); ++i) {
    parts.outputs.push_back(port_of(names[i], method, &detail::Graph::outputs, i));
  }
  parts_ = std::make_shared<const Parts>(std::move(parts));
}

const std::vector<Port>& Model::inputs() const {
  Handles::session(*this);
  return parts_->inputs;
}

const std::vector<Port>& Model::outputs() const {
  Handles::session(*this);
  return parts_->outputs;
}

std::vector<Tensor> Model::run(std::span<const Tensor> inputs) const {
  check_descriptions(inputs, this->inputs());
  return Handles::session(*this).run(inputs);
}

void Model::save(const std::filesystem::path& path) const {
  detail::format::save(Handles::session(*this).program(), path);
}

std::string Model::explain() const { return Handles::session(*this).explain(); }

std::string Model::profile(std::span<const Tensor> inputs) const {
  check_descriptions(inputs, this->inputs());
  return format_profile(Handles::session(*this).profile(inputs));
}

Model Model::fork() const { return Model(Handles::session(*this).fork()); }

void Model::reset() const { Handles::session(*this).reset(); }

void Model::seed(uint64_t seed) const { Handles::session(*this).seed(seed); }

std::vector<std::string> devices() { return detail::device_names(); }

Model compile(const Graph& graph, const Options& options) {
  const detail::Builder& builder = *Handles::builder(graph);
  if (builder.output_names.empty()) throw Error("The graph has no output.");
  if (!builder.graph.is_complete()) {
    throw Error("The graph has a cond or a while_loop that is not finished, or that threw.");
  }
  check_named_sizes(builder);
  return Handles::model(open_session(program_of(builder.graph, builder.output_names),
                                     options.device, options.threads, detail::tuning_of(options)));
}

Model load(const std::filesystem::path& path, const Options& options) {
  return Handles::model(
      detail::load_session(path, options.device, options.threads, detail::tuning_of(options)));
}

Model load_in_place(std::span<const std::byte> bytes, const Options& options) {
  const std::shared_ptr<void> borrowed(const_cast<std::byte*>(bytes.data()), [](void*) {});
  return Handles::model(open_session(detail::format::from_bytes(bytes, borrowed), options.device,
                                     options.threads, detail::tuning_of(options)));
}

Tensor converted(const Tensor& tensor, DType dtype) {
  detail::check_description(tensor, "The tensor");
  return detail::eval::converted(tensor.to({}), dtype);
}

}  // namespace fusee
