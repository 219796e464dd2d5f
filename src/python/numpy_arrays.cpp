#include "python/numpy_arrays.h"

#include <array>
#include <bit>
#include <optional>

#include "core/text.h"
#include "eval/conversion.h"
#include "fusee/error.h"

namespace fusee::detail::python {
namespace {

static_assert(sizeof(Py_ssize_t) == sizeof(int64_t) && sizeof(long) == sizeof(int64_t));

// The leading fields of an array and of a dtype, and the slots of NumPy's table of C functions, are
// the same in NumPy 1 and 2. Naming them here keeps NumPy out of the build.
struct Descriptor {
  PyObject_HEAD PyTypeObject* scalar_type;
  char kind;
  char letter;
  char byte_order;
  char unused;
  int type_number;
};

struct Array {
  PyObject_HEAD char* data;
  int rank;
  int64_t* shape;
  int64_t* byte_strides;
  PyObject* base;
  Descriptor* descriptor;
  int flags;
};

constexpr int writable_flag = 0x400;

struct NumPy {
  PyTypeObject* array_type = nullptr;
  PyTypeObject* scalar_type = nullptr;
  PyObject* (*descriptor_of)(int type_number) = nullptr;
  PyObject* (*new_array)(PyTypeObject*, PyObject* descriptor, int rank, const int64_t* shape,
                         const int64_t* byte_strides, void* data, int flags, PyObject*) = nullptr;
  int (*set_base)(PyObject* array, PyObject* base) = nullptr;
};

const NumPy& numpy() {
  static NumPy api;
  if (api.array_type != nullptr) return api;
  const bool is_first =
      text_of(nb::module_::import_("numpy").attr("__version__")).starts_with("1.");
  const nb::object capsule =
      nb::module_::import_(is_first ? "numpy.core.multiarray" : "numpy._core.multiarray")
          .attr("_ARRAY_API");
  auto** table = static_cast<void**>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (table == nullptr) throw nb::python_error();
  api = {static_cast<PyTypeObject*>(table[2]), static_cast<PyTypeObject*>(table[10]),
         reinterpret_cast<decltype(api.descriptor_of)>(table[45]),
         reinterpret_cast<decltype(api.new_array)>(table[94]),
         reinterpret_cast<decltype(api.set_base)>(table[282])};
  return api;
}

// NumPy's number for each type. `long long` has numbers of its own, after those of `long`.
constexpr auto type_numbers = std::to_array<std::pair<DType, int>>({{f32, 11},
                                                                    {i64, 7},
                                                                    {boolean, 0},
                                                                    {i8, 1},
                                                                    {u8, 2},
                                                                    {i16, 3},
                                                                    {u16, 4},
                                                                    {i32, 5},
                                                                    {u32, 6},
                                                                    {u64, 8},
                                                                    {i64, 9},
                                                                    {u64, 10},
                                                                    {f64, 12},
                                                                    {c64, 14},
                                                                    {c128, 15},
                                                                    {f16, 23}});

const Array& fields(nb::handle array) { return *reinterpret_cast<const Array*>(array.ptr()); }

DType dtype_of(nb::handle array, const std::string& label) {
  const auto* type = std::ranges::find(type_numbers, fields(array).descriptor->type_number,
                                       &std::pair<DType, int>::second);
  if (type != type_numbers.end()) return type->first;
  // The ml_dtypes package adds this type to NumPy, under a number that varies.
  const std::string name = text_of(array.attr("dtype"));
  if (name == "bfloat16" && nb::cast<int>(array.attr("itemsize")) == 2) return bf16;
  throw InputError(cat(label, " is an array of ", name, ", a type that Fusee does not have."));
}

// Nothing if the elements cannot be read where they are.
std::optional<Tensor> borrow(nb::handle object, const std::string& label) {
  const Array& array = fields(object);
  const DType dtype = dtype_of(object, label);
  if (static_cast<size_t>(array.rank) > max_rank) {
    throw InputError(cat(label, " has ", array.rank, " dimensions; the most is ", max_rank, '.'));
  }
  const int shift = std::countr_zero(static_cast<uint64_t>(element_size(dtype)));
  auto address_bits = reinterpret_cast<uintptr_t>(array.data);
  Dims strides;
  for (int axis = 0; axis < array.rank; ++axis) {
    address_bits |= array.byte_strides[axis];
    strides.push_back(array.byte_strides[axis] >> shift);
  }
  const char foreign_order = std::endian::native == std::endian::little ? '>' : '<';
  if (array.descriptor->byte_order == foreign_order) return std::nullopt;
  // NumPy aligns a complex number as it does the two halves, which is enough for the kernels too.
  const uintptr_t alignment = (uintptr_t{1} << shift) - 1;
  if ((address_bits & alignment) != 0 && !is_complex(dtype)) return std::nullopt;
  if (is_complex(dtype)) {
    const bool whole = std::ranges::all_of(std::span(array.byte_strides, array.rank),
                                           [&](int64_t step) { return (step & alignment) == 0; });
    if (!whole || (address_bits & (alignment >> 1)) != 0) return std::nullopt;
  }
  return Tensor(dtype, Dims(std::span<const int64_t>(array.shape, array.rank)), strides,
                array.data);
}

Tensor widened(const Tensor& narrow) {
  const Tensor wide = Tensor::empty(f32, narrow.shape());
  for (int64_t i = 0, count = wide.numel(); i < count; ++i) {
    wide.data<uint32_t>()[i] = uint32_t{narrow.data<uint16_t>()[i]} << 16;
  }
  return wide;
}

}  // namespace

bool is_numpy_array(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(), numpy().array_type);
}

