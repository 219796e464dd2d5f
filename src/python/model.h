#pragma once

#include "python/parameters.h"
#include "runtime/session.h"

namespace fusee::detail::python {

// How Python values become a method's tensors, and its results become Python values.
struct Interface {
  std::vector<Formal> formals;
  Tree results;
  bool prefers_numpy = false;  // For the results of a call that has no tensor to go by.

  Signature signature() const;
};

// Defines `Model`. It is a type of the C API and not of nanobind, so that a call is a vectorcall.
void bind_model(nb::module_& module);

nb::object make_model(std::shared_ptr<const Interface> interface, std::unique_ptr<Session> session);

// Throws `InputError` unless the object is a `Model`.
Session& session_of(nb::handle model);

}  // namespace fusee::detail::python
