#include "api/session.h"

#include "api/cuda_plugin.h"
#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "core/callers_tensor.h"
#include "format/file.h"
#include "fusee/error.h"
#include "ir/verifier.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

constexpr std::pair<std::string_view, std::unique_ptr<Backend> (*)()> backends[] = {
    {"cpu", [] { return cpu::make_backend(cpu::best_isa()); }},
    {"reference", reference::make_backend}};

GpuOptions::Products products_for(Precision precision) {
  switch (precision) {
    case Precision::tf32:
      return GpuOptions::Products::tf32;
    case Precision::bfloat16:
      return GpuOptions::Products::bfloat16;
    case Precision::float16:
      return GpuOptions::Products::float16;
    default:
      return GpuOptions::Products::exact;
  }
}

// `program` gives a verified one. It is not called for a device that cannot be used.
std::unique_ptr<Session> tune_on(std::string_view device, int threads, const Tuning& tuning,
                                 const std::function<Program()>& program) {
  const std::unique_ptr<Backend> asked = make_backend(device, name(tuning.precision));
  if (!tuning.next_batch) return tune(program(), tuning, {*asked, *asked, *asked, *asked}, threads);
  const std::unique_ptr<Backend> host = make_backend("cpu");
  // A GPU that is only described can be compiled for, but not called.
  if (device.starts_with("cuda:sm_")) {
    return tune(program(), tuning, {*asked, *host, *host, *host}, threads);
  }
  return tune(program(), tuning, {*asked, *asked, *make_backend(device), *host}, threads);
}

}  // namespace

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (const auto& [name, make] : backends) names.emplace_back(name);
  if (has_cuda_device()) names.emplace_back("cuda");
  return names;
}

std::unique_ptr<Backend> make_backend(std::string_view device, std::string_view precision) {
  const Precision chosen = precision_named(precision);
  if (std::optional<GpuOptions> options = cuda_options(device)) {
    options->products = products_for(chosen);
    return cuda_plugin().backend(*options);
  }
  std::vector<std::string> known;
  for (const auto& [name, make] : backends) {
    known.push_back(quote(name));
    if (name != device) continue;
    if (chosen != Precision::tf32) return make();
    throw UnsupportedError(
        cat("The precision \"tf32\" is for CUDA devices, and the device is ", quote(device), '.'));
  }
  throw UnsupportedError(cat("There is no device ", quote(device), ". The devices are ",
                             join(known), R"(, "cuda", and such as "cuda:1" and "cuda:sm_90".)"));
}

std::unique_ptr<Session> open_session(Program program, std::string_view device, int threads,
                                      std::string_view precision) {
  return open_session(std::move(program), device, threads, Tuning{precision_named(precision)});
}

std::unique_ptr<Session> open_session(Program program, std::string_view device, int threads,
                                      const Tuning& tuning) {
  verify(program);
  return tune_on(device, threads, tuning, [&] { return std::move(program); });
}

Tuning tuning_of(const Options& options) {
  Tuning tuning{precision_named(options.precision), options.tolerance};
  if (options.tolerance && tuning.precision == Precision::exact) {
    tuning.precision = Precision::automatic;
  }
  if (options.calibration.empty()) return tuning;
  tuning.next_batch = [rest = std::span(options.calibration)]() mutable -> std::optional<Batch> {
    if (rest.empty()) return std::nullopt;
    Batch batch;
    for (const Tensor& argument : rest.front()) {
      check_description(argument, "An argument");
      batch.arguments.push_back(argument.to({}));
    }
    rest = rest.subspan(1);
    return batch;
  };
  return tuning;
}

std::unique_ptr<Session> load_session(const std::string& path, std::string_view device, int threads,
                                      const Tuning& tuning) {
  return tune_on(device, threads, tuning,
                 [&] { return format::load(path, threads == 0 ? default_threads() : threads); });
}

}  // namespace fusee::detail
