#include "api/session.h"

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "format/file.h"
#include "fusee/error.h"
#include "ir/verifier.h"
#include "precision/precision.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

constexpr std::pair<std::string_view, std::unique_ptr<Backend> (*)()> backends[] = {
    {"cpu", [] { return cpu::make_backend(cpu::best_isa()); }},
    {"reference", reference::make_backend}};

}  // namespace

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (const auto& [name, make] : backends) names.emplace_back(name);
  return names;
}

std::unique_ptr<Backend> make_backend(std::string_view device) {
  std::vector<std::string> known;
  for (const auto& [name, make] : backends) {
    if (name == device) return make();
    known.push_back(quote(name));
  }
  throw UnsupportedError(
      cat("There is no device ", quote(device), ". The devices are ", join(known, " and "), '.'));
}

std::unique_ptr<Session> open_session(Program program, std::string_view device, int threads,
                                      std::string_view precision) {
  verify(program);
  program = with_precision(std::move(program), precision_named(precision), threads);
  return std::make_unique<Session>(std::move(program), *make_backend(device), threads);
}

std::unique_ptr<Session> load_session(const std::string& path, std::string_view device, int threads,
                                      std::string_view precision) {
  const std::unique_ptr<Backend> backend = make_backend(device);
  const Precision chosen = precision_named(precision);
  Program program = format::load(path, threads == 0 ? default_threads() : threads);
  return std::make_unique<Session>(with_precision(std::move(program), chosen, threads), *backend,
                                   threads);
}

}  // namespace fusee::detail
