#include "aten/matrices.h"

#include "aten/complex_parts.h"
#include "aten/windows.h"
#include "fusee/error.h"
#include "ir/shape_rules.h"

namespace fusee::detail::aten {
namespace {

Value row_numbers(Value a) { return positions(a, a.rank() - 2); }
Value column_numbers(Value a) { return positions(a, a.rank() - 1); }

Value reversed(Value x, int axis) { return slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Value conjugated(Value x) {
  return is_complex(x.dtype()) ? from_parts(real_part(x), -imaginary_part(x)) : x;
}

Value with_batch(Value a, Shape batch) {
  batch.insert(batch.end(), {a.size(-2), a.size(-1)});
  return broadcast(a, batch);
}

}  // namespace

Shape batch_of(Value a) {
  if (a.rank() < 2) throw Error("expected a matrix or a batch of them");
  Shape shape = a.shape();
  shape.resize(shape.size() - 2);
  return shape;
}

Value transposed(Value a) { return swap_axes(a, a.rank() - 2, a.rank() - 1); }
Value adjoint(Value a) { return transposed(conjugated(a)); }

Value rows_of(Value a, const Size& first, const Size& count) {
  return slice(a, a.rank() - 2, first, count);
}

Value columns_of(Value a, const Size& first, const Size& count) {
  return slice(a, a.rank() - 1, first, count);
}

Value row_of(Value a, const Size& row, const Size& count) {
  return squeeze(columns_of(rows_of(a, row, 1), 0, count), {a.rank() - 2});
}

Value as_row(Value vector) { return unsqueeze(vector, vector.rank() - 1); }
Value as_column(Value vector) { return unsqueeze(vector, vector.rank()); }

Value diagonal_of(Value a) {
  const Value i = iota(*a.graph, min(a.size(-2), a.size(-1)));
  return emit(op::Take{a.rank() - 2},
              {flatten(a, a.rank() - 2, a.rank() - 1), i * size_like(i, a.size(-1) + 1)});
}

Value identity_like(Value a, const Size& rows, const Size& columns) {
  const Value same = apply(Fn::equal, as_column(iota(*a.graph, rows)), iota(*a.graph, columns));
  return with_batch(convert(same, a.dtype()), batch_of(a));
}

Value lower_triangle(Value a) {
  return select(column_numbers(a) <= row_numbers(a), a, scalar_like(a, 0));
}

Value upper_triangle(Value a) {
  return select(row_numbers(a) <= column_numbers(a), a, scalar_like(a, 0));
}

Value with_unit_diagonal(Value a) {
  return select(apply(Fn::equal, row_numbers(a), column_numbers(a)), scalar_like(a, 1), a);
}

Value linalg(Routine routine, std::vector<Value> operands) {
  Shape batch;
  for (Value a : operands) batch = broadcast_shapes(*a.graph, batch, batch_of(a));
  for (Value& a : operands) a = with_batch(a, batch);
  return emit(op::Linalg{routine}, operands);
}

Value solve_triangular(Value a, Value b, bool upper) {
  if (!upper) return linalg(Routine::solve_lower, {a, b});
  // With the equations and the unknowns in reverse, an upper triangle is a lower one.
  const Value x = solve_triangular(reversed(reversed(a, a.rank() - 2), a.rank() - 1),
                                   reversed(b, b.rank() - 2), false);
  return reversed(x, x.rank() - 2);
}

}  // namespace fusee::detail::aten
