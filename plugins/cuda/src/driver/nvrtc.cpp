#include "driver/nvrtc.h"

#include <filesystem>

#include "core/text.h"
#include "driver/device_headers.h"
#include "driver/driver.h"
#include "driver/releases.h"
#include "fusee/error.h"

namespace fusee::detail::cuda {
namespace {

using Program = struct OpaqueProgram*;
using Texts = const char* const*;

struct Nvrtc {
  Nvrtc() {
    int (*version)(int*, int*) = nullptr;
    library.bind(version, "nvrtcVersion");
    version(&release.first, &release.second);
    library.bind(create, "nvrtcCreateProgram");
    library.bind(compile, "nvrtcCompileProgram");
    library.bind(log_size, "nvrtcGetProgramLogSize");
    library.bind(log, "nvrtcGetProgramLog");
    library.bind(cubin_size, "nvrtcGetCUBINSize");
    library.bind(cubin, "nvrtcGetCUBIN");
    library.bind(destroy, "nvrtcDestroyProgram");
    library.bind(error_text, "nvrtcGetErrorString");
  }

  NvidiaLibrary library{nvrtc_files(driver_release())};
  std::pair<int, int> release;
  int (*create)(Program*, const char*, const char*, int, Texts, Texts);
  int (*compile)(Program, int, Texts);
  int (*log_size)(Program, size_t*);
  int (*log)(Program, char*);
  int (*cubin_size)(Program, size_t*);
  int (*cubin)(Program, char*);
  int (*destroy)(Program*);
  const char* (*error_text)(int);
};

const Nvrtc& nvrtc() {
  static const Nvrtc& loaded = *new Nvrtc;
  return loaded;
}

std::vector<std::string> options_for(int architecture) {
  std::vector<std::string> options = {cat("--gpu-architecture=sm_", architecture), "-std=c++20",
                                      "--fmad=false"};
  // This shortens the parsing of NVRTC's own header, which threads take turns to do.
  if (nvrtc().release >= std::pair(12, 4)) options.emplace_back("--minimal");
  // NVRTC's cache would start the driver, and keep a second copy of what ours has.
  if (nvrtc().release >= std::pair(12, 9)) options.emplace_back("--no-cache");
  return options;
}

std::string log_of(Program program) {
  size_t size = 0;
  if (program == nullptr || nvrtc().log_size(program, &size) != 0 || size <= 1) return "";
  std::string log(size, '\0');
  nvrtc().log(program, log.data());
  log.pop_back();
  return '\n' + log;
}

}  // namespace

std::string compile_to_cubin(const Kernel& kernel, int architecture) {
  const Nvrtc& api = nvrtc();
  Program program = nullptr;
  const std::unique_ptr<Program, int (*)(Program*)> destroyer(&program, api.destroy);
  const auto check = [&](int result, const char* call) {
    if (result == 0) return;
    throw Error(cat(call, " failed for ", kernel.name, " on sm_", architecture, ": ",
                    api.error_text(result), '.', log_of(program)));
  };

  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const DeviceHeader& header : device_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  check(api.create(&program, kernel.source.c_str(), (kernel.name + ".cu").c_str(),
                   static_cast<int>(names.size()), texts.data(), names.data()),
        "nvrtcCreateProgram");

  const std::vector<std::string> options = options_for(architecture);
  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  check(api.compile(program, static_cast<int>(words.size()), words.data()), "nvrtcCompileProgram");

  size_t size = 0;
  check(api.cubin_size(program, &size), "nvrtcGetCUBINSize");
  std::string cubin(size, '\0');
  check(api.cubin(program, cubin.data()), "nvrtcGetCUBIN");
  return cubin;
}

std::string describe_compilation(int architecture) {
  const auto [major, minor] = nvrtc().release;
  // The size tells apart patch releases, which report one version.
  std::error_code unreadable;
  const auto size = std::filesystem::file_size(nvrtc().library.path(), unreadable);
  std::string text = cat(major, '.', minor, ' ', size, ' ', join(options_for(architecture), " "));
  for (const DeviceHeader& header : device_headers()) {
    text += cat('\0', header.name, '\0', header.text);
  }
  return text;
}

}  // namespace fusee::detail::cuda
