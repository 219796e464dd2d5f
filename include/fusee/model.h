#pragma once

#include <filesystem>
#include <optional>

#include "fusee/graph.h"

namespace fusee {

namespace detail {
class Session;
}

struct Options {
  std::string device = "cpu";  ///< One of `devices()`, or such as "cuda:1" or "cuda:sm_90".
  int threads = 0;             ///< 0 for the physical cores that the process may use.
  /// "exact"; "int16"; on a GPU "tf32"; for smaller weights "bfloat16", "float16", "int8" or
  /// "int4"; or "auto", which needs the next two.
  std::string precision = "exact";
  /// The relative error that the results may have. Each layer then gets the fastest arithmetic that
  /// keeps them within it on the batches. With a tolerance, the default precision means "auto".
  std::optional<double> tolerance{};
  /// Batches of typical inputs, on which a lower precision is calibrated and measured.
  std::vector<std::vector<Tensor>> calibration{};
};

/// An input or an output of a model.
struct Port {
  std::string name;
  DType dtype = f32;
  Dims shape;  ///< -1 for a size that varies.
};

/// A compiled graph. Any number of threads may run it. Copies refer to the same model and state.
class Model {
 public:
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  /// Takes a tensor with any strides for each input, and gives a new dense one for each output.
  /// Throws `InputError` if the inputs do not fit. A model that writes to an argument in PyTorch
  /// writes to it here. A GPU's model leaves its outputs there if any input is, else on the host.
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;
  std::vector<Tensor> run(std::initializer_list<Tensor> inputs) const {
    return run(std::span(inputs.begin(), inputs.size()));
  }

  /// Writes a `.fusee` file. If that fails, what was at `path` stays as it was.
  void save(const std::filesystem::path& path) const;

  /// The signature, the steps with their kernels, and the memory.
  std::string explain() const;

  /// A table of the time that each step takes.
  std::string profile(std::span<const Tensor> inputs) const;
  std::string profile(std::initializer_list<Tensor> inputs) const {
    return profile(std::span(inputs.begin(), inputs.size()));
  }

  /// A model with the same weights and the initial state.
  Model fork() const;

  /// Goes back to the initial state.
  void reset() const;

  /// Makes the random numbers of the calls that follow repeatable.
  void seed(uint64_t seed) const;

 private:
  friend struct detail::Handles;
  struct Parts;

  explicit Model(std::unique_ptr<detail::Session> session);

  std::shared_ptr<const Parts> parts_;
};

/// The names of the backends. "cuda" is one if its plug-in loads and finds a GPU.
std::vector<std::string> devices();

Model compile(const Graph& graph, const Options& options = {});

/// Opens a `.fusee` file, whether C++ or Python wrote it. Throws `FormatError` for a bad one.
Model load(const std::filesystem::path& path, const Options& options = {});

/// As `load`, for a file's bytes. They must stay as they are for as long as the model or a fork
/// of it lives, because large weights are not copied.
Model load_in_place(std::span<const std::byte> bytes, const Options& options = {});

}  // namespace fusee
