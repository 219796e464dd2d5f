#include "fusee/c_api.h"

#include <cstring>
#include <new>

#include "api/handles.h"
#include "api/session.h"
#include "core/callers_tensor.h"
#include "core/checked.h"
#include "core/strides.h"
#include "ir/text_form.h"

struct fusee_model {
  fusee::Model model;
};

namespace fusee::detail {
namespace {

static_assert(FUSEE_MAX_RANK == max_rank && FUSEE_FLOAT32 == static_cast<int>(f32) &&
              FUSEE_COMPLEX128 == static_cast<int>(c128));

class BufferTooSmall : public Error {
 public:
  using Error::Error;
};

// A fixed buffer, so that reporting a failure cannot fail.
thread_local char latest_message[4096];

template <class Body>
fusee_status guarded(const Body& body) noexcept {
  const auto failed = [](fusee_status status, const char* message) {
    std::strncpy(latest_message, message, sizeof latest_message - 1);
    return status;
  };
  try {
    body();
    return FUSEE_OK;
  } catch (const BufferTooSmall& error) {
    return failed(FUSEE_BUFFER_TOO_SMALL, error.what());
  } catch (const InputError& error) {
    return failed(FUSEE_INPUT_ERROR, error.what());
  } catch (const FormatError& error) {
    return failed(FUSEE_FORMAT_ERROR, error.what());
  } catch (const UnsupportedError& error) {
    return failed(FUSEE_UNSUPPORTED_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return failed(FUSEE_ERROR, "Out of memory.");
  } catch (const std::exception& error) {
    return failed(FUSEE_ERROR, error.what());
  }
}

template <class T>
T* present(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw InputError(cat(name, " is NULL."));
  return pointer;
}

size_t bytes_needed(const fusee_tensor& given, std::string_view name) {
  if (given.dtype < 0 || given.dtype > FUSEE_COMPLEX128) {
    throw InputError(cat(name, " has the unknown dtype ", given.dtype, '.'));
  }
  if (given.rank < 0 || given.rank > FUSEE_MAX_RANK) {
    throw InputError(
        cat(name, " has rank ", given.rank, ", which is not from 0 to ", max_rank, '.'));
  }
  const auto dtype = static_cast<DType>(given.dtype);
  const Dims shape(std::span(given.shape, given.rank));
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw InputError(cat(name, " has a negative size in its shape ", shape, '.'));
  }
  return checked_mul(shape.product(), element_size(dtype));
}

Tensor borrow(const fusee_tensor& given, std::string_view name) {
  const size_t bytes = bytes_needed(given, name);
  const Dims shape(std::span(given.shape, given.rank));
  if (given.bytes < bytes) {
    throw InputError(
        cat(name, " has ", given.bytes, " bytes, but its shape ", shape, " needs ", bytes, '.'));
  }
  Tensor tensor(static_cast<DType>(given.dtype), shape, dense_strides(shape), given.data);
  check_description(tensor, name);
  return tensor;
}

std::vector<Tensor> borrow_all(const fusee_tensor* given, size_t count, std::string_view kind) {
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < count; ++i) {
    tensors.push_back(borrow(present(given, kind)[i], cat(kind, '[', i, ']')));
  }
  return tensors;
}

void set_type(fusee_tensor& tensor, DType dtype, const Dims& shape) {
  tensor.dtype = static_cast<int32_t>(dtype);
  tensor.rank = static_cast<int32_t>(shape.size());
  std::ranges::copy(shape, tensor.shape);
}

void describe_port(const std::vector<Port>& ports, size_t index, const char** name,
                   fusee_tensor* type) {
  if (index >= ports.size()) {
    throw InputError(cat("The index is ", index, ", but there are only ", ports.size(), '.'));
  }
  const Port& port = ports[index];
  if (name != nullptr) *name = port.name.c_str();
  if (type == nullptr) return;
  const bool varies = std::ranges::count(port.shape, -1) > 0;
  *type = {.bytes = varies ? 0
                           : static_cast<size_t>(
                                 checked_mul(port.shape.product(), element_size(port.dtype)))};
  set_type(*type, port.dtype, port.shape);
}

void claim_buffers(std::span<const Tensor> results, fusee_tensor* outputs) {
  std::vector<std::string> lacks;
  for (size_t i = 0; i < results.size(); ++i) {
    fusee_tensor& output = outputs[i];
    set_type(output, results[i].dtype(), results[i].shape());
    const auto needed = static_cast<size_t>(results[i].bytes());
    const size_t available = output.data == nullptr ? 0 : output.bytes;
    if (available >= needed) continue;
    lacks.push_back(cat("outputs[", i, "] has ", available, " bytes, but needs ", needed));
  }
  if (!lacks.empty()) throw BufferTooSmall(join(lacks, "; ") + '.');
}

Options options_of(const char* device, int threads, const char* precision) {
  return {.device = device != nullptr ? device : "cpu",
          .threads = threads,
          .precision = precision != nullptr ? precision : "exact"};
}

template <class Make>
fusee_status open_model(fusee_model** model, const Make& make) {
  return guarded([&] {
    *present(model, "model") = nullptr;
    *model = new fusee_model{make()};
  });
}

}  // namespace
}  // namespace fusee::detail

