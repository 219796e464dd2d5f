#include "python/torch_tensors.h"

#include <array>
#include <optional>

#include "core/strides.h"
#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::python {
namespace {

struct Torch {
  nb::handle module;
  nb::handle tensor_type;
  nb::handle is_neg;
  const dlpack::Exchange* exchange = nullptr;  // Null where PyTorch is too old to have one.
};

const dlpack::Exchange* find_exchange(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<dlpack::Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->version.major != 1) api = api->older;
  return api != nullptr && api->view_from_python != nullptr ? api : nullptr;
}

const Torch* find_torch() {
  static Torch torch;
  if (torch.module.is_valid()) return &torch;
  const nb::handle module = imported("torch");
  if (!module.is_valid() || !nb::hasattr(module, "Tensor")) return nullptr;
  const nb::handle type = keep_forever(module.attr("Tensor"));
  torch = {module.inc_ref(), type, keep_forever(type.attr("is_neg")), find_exchange(type)};
  return &torch;
}

nb::object private_name(const char* name) {
  return nb::module_::import_("fusee._torch_private").attr(name);
}

struct ElementCode {
  DType dtype;
  dlpack::Code code;
  uint8_t bits;
};

// In the order of `DType`.
constexpr auto element_codes = std::to_array<ElementCode>({
    {boolean, dlpack::Code::boolean, 8},
    {u8, dlpack::Code::unsigned_integer, 8},
    {i8, dlpack::Code::signed_integer, 8},
    {u16, dlpack::Code::unsigned_integer, 16},
    {i16, dlpack::Code::signed_integer, 16},
    {u32, dlpack::Code::unsigned_integer, 32},
    {i32, dlpack::Code::signed_integer, 32},
    {u64, dlpack::Code::unsigned_integer, 64},
    {i64, dlpack::Code::signed_integer, 64},
    {f16, dlpack::Code::floating, 16},
    {bf16, dlpack::Code::bfloat, 16},
    {f32, dlpack::Code::floating, 32},
    {f64, dlpack::Code::floating, 64},
    {c64, dlpack::Code::complex, 64},
    {c128, dlpack::Code::complex, 128},
});

std::optional<DType> dtype_in(const dlpack::View& view) {
  if (view.lanes != 1) return std::nullopt;
  for (const ElementCode& element : element_codes) {
    if (element.code == view.code && element.bits == view.bits) return element.dtype;
  }
  return std::nullopt;
}

[[noreturn]] void refuse(nb::handle object, const std::string& label) {
  if (nb::hasattr(object, "_fusee_value")) {
    throw InputError(cat(label, " is a tensor that is being captured, and a compiled model ",
                         "cannot be captured. Use the module that it was compiled from."));
  }
  const auto property = [&](const char* name) { return text_of(object.attr(name)); };
  throw InputError(
      cat(label, " is a ", class_name(object.type()), " of ", property("dtype"), " and ",
          property("layout"), " on the device ", property("device"),
          ", whose elements Fusee cannot read. Pass a plain, dense CPU or CUDA tensor."));
}

Tensor describe(const dlpack::View& view, nb::handle object, const std::string& label) {
  const std::optional<DType> dtype = dtype_in(view);
  const bool on_gpu = view.device_type == dlpack::cuda;
  if (!dtype || (view.device_type != dlpack::cpu && !on_gpu)) refuse(object, label);
  if (static_cast<size_t>(view.rank) > max_rank) {
    throw InputError(cat(label, " has ", view.rank, " dimensions; the most is ", max_rank, '.'));
  }
  const Dims shape(std::span<const int64_t>(view.shape, view.rank));
  if (view.data == nullptr && shape.product() != 0) refuse(object, label);
  return {*dtype,
          shape,
          view.strides != nullptr ? Dims(std::span<const int64_t>(view.strides, view.rank))
                                  : dense_strides(shape),
          static_cast<std::byte*>(view.data) + view.byte_offset,
          nullptr,
          on_gpu ? Device::cuda(view.device_id) : Device{}};
}

Tensor borrow(const Torch& torch, nb::handle object, const std::string& label) {
  if (torch.exchange != nullptr) {
    dlpack::View view{};
    if (torch.exchange->view_from_python(object.ptr(), &view) == 0) {
      return describe(view, object, label);
    }
  } else {
    const nb::object export_tensor = private_name("to_dlpack");
    const nb::object capsule = nb::steal(PyObject_CallOneArg(export_tensor.ptr(), object.ptr()));
    if (capsule.is_valid()) {
      void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
      if (managed == nullptr) throw nb::python_error();
      return describe(static_cast<dlpack::Unversioned*>(managed)->view, object, label);
    }
  }
  PyErr_Clear();
  refuse(object, label);
}

// The deleter of a held tensor's owner, which is the Python object.
struct Release {
  Tensor whole;

  void operator()(void* object) const {
    if (Py_IsInitialized() == 0) return;
    const nb::gil_scoped_acquire locked;
    Py_DECREF(static_cast<PyObject*>(object));
  }
};

