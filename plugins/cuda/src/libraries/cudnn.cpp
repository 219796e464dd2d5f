#include "libraries/cudnn.h"

#include <algorithm>

#include "core/text.h"
#include "driver/releases.h"

namespace fusee::detail::cuda::dnn {
namespace {

using Status = int;

// cuDNN asks the loader for libraries of its own release of CUDA, and gets those that are loaded.
void load_dependencies(int release) {
  // cuDNN ends the process if it finds no cuBLASLt.
  const NvidiaLibrary cublas({{cat("libcublasLt.so.", release)}, cublas_files(release).package});
  // An NVRTC that cuDNN loads cannot find its builtins. Only engines that compile at run time need
  // it.
  try {
    const NvidiaLibrary nvrtc({{cat("libnvrtc.so.", release)}, nvrtc_files(release).package});
  } catch (const Error& error) {
    trace(error.what());
  }
}

struct Api {
  Api() {
    const NvidiaLibrary library(cudnn_files(driver_release()));
    size_t (*cuda_version)() = nullptr;
    library.bind(cuda_version, "cudnnGetCudartVersion");
    const auto built_for = static_cast<int>(cuda_version() / 1000);
    check_cudnn_release(library.path(), built_for, driver_release());
    load_dependencies(built_for);
    library.bind(version, "cudnnGetVersion");
    library.bind(status_name, "cudnnGetErrorString");
    library.bind(last_error, "cudnnGetLastErrorString");
    library.bind(create_handle, "cudnnCreate");
    library.bind(set_stream, "cudnnSetStream");
    library.bind(create, "cudnnBackendCreateDescriptor");
    library.bind(destroy, "cudnnBackendDestroyDescriptor");
    library.bind(set, "cudnnBackendSetAttribute");
    library.bind(get, "cudnnBackendGetAttribute");
    library.bind(finish, "cudnnBackendFinalize");
    library.bind(execute, "cudnnBackendExecute");
  }

  size_t (*version)();
  const char* (*status_name)(Status);
  void (*last_error)(char*, size_t);
  Status (*create_handle)(void**);
  Status (*set_stream)(void* handle, void* stream);
  Status (*create)(Kind, void**);
  Status (*destroy)(void*);
  Status (*set)(void*, Attribute, Type, int64_t count, const void*);
  Status (*get)(void*, Attribute, Type, int64_t most, int64_t* count, void*);
  Status (*finish)(void*);
  Status (*execute)(void* handle, void* plan, void* addresses);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

template <class... Subject>
void check(Status status, const char* call, Subject... subject) {
  if (status == 0) return;
  char reason[1024] = {};
  api().last_error(reason, sizeof(reason) - 1);
  throw LibraryError(cat(call, cat(" of ", static_cast<int>(subject))...,
                         " failed: ", api().status_name(status), ". ", std::string_view(reason)));
}

std::vector<Descriptor> suggestions(const Descriptor& heuristics) {
  const Attribute results = Attribute::heuristics_results;
  std::vector<Descriptor> found;
  std::vector<void*> raw;
  for (int64_t left = heuristics.get(results, Type::descriptor, nullptr, 0); left > 0; --left) {
    raw.push_back(found.emplace_back(Kind::configuration).raw());
  }
  if (found.empty()) return found;
  const size_t count = heuristics.get(results, Type::descriptor, raw.data(), raw.size());
  while (found.size() > count) found.pop_back();
  return found;
}

std::vector<int> notes(const Descriptor& engine, Attribute attribute, Type type, int kinds) {
  std::vector<int> found(64);
  found.resize(engine.get(attribute, type, found.data(), kinds));
  return found;
}

// Gives the engine's name, or throws if the rules exclude it.
std::string vet(const Descriptor& configuration, const OperationGraph::Rules& rules) {
  const Descriptor engine(Kind::engine);
  void* raw = engine.raw();
  configuration.get(Attribute::configuration_engine, Type::descriptor, &raw, 1);
  int64_t index = -1;
  engine.get(Attribute::engine_index, Type::int64, &index, 1);
  const auto numerics = notes(engine, Attribute::engine_numerics, Type::numerics, 10);
  const auto behaviour = notes(engine, Attribute::engine_behaviour, Type::behaviour, 5);
  std::string name =
      cat("engine ", index, " (numerics ", join(numerics), "; behaviour ", join(behaviour), ")");

  using enum Numerics;
  const auto has = [&](Numerics note) {
    return std::ranges::count(numerics, static_cast<int>(note)) > 0;
  };
  // These transforms spread one input's rounding error over outputs whose windows do not hold it.
  const bool mixes_windows = std::ranges::any_of(
      std::array{fft, winograd, winograd_4x4, winograd_6x6, winograd_13x13}, has);
  if (has(narrows_inputs) || has(narrow_sums) || mixes_windows || has(nondeterministic) ||
      (has(tensor_cores) && !rules.tensor_cores)) {
    throw LibraryError(name + " is not exact enough");
  }
  if (!rules.may_compile && std::ranges::count(behaviour, compiles_at_run_time) > 0) {
    throw LibraryError(name + " compiles at run time");
  }
  return name;
}

}  // namespace

Handle::Handle() { check(api().create_handle(&raw), "cudnnCreate"); }

size_t version() { return api().version(); }

struct Descriptor::State {
  ~State() {
    if (raw != nullptr) api().destroy(raw);
  }

