#include "driver/nvidia_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::cuda {
namespace {

namespace fs = std::filesystem;

// Never destroyed, as another thread may be loading a library at exit.
std::string& wheel_folders() {
  static auto& folders = *new std::string;
  return folders;
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The wheels for CUDA 13 share a folder, but for cuDNN's. Those for CUDA 12 have one each.
std::vector<fs::path> search_path() {
  const std::string roots =
      cat(variable("FUSEE_CUDA_PATH"), ':', wheel_folders(), ':', variable("CUDA_HOME"), ':',
          variable("CUDA_PATH"), ":/usr/local/cuda:");
  std::vector<fs::path> folders;
  for (size_t start = 0, end = 0; start < roots.size(); start = end + 1) {
    end = roots.find(':', start);
    if (end == start) continue;
    for (const char* folder : {"nvidia/cu13/lib", "nvidia/cudnn/lib", "nvidia/cuda_nvrtc/lib",
                               "nvidia/cublas/lib", "lib64", "lib", ""}) {
      folders.push_back(fs::path(roots.substr(start, end - start)) / folder);
    }
  }
  return folders;
}

void* open_library(const fs::path& path, int flags = 0) {
  return dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | flags);
}

// `trouble` receives the reason why a file that exists would not load.
void* find_library(const std::vector<std::string>& names, std::string& trouble) {
  for (const std::string_view name : names) {
    if (void* handle = open_library(name, RTLD_NOLOAD)) return handle;
  }
  for (const fs::path& folder : search_path()) {
    for (const std::string_view name : names) {
      std::error_code unreadable;
      if (!fs::exists(folder / name, unreadable)) continue;
      if (void* handle = open_library(folder / name)) return handle;
      trouble = cat(" (", dlerror(), ')');
    }
  }
  for (const std::string_view name : names) {
    if (void* handle = open_library(name)) return handle;
  }
  return nullptr;
}

// NVRTC asks the loader for these by name alone, and has no run path that would lead to them.
void load_builtins_beside(const fs::path& library) {
  if (!library.filename().string().starts_with("libnvrtc.")) return;
  std::error_code unreadable;
  for (const auto& file : fs::directory_iterator(library.parent_path(), unreadable)) {
    if (file.path().filename().string().starts_with("libnvrtc-builtins.so.")) {
      open_library(file.path());
    }
  }
}

}  // namespace

NvidiaLibrary::NvidiaLibrary(const LibraryFiles& files) {
  std::string trouble;
  handle_ = find_library(files.names, trouble);
  if (handle_ == nullptr) {
    throw Error(cat("Fusee cannot load ", join(files.names, " or "), trouble,
                    ". Install it with `pip install ", files.package,
                    "`, or name its folder in FUSEE_CUDA_PATH."));
  }
  const link_map* loaded = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, &loaded) == 0) path_ = loaded->l_name;
  load_builtins_beside(path_);
}

void* NvidiaLibrary::address(const char* name) const {
  void* symbol = dlsym(handle_, name);
  if (symbol == nullptr) throw Error(cat(path_, " lacks ", name, ". Install a later release."));
  return symbol;
}

void look_for_wheels_in(std::string_view folders) { wheel_folders() = folders; }

}  // namespace fusee::detail::cuda
