#pragma once

// Calls that do the work of all small leaves at once, and leave the results packed. Each gives the
// bits, dtypes and strides of the call leaf by leaf, which it makes for the leaves that it cannot
// take.

#include "python/trees/leaf_call.h"

namespace fusee::detail::python::trees {

// What a function of two trees does, if IEEE 754 fixes the result.
enum class Arithmetic : uint8_t { other, add, subtract, multiply, divide };

struct Pointwise {
  Arithmetic arithmetic = Arithmetic::other;
  bool takes_halves = false;  // PyTorch's rounding of 16-bit arithmetic depends on the shapes.
  nb::handle kept_dtype;      // The dtype whose leaves the function returns as they are.
};

// The node for a function that treats each element alike, wherever it lies. No argument is a
// tensor.
nb::object call_pointwise(LeafCall& call, Table& table, const Pointwise& function);

// The node for `torch.stack` or `torch.cat` of the table's columns.
nb::object call_join(LeafCall& call, Table& table, int64_t axis, bool adds_axis);

// Whether a sum for each leaf of the only column costs less than joining them, and is as precise.
bool has_large_leaves_alike(Table& table);

// The elements of the only column as one torch vector, or None unless all are small and alike.
nb::object gather_all(Table& table);

}  // namespace fusee::detail::python::trees