using namespace fusee::detail;

const char* fusee_error_message() { return latest_message; }

fusee_status fusee_load(const char* path, const char* device, int threads, fusee_model** model) {
  return fusee_load_with_precision(path, device, threads, nullptr, model);
}

fusee_status fusee_load_with_precision(const char* path, const char* device, int threads,
                                       const char* precision, fusee_model** model) {
  return open_model(model, [&] {
    return fusee::load(present(path, "path"), options_of(device, threads, precision));
  });
}

fusee_status fusee_compile(const char* text, const fusee_tensor* weights, size_t weight_count,
                           const char* device, int threads, fusee_model** model) {
  return fusee_compile_with_precision(text, weights, weight_count, device, threads, nullptr, model);
}

fusee_status fusee_compile_with_precision(const char* text, const fusee_tensor* weights,
                                          size_t weight_count, const char* device, int threads,
                                          const char* precision, fusee_model** model) {
  return open_model(model, [&] {
    const fusee::Options options = options_of(device, threads, precision);
    std::vector<fusee::Tensor> copies = borrow_all(weights, weight_count, "weights");
    for (fusee::Tensor& weight : copies) weight = with_plain_bools(weight.clone());
    return Handles::model(open_session(program_of(parse_graph(present(text, "text"), copies), {}),
                                       options.device, options.threads, options.precision));
  });
}

fusee_status fusee_save(const fusee_model* model, const char* path) {
  return guarded([&] { present(model, "model")->model.save(present(path, "path")); });
}

fusee_status fusee_fork(const fusee_model* model, fusee_model** forked) {
  return open_model(forked, [&] { return present(model, "model")->model.fork(); });
}

fusee_status fusee_seed(fusee_model* model, uint64_t seed) {
  return guarded([&] { present(model, "model")->model.seed(seed); });
}

fusee_status fusee_reset(fusee_model* model) {
  return guarded([&] { present(model, "model")->model.reset(); });
}

void fusee_free(fusee_model* model) { delete model; }

size_t fusee_input_count(const fusee_model* model) {
  return model == nullptr ? 0 : model->model.inputs().size();
}

size_t fusee_output_count(const fusee_model* model) {
  return model == nullptr ? 0 : model->model.outputs().size();
}

fusee_status fusee_describe_input(const fusee_model* model, size_t index, const char** name,
                                  fusee_tensor* type) {
  return guarded(
      [&] { describe_port(present(model, "model")->model.inputs(), index, name, type); });
}

fusee_status fusee_describe_output(const fusee_model* model, size_t index, const char** name,
                                   fusee_tensor* type) {
  return guarded(
      [&] { describe_port(present(model, "model")->model.outputs(), index, name, type); });
}

fusee_status fusee_bytes_needed(const fusee_tensor* tensor, size_t* bytes) {
  return guarded(
      [&] { *present(bytes, "bytes") = bytes_needed(*present(tensor, "tensor"), "The tensor"); });
}

fusee_status fusee_run(fusee_model* model, const fusee_tensor* inputs, size_t input_count,
                       fusee_tensor* outputs, size_t output_count) {
  return guarded([&] {
    if (const size_t count = present(model, "model")->model.outputs().size();
        output_count != count) {
      throw fusee::InputError(cat("The model has ", count, " outputs, not ", output_count, '.'));
    }
    if (const size_t count = model->model.inputs().size(); input_count != count) {
      throw fusee::InputError(cat("The model has ", count, " inputs, not ", input_count, '.'));
    }
    if (output_count > 0) present(outputs, "outputs");
    const std::vector<fusee::Tensor> results =
        Handles::session(model->model)
            .run_if(borrow_all(inputs, input_count, "inputs"),
                    [&](std::span<const fusee::Tensor> all) { claim_buffers(all, outputs); });
    for (size_t i = 0; i < output_count; ++i) {
      if (results[i].bytes() > 0)
        std::memcpy(outputs[i].data, results[i].data(), results[i].bytes());
    }
  });
}
