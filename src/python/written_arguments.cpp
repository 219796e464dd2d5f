#include "python/written_arguments.h"

#include "python/torch_tensors.h"

namespace fusee::detail::python {

WrittenArguments::WrittenArguments(const Session& session)
    : method_(session.program().methods.front()) {
  const auto differs = [&](const Variant& variant) {
    return variant.writes != method_.variants.front().writes;
  };
  if (std::ranges::any_of(method_.variants, differs)) {
    admission_.emplace(method_, session.program().state.size(), session.device());
  }
}

nb::list WrittenArguments::torch_tensors(std::span<const Tensor> arguments,
                                         std::span<const nb::object> objects) const {
  std::vector<int64_t> symbols;
  const size_t variant = admission_ ? admission_->admit(arguments, symbols) : 0;
  nb::list tensors = nb::borrow<nb::list>(own(PyList_New(0)));
  for (const size_t input : method_.variants[variant].writes) {
    if (input < arguments.size() && is_torch_tensor(objects[input])) tensors.append(objects[input]);
  }
  return tensors;
}

void increment_versions(const nb::list& tensors) {
  if (tensors.empty()) return;
  imported("torch.autograd.graph").attr("increment_version")(tensors);
}

}  // namespace fusee::detail::python