bool is_numpy_scalar(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(), numpy().scalar_type);
}

bool is_writable_array(nb::handle object) {
  return is_numpy_array(object) && (fields(object).flags & writable_flag) != 0;
}

void refuse_array_subclass(nb::handle object, const std::string& label) {
  const nb::handle plain(reinterpret_cast<PyObject*>(numpy().array_type));
  if (object.type().is(plain) || !is_numpy_array(object)) return;
  if (const nb::handle ma = imported("numpy.ma");
      ma.is_valid() && nb::isinstance(object, ma.attr("MaskedArray"))) {
    throw InputError(cat(label, " is a masked array, whose mask would be lost. Fill it first, ",
                         "with its method `filled`."));
  }
  // Such a class has to take over arithmetic. `memmap` and `matrix` leave these alone.
  for (const char* method : {"__array_ufunc__", "__array_function__", "__add__"}) {
    if (nb::getattr(object.type(), method).is(nb::getattr(plain, method))) continue;
    throw InputError(cat(label, " is a ", class_name(object.type()), ", whose own ", method,
                         " Fusee cannot run. If its elements are all that matters, convert it ",
                         "with numpy.asarray."));
  }
}

Tensor from_numpy(nb::handle object, const std::string& label) {
  refuse_array_subclass(object, label);
  if (is_numpy_array(object)) {
    if (std::optional<Tensor> tensor = borrow(object, label)) return *std::move(tensor);
  }
  const nb::object native = object.attr("dtype").attr("newbyteorder")("=");
  const nb::object copy = nb::module_::import_("numpy").attr("array")(object, native);
  return borrow(copy, label).value().clone();
}

Tensor from_numpy(nb::handle object, const std::string& label, DType wanted) {
  Tensor tensor = from_numpy(object, label);
  if (wanted != bf16 || tensor.dtype() != f32) return tensor;
  return eval::converted_copy(tensor, bf16);
}

nb::object to_numpy(Tensor tensor) {
  if (tensor.dtype() == bf16) tensor = widened(tensor);
  const NumPy& api = numpy();
  const int number =
      std::ranges::find(type_numbers, tensor.dtype(), &std::pair<DType, int>::first)->second;
  auto owner = std::make_unique<std::shared_ptr<void>>(tensor.owner());
  nb::object base = own(PyCapsule_New(owner.get(), nullptr, [](PyObject* capsule) {
    delete static_cast<std::shared_ptr<void>*>(PyCapsule_GetPointer(capsule, nullptr));
  }));
  static_cast<void>(owner.release());  // NOLINT(bugprone-unused-return-value): the capsule has it.
  nb::object array =
      own(api.new_array(api.array_type, api.descriptor_of(number), static_cast<int>(tensor.rank()),
                        tensor.shape().data(), nullptr, tensor.data(),
                        tensor.data() != nullptr ? writable_flag : 0, nullptr));
  if (api.set_base(array.ptr(), base.release().ptr()) != 0) throw nb::python_error();
  return array;
}

}  // namespace fusee::detail::python
