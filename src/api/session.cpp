#include "api/session.h"

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "format/file.h"
#include "fusee/error.h"
#include "ir/verifier.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {

std::unique_ptr<Backend> make_backend(std::string_view device) {
  if (device == "cpu") return cpu::make_backend(cpu::best_isa());
  if (device == "reference") return reference::make_backend();
  throw UnsupportedError(
      cat("There is no device ", quote(device), R"(. The devices are "cpu" and "reference".)"));
}

std::unique_ptr<Session> open_session(Program program, std::string_view device, int threads) {
  verify(program);
  return std::make_unique<Session>(std::move(program), *make_backend(device), threads);
}

std::unique_ptr<Session> load_session(const std::string& path, std::string_view device,
                                      int threads) {
  const std::unique_ptr<Backend> backend = make_backend(device);
  return std::make_unique<Session>(format::load(path, threads == 0 ? default_threads() : threads),
                                   *backend, threads);
}

}  // namespace fusee::detail
