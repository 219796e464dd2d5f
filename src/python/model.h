#pragma once

#include "python/parameters.h"
#include "runtime/session.h"

namespace fusee::detail::python {

// How Python values become a method's tensors, and its results become Python values.
struct Interface {
  std::vector<Formal> formals;
  Tree results;
  std::vector<Tree> updates;
  bool prefers_numpy = false;  // For the results of a call that has no tensor to go by.

  // As they were asked for, so that a pickle can ask again.
  std::string device;
  int threads = 0;
  std::string precision;

  Signature signature() const;
};

// Defines `Model`. It is a type of the C API and not of nanobind, so that a call is a vectorcall.
void bind_model(nb::module_& module);

// With `is_seeded`, random numbers follow the session's own stream and not PyTorch's generator.
nb::object make_model(std::shared_ptr<const Interface> interface, std::unique_ptr<Session> session,
                      bool is_seeded = false);

// Each throws `InputError` unless the object is a `Model`.
Session& session_of(nb::handle model);
std::shared_ptr<const Interface> interface_of(nb::handle model);

// Shows `use` the tensors that a call with these arguments would give the model's session.
void with_arguments(nb::handle model, const Actuals& actuals,
                    const std::function<void(std::span<const Tensor>)>& use);

}  // namespace fusee::detail::python
