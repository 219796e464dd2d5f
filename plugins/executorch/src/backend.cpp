// The backend that ExecuTorch calls for each delegate that `FuseePartitioner` made.

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/platform/log.h>

#include <string_view>

#include "fit.h"
#include "fusee/error.h"
#include "fusee/model.h"
#include "specs.h"
#include "values.h"

namespace fusee::detail::delegate {
namespace {

namespace et = executorch::runtime;

// ExecuTorch is built without exceptions, so none may reach it.
template <class Body>
et::Error guarded(Body body) {
  const auto logged = [](const std::exception& error, et::Error code) {
    ET_LOG(Error, "Fusee: %s", error.what());
    return code;
  };
  try {
    body();
    return et::Error::Ok;
  } catch (const FormatError& error) {
    return logged(error, et::Error::DelegateInvalidCompatibility);
  } catch (const UnsupportedError& error) {
    return logged(error, et::Error::NotSupported);
  } catch (const InputError& error) {
    return logged(error, et::Error::InvalidArgument);
  } catch (const std::bad_alloc& error) {
    return logged(error, et::Error::DelegateMemoryAllocationFailed);
  } catch (const std::exception& error) {
    const bool no_memory = std::string_view(error.what()).starts_with("Out of memory");
    return logged(error,
                  no_memory ? et::Error::DelegateMemoryAllocationFailed : et::Error::Internal);
  }
}

// `arguments` are the inputs followed by the outputs.
void run(const Model& model, et::Span<et::EValue*> arguments) {
  const size_t count = model.inputs().size();
  if (arguments.size() != count + model.outputs().size()) {
    throw FormatError("The delegate's blob has other inputs and outputs than its call.");
  }
  std::vector<Tensor> inputs;
  inputs.reserve(count);
  for (size_t i = 0; i < count; ++i) inputs.push_back(tensor_of(*arguments[i]));
  const std::vector<Tensor> results = model.run(inputs);
  for (size_t i = 0; i < results.size(); ++i) write_result(results[i], *arguments[count + i]);
}

class Backend final : public et::BackendInterface {
 public:
  bool is_available() const override { return true; }

  // The model reads weights from `processed`, which ExecuTorch frees only after `destroy`.
  et::Result<et::DelegateHandle*> init(et::BackendInitContext& /*context*/,
                                       et::FreeableBuffer* processed,
                                       et::ArrayRef<et::CompileSpec> specs) const override {
    if (const char* misfit = fusee_executorch_misfit()) {
      ET_LOG(Error, "Fusee: %s.", misfit);
      return et::Error::DelegateInvalidCompatibility;
    }
    et::DelegateHandle* handle = nullptr;
    const et::Error error = guarded([&] {
      const std::span blob(static_cast<const std::byte*>(processed->data()), processed->size());
      handle = new Model(load_in_place(blob, options_in(specs)));
    });
    if (error != et::Error::Ok) return error;
    return handle;
  }

  et::Error execute(et::BackendExecutionContext& /*context*/, et::DelegateHandle* handle,
                    et::Span<et::EValue*> arguments) const override {
    return guarded([&] { run(*static_cast<const Model*>(handle), arguments); });
  }

  void destroy(et::DelegateHandle* handle) const override { delete static_cast<Model*>(handle); }
};

// Never destroyed, because a method in another library's global may outlive this one's.
[[maybe_unused]] const et::Error registered = et::register_backend({"FuseeBackend", new Backend});

}  // namespace
}  // namespace fusee::detail::delegate