// A DLPack record together with the tensor that it describes and keeps alive.
template <class Record>
struct Export {
  Record record;
  Tensor tensor;

  static Record* make(Tensor&& source) {
    auto* self = new Export{{}, std::move(source)};
    const Tensor& tensor = self->tensor;
    const ElementCode& element = element_codes[static_cast<size_t>(tensor.dtype())];
    self->record.view = {.data = tensor.data(),
                         .device_type = dlpack::cpu,
                         .rank = static_cast<int32_t>(tensor.rank()),
                         .code = element.code,
                         .bits = element.bits,
                         .lanes = 1,
                         .shape = const_cast<int64_t*>(tensor.shape().data()),
                         .strides = const_cast<int64_t*>(tensor.strides().data())};
    self->record.context = self;
    self->record.deleter = [](Record* record) { delete static_cast<Export*>(record->context); };
    return &self->record;
  }
};

// The consumer renames a capsule when it takes over the record.
void release_if_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
  auto* record = static_cast<dlpack::Unversioned*>(PyCapsule_GetPointer(capsule, "dltensor"));
  record->deleter(record);
}

}  // namespace

bool is_torch_tensor(nb::handle object) {
  const Torch* torch = find_torch();
  return torch != nullptr && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(
                                                                  torch->tensor_type.ptr()));
}

void refuse_overriding_subclass(nb::handle object, const std::string& label) {
  if (object.type().is(find_torch()->tensor_type)) return;
  const nb::object method =
      nb::module_::import_("fusee._subclasses").attr("overridden_method")(object.type());
  if (method.is_none()) return;
  if (nb::hasattr(object, "_fusee_value")) refuse(object, label);
  throw InputError(cat(label, " is a ", class_name(object.type()), ", whose own ", text_of(method),
                       " the model cannot run. If that changes no result, pass ", label,
                       ".as_subclass(torch.Tensor)."));
}

Tensor from_torch(nb::handle object, const std::string& label) {
  Tensor tensor = from_torch_anywhere(object, label);
  if (!tensor.device().is_cpu()) throw InputError(cat(label, " is on a GPU. Move it to the CPU."));
  return tensor;
}

Tensor from_torch_anywhere(nb::handle object, const std::string& label) {
  const Torch& torch = *find_torch();
  Tensor tensor = borrow(torch, object, label);
  // DLPack has no place for the two bits, and drops them without a word.
  if (own(PyObject_CallOneArg(torch.is_neg.ptr(), object.ptr())).is(Py_True) ||
      (is_complex(tensor.dtype()) && object.attr("is_conj")().is(Py_True))) {
    const nb::object resolved = object.attr("resolve_neg")().attr("resolve_conj")();
    tensor = tensor.device().is_cpu() ? borrow(torch, resolved, label).clone()
                                      : held_torch_tensor(resolved, label);
  }
  return tensor;
}

Tensor held_torch_tensor(nb::object object, const std::string& label) {
  const Tensor whole = borrow(*find_torch(), object, label);
  return {whole.dtype(),
          whole.shape(),
          whole.strides(),
          whole.data(),
          std::shared_ptr<void>(object.release().ptr(), Release{whole}),
          whole.device()};
}

bool is_held_torch_tensor(const Tensor& tensor) {
  const Release* release = std::get_deleter<Release>(tensor.owner());
  return release != nullptr && release->whole.data() == tensor.data() &&
         release->whole.dtype() == tensor.dtype() && release->whole.shape() == tensor.shape();
}

nb::object tuple_of(std::span<const int64_t> values) {
  nb::object tuple = own(PyTuple_New(std::ssize(values)));
  for (size_t i = 0; i < values.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, own(PyLong_FromLongLong(values[i])).release().ptr());
  }
  return tuple;
}

bool view_torch(nb::handle object, dlpack::View& view) {
  const dlpack::Exchange* exchange = find_torch()->exchange;
  if (exchange != nullptr && exchange->view_from_python(object.ptr(), &view) == 0) return true;
  PyErr_Clear();
  return false;
}

std::optional<DType> host_dtype(const dlpack::View& view) {
  return view.device_type == dlpack::cpu ? dtype_in(view) : std::nullopt;
}

nb::object to_torch(Tensor tensor) {
  if (!tensor.device().is_cpu()) return nb::borrow(static_cast<PyObject*>(tensor.owner().get()));
  const Torch& torch = *find_torch();
  if (torch.exchange != nullptr) {
    void* object = nullptr;
    if (torch.exchange->managed_to_python(Export<dlpack::Managed>::make(std::move(tensor)),
                                          &object) != 0) {
      throw nb::python_error();
    }
    return own(static_cast<PyObject*>(object));
  }
  const nb::object capsule = own(PyCapsule_New(Export<dlpack::Unversioned>::make(std::move(tensor)),
                                               "dltensor", release_if_unused));
  return private_name("from_dlpack")(capsule);
}

}  // namespace fusee::detail::python
