#pragma once

#include <optional>

#include "python/objects.h"
#include "runtime/admission.h"
#include "runtime/session.h"

namespace fusee::detail::python {

// Knows which arguments a session's calls write to.
class WrittenArguments {
 public:
  explicit WrittenArguments(const Session& session);

  // The torch tensors among `objects` that a call with these arguments is going to write to.
  nb::list torch_tensors(std::span<const Tensor> arguments,
                         std::span<const nb::object> objects) const;

 private:
  const Method& method_;
  std::optional<Admission> admission_;  // Only if the variants differ in what they write to.
};

// Autograd compares versions to find that a tensor which it saved has changed since.
void increment_versions(const nb::list& tensors);

}  // namespace fusee::detail::python
