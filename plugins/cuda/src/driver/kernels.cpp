#include "driver/kernels.h"

#include <sched.h>

#include <atomic>
#include <thread>
#include <unordered_set>

#include "core/debug.h"
#include "core/text.h"
#include "driver/context.h"
#include "driver/disk_cache.h"
#include "driver/gpu.h"
#include "driver/nvrtc.h"
#include "driver/sha256.h"

namespace fusee::detail::cuda {
namespace {

size_t allowed_processors() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::thread::hardware_concurrency();
}

// Throws the error of the first index that fails. The runtime's pool would not do: a compilation
// holds it for too long, and a model's `threads` is not meant to bound this.
void side_by_side(size_t count, const std::function<void(size_t)>& action) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        action(index);
      } catch (...) {
        errors[index] = std::current_exception();
        next = count;
      }
    }
  };
  std::vector<std::thread> helpers;
  helpers.reserve(count);
  while (helpers.size() + 1 < std::min(count, allowed_processors())) {
    try {
      helpers.emplace_back(work);
    } catch (const std::system_error&) {
      break;
    }
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

// The longest come first, so that no thread starts a slow one as the others finish.
std::vector<KernelPtr> distinct(std::span<const KernelPtr> kernels) {
  std::unordered_set<KernelPtr, LoadedKernels::ByText, LoadedKernels::ByText> seen;
  std::vector<KernelPtr> result;
  for (const KernelPtr& kernel : kernels) {
    if (seen.insert(kernel).second) result.push_back(kernel);
  }
  std::ranges::stable_sort(result, std::greater(),
                           [](const KernelPtr& kernel) { return kernel->source.size(); });
  return result;
}

std::vector<std::string> cubins_of(std::span<const KernelPtr> kernels, int architecture) {
  if (kernels.empty()) return {};
  for (const KernelPtr& kernel : kernels) {
    debug("kernels",
          [&] { return cat("\n==== kernel ", kernel->name, '\n', kernel->source, '\n'); });
  }
  const DiskCache cache(DiskCache::usual_folder());
  const std::string compilation = sha256(describe_compilation(architecture));
  std::vector<std::string> cubins(kernels.size());
  side_by_side(kernels.size(), [&](size_t index) {
    const std::string key = sha256(compilation + kernels[index]->source);
    if (std::optional<std::string> found = cache.find(key)) {
      cubins[index] = std::move(*found);
    } else {
      cubins[index] = compile_to_cubin(*kernels[index], architecture);
      cache.store(key, cubins[index]);
    }
  });
  return cubins;
}

}  // namespace

void compile_for(int architecture, std::span<const KernelPtr> kernels) {
  cubins_of(distinct(kernels), architecture);
}

void LoadedKernels::prepare(std::span<const KernelPtr> kernels) {
  const Driver& api = driver();
  std::vector<KernelPtr> missing = distinct(kernels);
  std::unique_lock lock(mutex_);
  std::erase_if(missing, [&](const KernelPtr& kernel) { return loaded_.contains(kernel); });
  lock.unlock();
  const std::vector<std::string> cubins = cubins_of(missing, architecture_);

  const SetupScope scope(context_);
  lock.lock();
  for (size_t index = 0; index < missing.size(); ++index) {
    if (loaded_.contains(missing[index])) continue;
    const std::string& name = missing[index]->name;
    cu::Module module = nullptr;
    Loaded loaded;
    api.load_module.about(name, &module, cubins[index].data());
    api.module_function.about(name, &loaded.function, module, name.c_str());
    loaded_.emplace(missing[index], loaded);
  }
}

cu::Function LoadedKernels::function(const KernelPtr& kernel, int64_t shared_bytes) {
  std::unique_lock lock(mutex_);
  auto found = loaded_.find(kernel);
  if (found == loaded_.end()) {
    lock.unlock();
    prepare({&kernel, 1});
    lock.lock();
    found = loaded_.find(kernel);
  }
  Loaded& loaded = found->second;
  if (shared_bytes > loaded.shared_bytes) {
    const SetupScope scope(context_);
    driver().set_function_attribute.about(kernel->name, loaded.function,
                                          cu::FunctionAttribute::most_dynamic_shared_bytes,
                                          static_cast<int>(shared_bytes));
    loaded.shared_bytes = shared_bytes;
  }
  return loaded.function;
}

}  // namespace fusee::detail::cuda
