#include "python/trees/torch_state.h"

#include <array>
#include <cstring>

#include "core/strides.h"
#include "python/torch_tensors.h"
#include "python/unlocked.h"

namespace fusee::detail::python::trees {
namespace {

// The signature of `GOMP_parallel`.
using Parallel = void (*)(void (*work)(void*), void* context, unsigned threads, unsigned flags);

// What fusee/tree/torch/_state.py provides.
struct Torch {
  nb::handle tensor_type, empty, empty_unobserved, observers, forward_ad, is_inference;
  nb::handle is_grad_enabled, is_neg, requires_grad, dual_level, dtype_keyword;
  nb::handle parameter_type, threads, is_inference_tensor;
  Parallel parallel = nullptr;
  std::array<nb::handle, static_cast<size_t>(c128) + 1> dtypes;
};

const Torch& torch() {
  // Not initialised in its declaration: an import lets other threads run.
  static Torch known;
  if (known.tensor_type.is_valid()) return known;
  const nb::object module = nb::module_::import_("fusee.tree.torch._state");
  const auto get = [&](const char* name) { return keep_forever(module.attr(name)); };
  const auto name = [](const char* text) { return PyUnicode_InternFromString(text); };
  Torch found{.tensor_type = get("tensor_type"),
              .empty = get("empty"),
              .empty_unobserved = get("empty_unobserved"),
              .observers = get("observers"),
              .forward_ad = get("forward_ad"),
              .is_inference = get("is_inference"),
              .is_grad_enabled = get("is_grad_enabled"),
              .is_neg = get("is_neg"),
              .requires_grad = name("requires_grad"),
              .dual_level = get("dual_level_name").ptr(),
              .dtype_keyword = keep_forever(nb::make_tuple(nb::handle(name("dtype")))),
              .parameter_type = get("parameter_type"),
              .threads = get("threads"),
              .is_inference_tensor = get("is_inference_tensor"),
              .parallel = reinterpret_cast<Parallel>(PyLong_AsVoidPtr(get("parallel").ptr()))};
  for (size_t i = 0; i < found.dtypes.size(); ++i) {
    const std::string text(dtype_name(static_cast<DType>(i)));
    found.dtypes[i] = keep_forever(module.attr("torch").attr(text.c_str()));
  }
  return known = found;
}

bool holds(nb::handle question) {
  return PyObject_IsTrue(own(PyObject_CallNoArgs(question.ptr())).ptr()) == 1;
}

bool remembered(std::optional<bool>& answer, nb::handle question) {
  if (!answer) answer = holds(question);
  return *answer;
}

// Sizes of 1 have to have the usual strides too, because `clone` and `to` keep them.
std::optional<int64_t> count_if_row_major(const dlpack::View& view) {
  int64_t count = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    if (view.strides != nullptr && view.strides[axis] != count) return std::nullopt;
    count *= view.shape[axis];
  }
  return count;
}

}  // namespace

bool TorchState::is_plain() {
  if (!is_plain_) {
    bool observed = nb::cast<int>(nb::getattr(torch().forward_ad, torch().dual_level)) >= 0;
    for (nb::handle question : nb::borrow<nb::tuple>(torch().observers)) {
      observed = observed || holds(question);
    }
    is_plain_ = !observed;
  }
  return *is_plain_;
}

bool TorchState::is_inference() { return remembered(is_inference_, torch().is_inference); }

int TorchState::threads() {
  if (!threads_) threads_ = torch().parallel != nullptr ? nb::cast<int>(torch().threads()) : 1;
  return *threads_;
}

void TorchState::run_on_each_thread(void (*work)(void*), void* context) {
  const Parallel parallel = torch().parallel;
  const int count = threads();
  const Unlocked unlocked;
  parallel(work, context, count, 0);
}

std::optional<Elements> TorchState::read(nb::handle leaf, const void*& checked,
                                         int64_t most_bytes) {
  const Torch& api = torch();
  dlpack::View view{};
  if (!view_plain_tensor(leaf, view)) return std::nullopt;
  const std::optional<DType> dtype = host_dtype(view);
  const std::optional<int64_t> count = count_if_row_major(view);
  if (!dtype || is_complex(*dtype) || !count || *count == 0 || view.data == nullptr ||
      *count * element_size(*dtype) > most_bytes || static_cast<size_t>(view.rank) >= max_rank ||
      !is_plain()) {
    return std::nullopt;
  }
  const std::byte* data = static_cast<const std::byte*>(view.data) + view.byte_offset;
  if (remembered(records_gradients_, api.is_grad_enabled) &&
      nb::getattr(leaf, api.requires_grad).is(Py_True)) {
    return std::nullopt;
  }
  if (checked != data) {
    if (own(PyObject_CallOneArg(api.is_neg.ptr(), leaf.ptr())).is(Py_True)) return std::nullopt;
    checked = data;
  }
  return Elements{data, {view.shape, static_cast<size_t>(view.rank)}, *count, *dtype};
}

bool TorchState::is_unrestricted(nb::handle leaf, bool is_written) {
  const Torch& api = torch();
  if (!leaf.type().is(api.tensor_type) && !leaf.type().is(api.parameter_type)) return false;
  if (remembered(records_gradients_, api.is_grad_enabled) &&
      nb::getattr(leaf, api.requires_grad).is(Py_True)) {
    return false;
  }
  return !is_written || is_inference() ||
         own(PyObject_CallOneArg(api.is_inference_tensor.ptr(), leaf.ptr())).is(Py_False);
}

TorchState::Blank TorchState::blank(DType dtype, std::span<const int64_t> shape,
                                    bool is_inference) {
  const Torch& api = torch();
  const nb::object sizes = tuple_of(shape);
  const nb::object strides = tuple_of(dense_strides(Dims(shape)));
  PyObject* arguments[] = {sizes.ptr(), strides.ptr(), torch_dtype(dtype).ptr()};
  nb::object tensor =
      is_plain() && is_inference == this->is_inference()
          ? own(PyObject_Vectorcall(api.empty.ptr(), arguments, 2, api.dtype_keyword.ptr()))
          : api.empty_unobserved(sizes, torch_dtype(dtype), is_inference);
  dlpack::View view{};
  std::byte* data = view_torch(tensor, view) ? static_cast<std::byte*>(view.data) + view.byte_offset
                                             : from_torch(tensor, "A leaf").data<std::byte>();
  return {std::move(tensor), data};
}

nb::object TorchState::make_leaf(const Pack& pack, int number) {
  const Elements leaf = pack[number];
  Blank made = blank(leaf.dtype, leaf.shape, pack.is_inference());
  std::memcpy(made.data, leaf.data, leaf.bytes());
  return std::move(made.tensor);
}

nb::handle torch_dtype(DType dtype) { return torch().dtypes[static_cast<size_t>(dtype)]; }

bool view_plain_tensor(nb::handle leaf, dlpack::View& view) {
  return leaf.type().is(torch().tensor_type) && view_torch(leaf, view);
}

bool view_tensor(nb::handle leaf, dlpack::View& view) {
  return (leaf.type().is(torch().parameter_type) ? view_torch : view_plain_tensor)(leaf, view);
}

std::optional<std::span<const int64_t>> shape_of(nb::handle leaf) {
  dlpack::View view{};
  if (!view_tensor(leaf, view)) return std::nullopt;
  return std::span<const int64_t>(view.shape, view.rank);
}

}  // namespace fusee::detail::python::trees
