#pragma once

#include "ir/program.h"
#include "ir/symbol_sources.h"

namespace fusee::detail {

// Decides which variant of a method serves a call, and with which sizes.
class Admission {
 public:
  Admission(const Method& method, size_t state_count, Device device = {});

  // The position of the first variant that fits, whose symbols are left in `symbols`.
  // Throws an `InputError` that names the argument if there is none, or if an argument is neither
  // on the device nor on the host.
  size_t admit(std::span<const Tensor> arguments, std::vector<int64_t>& symbols) const;

 private:
  // The first thing wrong with a call. Later stages mean that more of it was right.
  struct Misfit {
    enum class Stage : uint8_t { dtype, rank, shape, range, check };

    Stage stage;
    size_t index;  // Of the argument, the symbol or the check.
    int axis = 0;
  };

  [[noreturn]] void refuse_device(size_t position, Device given) const;
  std::optional<Misfit> try_variant(size_t variant, std::span<const Tensor> arguments,
                                    std::vector<int64_t>& symbols) const;
  std::string explain(size_t variant, const Misfit& misfit, std::span<const Tensor> arguments,
                      Bindings symbols) const;
  std::string explain_shape(size_t variant, const Misfit& misfit, const Tensor& argument,
                            Bindings symbols) const;

  const Method& method_;
  size_t argument_count_;
  Device device_;
  std::vector<const TreeSpec*> leaves_;  // For each argument, if the signature describes them.
  std::vector<std::vector<SymbolSource>> sources_;  // For each variant.
};

}  // namespace fusee::detail
