#pragma once

// Batches of matrices, which are the last two axes of a value.

#include "ir/builder.h"

namespace fusee::detail::aten {

Shape batch_of(Value a);
Value transposed(Value a);
Value adjoint(Value a);
Value rows_of(Value a, const Size& first, const Size& count);
Value columns_of(Value a, const Size& first, const Size& count);

// The first `count` elements of one row, as a vector.
Value row_of(Value a, const Size& row, const Size& count);

// A vector as a matrix of one row or of one column.
Value as_row(Value vector);
Value as_column(Value vector);

Value diagonal_of(Value a);
Value identity_like(Value a, const Size& rows, const Size& columns);
Value lower_triangle(Value a);
Value upper_triangle(Value a);
Value with_unit_diagonal(Value a);

// A routine on operands whose batches broadcast.
Value linalg(Routine routine, std::vector<Value> operands);

// x with a x = b, reading only that triangle of a.
Value solve_triangular(Value a, Value b, bool upper);

}  // namespace fusee::detail::aten
