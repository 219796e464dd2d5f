// Linear systems: the LU and Cholesky factorisations and what follows from them.
#include "aten/complex_parts.h"
#include "aten/matrices.h"
#include "aten/table.h"
#include "aten/windows.h"
#include "ir/control.h"
#include "ir/shape_rules.h"

namespace fusee::detail::aten {
namespace {

constexpr std::string_view singular = "a matrix is singular";
constexpr std::string_view indefinite = "a matrix is not positive-definite";

Value over_last_axis(Value x, Reduction kind) {
  return squeeze(reduce(x, kind, {x.rank() - 1}), {x.rank() - 1});
}

// LAPACK's `info`: the position, counted from 1, of the first pivot that is not fit, or else 0.
Value first_unfit(Value fit) {
  const Value run = emit(op::Scan{Reduction::product, fit.rank() - 1}, {convert(fit, i64)});
  const Value count = over_last_axis(run, Reduction::sum);
  return convert(apply(Fn::floor_mod, count + 1, size_like(count, fit.size(-1) + 1)), i32);
}

void refuse_failures(Value info, std::string_view message) {
  assert_all(apply(Fn::equal, info, 0), std::string(message));
}

// The forms that end in `_ex` hand `info` to the caller, and raise only if asked to.
Value checked(const Call& call, Value info, std::string_view message) {
  if (!call.has("check_errors") || call["check_errors"].flag()) refuse_failures(info, message);
  return info;
}

Value solve_for(Value a, Value b, bool upper, bool unit) {
  return solve_triangular(unit ? with_unit_diagonal(a) : a, b, upper);
}

// Row i of the result is row order[i] of b.
Value reordered(Value b, Value order) {
  const Shape shape = broadcast_shapes(*b.graph, b.shape(), as_column(order).shape());
  return emit(op::Gather{static_cast<int>(shape.size()) - 2},
              {broadcast(b, shape), broadcast(as_column(order), shape)});
}

struct Lu {
  Value factors;
  Value swaps;  // Counted from 0.

  static Lu of(Value a) {
    const Value packed = linalg(Routine::lu, {a});
    return {rows_of(packed, 0, a.size(-2)),
            convert(row_of(packed, a.size(-2), min(a.size(-2), a.size(-1))), i64)};
  }
  static Lu from_pivots(const Arg& factors, const Arg& pivots) {
    return {factors.tensor(), pivots.as(i64) - 1};
  }

  Value pivots() const { return convert(swaps + 1, i32); }
  Value info() const { return first_unfit(apply(Fn::not_equal, diagonal_of(factors), 0)); }

  // Which row of the matrix each row of the factors' product is.
  Value order() const {
    const Size rows = factors.size(-2), steps = swaps.size(-1);
    Shape rest = swaps.shape();
    rest.back() = rows - steps;
    const Value unmoved = iota(*swaps.graph, rows - steps) + size_like(swaps, steps);
    const Value parts[] = {swaps, broadcast(unmoved, rest)};
    return row_of(linalg(Routine::unswap, {as_row(concat(parts, swaps.rank() - 1))}), 0, rows);
  }

  Value permutation() const {
    const Value rows = as_column(iota(*swaps.graph, factors.size(-2)));
    return convert(apply(Fn::equal, rows, as_row(order())), factors.dtype());
  }
  Value lower() const {
    return with_unit_diagonal(lower_triangle(columns_of(factors, 0, swaps.size(-1))));
  }
  Value upper() const { return upper_triangle(rows_of(factors, 0, swaps.size(-1))); }

  Value solve(Value b) const {
    return solve_for(factors, solve_for(factors, reordered(b, order()), false, true), true, false);
  }
  Value solve_adjoint(Value b) const {
    const Value turned = adjoint(factors), from = order();
    const Value x = solve_for(turned, solve_for(turned, b, false, false), true, true);
    return reordered(x,
                     emit(op::Scatter{from.rank() - 1},
                          {from, from, broadcast(positions(from, from.rank() - 1), from.shape())}));
  }