  Kind kind;
  void* raw = nullptr;
  std::vector<Descriptor> named;
};

Descriptor::Descriptor(Kind kind) : state_(std::make_shared<State>()) {
  state_->kind = kind;
  check(api().create(kind, &state_->raw), "cudnnBackendCreateDescriptor", kind);
}

void* Descriptor::raw() const { return state_->raw; }

Descriptor& Descriptor::set(Attribute attribute, Type type, const void* values, int64_t count) {
  check(api().set(raw(), attribute, type, count, values), "cudnnBackendSetAttribute", attribute);
  return *this;
}

Descriptor& Descriptor::set(Attribute attribute, const Dims& values) {
  return set(attribute, Type::int64, values.data(), values.size());
}

Descriptor& Descriptor::set(Attribute attribute, DType dtype) {
  const DataType half = dtype == f16 ? DataType::f16 : DataType::bf16;
  const DataType wide = dtype == f32 ? DataType::f32 : DataType::f64;
  return set(attribute, Type::data_type, element_size(dtype) == 2 ? half : wide);
}

Descriptor& Descriptor::set(Attribute attribute, std::span<const Descriptor> others) {
  std::vector<void*> raws;
  for (const Descriptor& other : others) {
    keep(other);
    raws.push_back(other.raw());
  }
  return set(attribute, Type::descriptor, raws.data(), raws.size());
}

Descriptor& Descriptor::keep(const Descriptor& other) {
  state_->named.push_back(other);
  return *this;
}

Descriptor& Descriptor::finish() {
  check(api().finish(raw()), "cudnnBackendFinalize", state_->kind);
  return *this;
}

int64_t Descriptor::get(Attribute attribute, Type type, void* values, int64_t most) const {
  int64_t count = 0;
  check(api().get(raw(), attribute, type, most, &count, values), "cudnnBackendGetAttribute",
        attribute);
  return count;
}

Descriptor OperationGraph::tensor(const View& view) {
  return Descriptor(Kind::tensor)
      .set(Attribute::tensor_type, view.dtype)
      .set(Attribute::tensor_shape, view.shape)
      .set(Attribute::tensor_strides, view.strides)
      .set(Attribute::tensor_id, Type::int64, ++last_id_)
      .set(Attribute::tensor_alignment, Type::int64, alignment(view));
}

Descriptor OperationGraph::input(int position, const View& view) {
  sources_.push_back({last_id_ + 1, Source::Kind::input, position});
  return tensor(view).finish();
}

Descriptor OperationGraph::result(const View& view) {
  sources_.push_back({last_id_ + 1, Source::Kind::result});
  return tensor(view).finish();
}

Descriptor OperationGraph::constant(float value) {
  sources_.push_back({last_id_ + 1, Source::Kind::constant, 0, value});
  return tensor({{}, f32, {1, 1, 1, 1}, {1, 1, 1, 1}})
      .set(Attribute::tensor_is_by_value, Type::boolean, true)
      .finish();
}

Descriptor OperationGraph::intermediate(View view) {
  view.dtype = f32;
  view.ref = {};
  return tensor(view).set(Attribute::tensor_is_virtual, Type::boolean, true).finish();
}

Routine OperationGraph::routine(Handle& handle, const Descriptor& plan) const {
  Routine routine;
  plan.get(Attribute::plan_workspace_bytes, Type::int64, &routine.workspace_bytes, 1);
  routine.run = [&handle, plan, sources = sources_](const Addresses& at, void* stream) {
    std::vector<int64_t> ids;
    std::vector<const void*> pointers;
    for (const Source& source : sources) {
      ids.push_back(source.id);
      if (source.kind == Source::Kind::input) pointers.push_back(at.inputs[source.position]);
      if (source.kind == Source::Kind::result) pointers.push_back(at.result);
      if (source.kind == Source::Kind::constant) pointers.push_back(&source.value);
    }
    Descriptor addresses(Kind::addresses);
    addresses.set(Attribute::addresses_pointers, Type::pointer, pointers.data(), pointers.size())
        .set(Attribute::addresses_ids, Type::int64, ids.data(), ids.size())
        .set(Attribute::addresses_workspace, Type::pointer, at.workspace)
        .finish();
    const std::lock_guard lock(handle.mutex);
    check(api().set_stream(handle.raw, stream), "cudnnSetStream");
    check(api().execute(handle.raw, plan.raw(), addresses.raw()), "cudnnBackendExecute");
  };
  return routine;
}

bool OperationGraph::search(Handle& handle, const Rules& rules, const Offer& offer) const {
  Descriptor graph(Kind::graph);
  Descriptor heuristics(Kind::heuristics);
  std::vector<Descriptor> configurations;
  try {
    const std::lock_guard lock(handle.mutex);
    graph.set(Attribute::graph_operations, operations_)
        .set(Attribute::graph_handle, Type::handle, handle.raw)
        .finish();
    heuristics.set(Attribute::heuristics_graph, graph)
        .set(Attribute::heuristics_mode, Type::heuristics_mode, rules.heuristics)
        .finish();
    configurations = suggestions(heuristics);
  } catch (const LibraryError& error) {
    trace(cat("  ", error.what()));
  }
  trace(cat("  ", configurations.size(), " suggestions for ", operations_.size(), " operations"));

  for (const Descriptor& configuration : configurations) {
    Routine found;
    try {
      const std::lock_guard lock(handle.mutex);
      const std::string label = vet(configuration, rules);
      Descriptor plan(Kind::plan);
      plan.keep(heuristics)
          .set(Attribute::plan_configuration, configuration)
          .set(Attribute::plan_handle, Type::handle, handle.raw)
          .finish();
      found = routine(handle, plan);
      found.label = label;
      if (found.workspace_bytes > rules.most_workspace_bytes) {
        throw LibraryError(cat(label, " needs ", format_bytes(found.workspace_bytes)));
      }
    } catch (const LibraryError& error) {
      trace(cat("  ", error.what()));
      continue;
    }
    if (!offer(std::move(found))) return false;
  }
  return true;
}

}  // namespace fusee::detail::cuda::dnn
