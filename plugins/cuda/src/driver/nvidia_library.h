#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusee::detail::cuda {

struct LibraryFiles {
  std::vector<std::string> names;  // Such as "libcudnn.so.9", the best first.
  std::string package;             // The wheel to install if none is found.
};

// A shared library of NVIDIA's, which stays loaded.
class NvidiaLibrary {
 public:
  // Takes the first of the files that the process has loaded, or else that a wheel, the toolkit or
  // the loader's path has. Throws an `Error` if there is none.
  explicit NvidiaLibrary(const LibraryFiles& files);

  // Throws an `Error` if the library lacks it.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(address(name));
  }

  const std::string& path() const { return path_; }

 private:
  void* address(const char* name) const;

  void* handle_ = nullptr;
  std::string path_;
};

// Where Python's packages lie, joined by colons.
void look_for_wheels_in(std::string_view folders);

}  // namespace fusee::detail::cuda