  // Of the permutation's determinant.
  Value sign() const {
    const Value moved = apply(Fn::not_equal, swaps, positions(swaps, swaps.rank() - 1));
    return convert(over_last_axis(1 - convert(moved, i64) * 2, Reduction::product),
                   factors.dtype());
  }
};

Lu pivoted_lu(const Call& call) {
  if (!call["pivot"].flag()) unsupported("a factorisation without pivoting");
  return Lu::of(call.self());
}

// As in NumPy, b is a batch of vectors if it has exactly a's shape without the last axis.
bool holds_vectors(Value a, Value b) {
  if (b.rank() == 1) return true;
  if (b.rank() != a.rank() - 1) return false;
  Size same = 1;
  for (int axis = 0; axis < b.rank(); ++axis) same = both(same, equal(a.size(axis), b.size(axis)));
  if (!same.is_constant()) a.graph->require(same, "the right-hand side is a batch of vectors");
  return same != 0;
}

// The solution, the factors, the pivots and `info`.
std::vector<Value> solve(const Call& call) {
  const Value a = call["A"].tensor(), b = call["B"].tensor();
  const bool vectors =
      call.expected() && b.rank() > 1 ? call.expected()->rank() < a.rank() : holds_vectors(a, b);
  const Lu lu = Lu::of(a);
  const Value info = checked(call, lu.info(), singular);
  const Value right = vectors ? as_column(b) : b;
  Value x = call["left"].flag() ? lu.solve(right) : adjoint(lu.solve_adjoint(adjoint(right)));
  if (vectors) x = squeeze(x, {x.rank() - 1});
  return {x, lu.factors, lu.pivots(), info};
}

Results invert(const Call& call) {
  const Value a = call.self();
  const Lu lu = Lu::of(a);
  const Value info = checked(call, lu.info(), singular);
  return {lu.solve(identity_like(a, a.size(-1), a.size(-1))), info};
}

Results determinant(const Call& call) {
  const Lu lu = Lu::of(call.self());
  return {over_last_axis(diagonal_of(lu.factors), Reduction::product) * lu.sign(), lu.factors,
          lu.pivots()};
}

Results log_determinant(const Call& call) {
  const Lu lu = Lu::of(call.self());
  const Value pivots = diagonal_of(lu.factors), sizes = magnitude(pivots);
  const Value signs =
      is_complex(pivots.dtype())
          ? select(sizes > 0, pivots / convert(sizes, pivots.dtype()), pivots)
          : convert(pivots > 0, pivots.dtype()) - convert(pivots < 0, pivots.dtype());
  return {over_last_axis(signs, Reduction::product) * lu.sign(),
          over_last_axis(apply(Fn::log, sizes), Reduction::sum), lu.factors, lu.pivots()};
}

Results cholesky(const Call& call) {
  const bool upper = call["upper"].flag();
  const Value lower = linalg(Routine::cholesky, {upper ? adjoint(call.self()) : call.self()});
  const Value pivots = convert(diagonal_of(lower), part_dtype(lower.dtype()));
  return {upper ? adjoint(lower) : lower, checked(call, first_unfit(pivots > 0), indefinite)};
}

Value cholesky_solve(Value factor, Value b, bool upper) {
  const Value lower = upper ? adjoint(factor) : factor;
  return solve_triangular(adjoint(lower), solve_triangular(lower, b, false), true);
}

Value matrix_power(const Call& call) {
  Value base = call.self();
  const int64_t exponent = call["n"].integer();
  if (exponent < 0) base = invert(call).values[0];
  std::optional<Value> power;
  for (int64_t rest = exponent; rest != 0; rest /= 2, base = matmul(base, base)) {
    if (rest % 2 != 0) power = power ? matmul(*power, base) : base;
  }
  return power ? *power : identity_like(base, base.size(-1), base.size(-1));
}

// The public forms give only the first results of the inner ones.
template <class Lowering>
Table::Lowering first(size_t count, Lowering lowering) {
  return [=](const Call& call) {
    Results results = lowering(call);
    results.values.resize(count);
    return results;
  };
}

void add_lu(Table& table) {
  const auto factor = [](const Call& call) {
    const Lu lu = pivoted_lu(call);
    return Results{lu.factors, lu.pivots(), checked(call, lu.info(), singular)};
  };
  table.add("linalg_lu_factor_ex _lu_with_info", factor);
  table.add("linalg_lu", [](const Call& call) {
    const Lu lu = pivoted_lu(call);
    return Results{lu.permutation(), lu.lower(), lu.upper()};
  });
  table.add("lu_unpack", [](const Call& call) {
    const Lu lu = Lu::from_pivots(call["LU_data"], call["LU_pivots"]);
    const Value none = broadcast(scalar_like(lu.factors, 0), {0});
    const bool data = call["unpack_data"].flag();
    return Results{call["unpack_pivots"].flag() ? lu.permutation() : none, data ? lu.lower() : none,
                   data ? lu.upper() : none};
  });
  table.add("linalg_lu_solve", [](const Call& call) {
    const Lu lu = Lu::from_pivots(call["LU"], call["pivots"]);
    const bool left = call["left"].flag();
    const Value b = left ? call["B"].tensor() : adjoint(call["B"].tensor());
    const Value x = left != call["adjoint"].flag() ? lu.solve(b) : lu.solve_adjoint(b);
    return left ? x : adjoint(x);
  });
  table.add("_linalg_solve_ex", solve);
  table.add("linalg_solve", first(1, solve));
  table.add("linalg_inv_ex", invert);
  table.add("linalg_inv", first(1, invert));
  table.add("_linalg_det", determinant);
  table.add("linalg_det", first(1, determinant));
  table.add("_linalg_slogdet", log_determinant);
  table.add("linalg_slogdet", first(2, log_determinant));
}

const Family family([](Table& table) {
  add_lu(table);
  table.add("linalg_cholesky_ex", cholesky);
  table.add("linalg_cholesky cholesky", first(1, cholesky));
  table.add("cholesky_solve", [](const Call& call) {
    return cholesky_solve(call["input2"].tensor(), call.self(), call["upper"].flag());
  });
  table.add("cholesky_inverse", [](const Call& call) {
    const Value a = call.self();
    refuse_failures(first_unfit(apply(Fn::not_equal, diagonal_of(a), 0)), singular);
    return cholesky_solve(a, identity_like(a, a.size(-1), a.size(-1)), call["upper"].flag());
  });
  table.add("linalg_solve_triangular", [](const Call& call) {
    const Value a = call.self(), b = call["B"].tensor();
    const bool upper = call["upper"].flag(), unit = call["unitriangular"].flag();
    if (call["left"].flag()) return solve_for(a, b, upper, unit);
    return transposed(solve_for(transposed(a), transposed(b), !upper, unit));
  });
  table.add("triangular_solve", [](const Call& call) {
    const Value a = call["A"].tensor();
    const bool turn = call["transpose"].flag();
    const Value x = solve_for(turn ? transposed(a) : a, call.self(), call["upper"].flag() != turn,
                              call["unitriangular"].flag());
    Shape shape = x.shape();
    shape.back() = a.size(-1);
    return Results{x, broadcast(a, shape)};
  });
  table.add("_linalg_check_errors", [](const Call& call) {
    call.ignore({"is_matrix"});
    const bool is_cholesky = call["api_name"].text().find("cholesky") != std::string::npos;
    refuse_failures(call.self(), is_cholesky ? indefinite : singular);
    return Results{};
  });
  table.add("linalg_matrix_power", matrix_power);
  table.add("linalg_matrix_exp", [](const Call& call) {
    return convert(linalg(Routine::exp, {widen(call.self())}), call.self().dtype());
  });
});

}  // namespace
}  // namespace fusee::detail::aten
