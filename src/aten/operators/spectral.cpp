// QR, eigenvalues and singular values, and what follows from them. As in PyTorch, the sign or phase
// of an eigenvector or a singular vector is not specified.
#include <limits>

#include "aten/complex_parts.h"
#include "aten/matrices.h"
#include "aten/table.h"
#include "aten/windows.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

struct Qr {
  Value packed;
  Value factors;

  static Qr of(Value a) {
    const Value all = linalg(Routine::qr, {a});
    return {rows_of(all, 0, a.size(-2)), row_of(all, a.size(-2), min(a.size(-2), a.size(-1)))};
  }

  Value q_times(Value c) const {
    return linalg(Routine::reflect, {columns_of(packed, 0, factors.size(-1)), as_row(factors), c});
  }
  Value q(const Size& columns) const {
    return q_times(identity_like(packed, packed.size(-2), columns));
  }
  Value r(const Size& rows) const { return upper_triangle(rows_of(packed, 0, rows)); }
};

// u diag(values) adjoint(v), with real values.
struct Spectrum {
  Value u, values, v;
};

Value real_row(Value packed) {
  return convert(row_of(packed, 0, packed.size(-1)), part_dtype(packed.dtype()));
}

void refuse_nan(Value values) {
  assert_all(apply(Fn::equal, values, values), "a matrix holds an infinity or a NaN");
}

Spectrum eigenvectors(Value a) {
  const Value packed = linalg(Routine::eigh, {a});
  const Value vectors = transposed(rows_of(packed, 1, a.size(-1)));
  return {vectors, real_row(packed), vectors};
}

// Q of a's QR times [[u, 0], [0, I]], as far as `columns`.
Value extended(const Qr& qr, Value u, const Size& columns) {
  const Size rows = qr.packed.size(-2), n = u.size(-1);
  Shape after(u.rank(), 0);
  after[u.rank() - 2] = rows - n, after.back() = columns - n;
  const Value padded = emit(op::Pad{Shape(u.rank(), 0), after}, {u, scalar_like(u, 0)});
  return qr.q_times(select(positions(padded, u.rank() - 1) < size_value(*u.graph, n), padded,
                           identity_like(u, rows, columns)));
}

// A QR on each side that may be the longer leaves a square matrix.
Spectrum singular_vectors(Value a, bool full) {
  const Size rows = a.size(-2), columns = a.size(-1), n = min(rows, columns);
  std::optional<Qr> left, right;
  if (rows != n) a = left.emplace(Qr::of(a)).r(n);
  if (columns != n) a = adjoint(right.emplace(Qr::of(adjoint(a))).r(n));
  const Value packed = linalg(Routine::svd, {a});
  const Value u = transposed(rows_of(packed, 1, n)), v = transposed(rows_of(packed, n + 1, n));
  refuse_nan(real_row(packed));
  return {left ? extended(*left, u, full ? rows : n) : u, real_row(packed),
          right ? extended(*right, v, full ? columns : n) : v};
}

Value largest_of(Value sizes) {
  Shape after(sizes.rank(), 0);
  after.back() = 1;  // So that there is a largest of none.
  const Value padded = emit(op::Pad{Shape(sizes.rank(), 0), after}, {sizes, scalar_like(sizes, 0)});
  return reduce(padded, Reduction::max, {sizes.rank() - 1});
}

// Which values count as other than zero, by the call's tolerances.
Value significant(const Call& call, Value values, std::string_view relative_name) {
  const Value a = call.self(), sizes = apply(Fn::abs, values);
  const auto given = [&](std::string_view name) { return as_column(call[name].as(sizes.dtype())); };
  const Value absolute = call.has("atol") ? given("atol") : scalar_like(sizes, 0);
  const double epsilon = sizes.dtype() == f64 ? std::numeric_limits<double>::epsilon()
                                              : std::numeric_limits<float>::epsilon();
  const Value usual = select(absolute > 0, scalar_like(sizes, 0),
                             size_like(sizes, max(a.size(-2), a.size(-1))) * epsilon);
  const Value relative = call.has(relative_name) ? given(relative_name) : usual;
  return sizes > apply(Fn::max, absolute, relative * largest_of(sizes));
}

Value count_of(Value kept) {
  return squeeze(reduce(convert(kept, i64), Reduction::sum, {kept.rank() - 1}), {kept.rank() - 1});
}

Value pseudoinverse(const Spectrum& spectrum, Value kept) {
  const Value inverses = select(kept, 1 / spectrum.values, scalar_like(spectrum.values, 0));
  return matmul(spectrum.v * as_row(convert(inverses, spectrum.v.dtype())), adjoint(spectrum.u));
}

Spectrum spectrum_of(const Call& call) {
  return call["hermitian"].flag() ? eigenvectors(call.self())
                                  : singular_vectors(call.self(), false);
}

// Every driver is served by the singular values.
Results least_squares(const Call& call) {
  const std::string driver = call.has("driver") ? call["driver"].text() : "gelsy";
  const Value a = call.self(), given = call["b"].tensor();
  const bool vectors = given.rank() == a.rank() - 1 || given.rank() == 1;
  const Value b = vectors ? as_column(given) : given;
  const Spectrum spectrum = singular_vectors(a, false);
  Value kept = significant(call, spectrum.values, "rcond");
  if (driver == "gels") kept = spectrum.values >= 0;
  const Value x = matmul(pseudoinverse(spectrum, kept), b);
  const Value none = broadcast(scalar_like(spectrum.values, 0), {0});
  Value residuals = none;
  if (driver != "gelsy" && !always(less_equal(a.size(-2), a.size(-1)))) {
    if (driver != "gels") unsupported("residuals, which this driver gives only at full rank");
    call.graph().require(less(a.size(-1), a.size(-2)), "there are more equations than unknowns");
    const Value errors = magnitude(matmul(a, x) - b);
    residuals = squeeze(reduce(errors * errors, Reduction::sum, {x.rank() - 2}), {x.rank() - 2});
  }
  return {vectors ? squeeze(x, {x.rank() - 1}) : x, residuals,
          driver == "gels" ? convert(none, i64) : count_of(kept),
          driver == "gels" || driver == "gelsy" ? none : spectrum.values};
}

Value nothing_like(Value x) { return broadcast(scalar_like(x, 0), {0}); }

const Family family([](Table& table) {
  table.add("geqrf", [](const Call& call) {
    const Qr qr = Qr::of(call.self());
    return Results{qr.packed, qr.factors};
  });
  table.add("linalg_qr", [](const Call& call) {
    const Qr qr = Qr::of(call.self());
    const std::string& mode = call["mode"].text();
    const Size size = mode == "complete" ? qr.packed.size(-2) : qr.factors.size(-1);
    return Results{mode == "r" ? nothing_like(qr.packed) : qr.q(size), qr.r(size)};
  });
  table.add("linalg_householder_product", [](const Call& call) {
    return Qr{call.self(), call["tau"].tensor()}.q(call.self().size(-1));
  });
  table.add("ormqr", [](const Call& call) {
    Value q = Qr{call.self(), call["input2"].tensor()}.q(call.self().size(-2));
    if (call["transpose"].flag()) q = adjoint(q);
    const Value c = call["input3"].tensor();
    return call["left"].flag() ? matmul(q, c) : matmul(c, q);
  });
  table.add("_linalg_eigh", [](const Call& call) {
    const bool upper = call["UPLO"].text() == "U" || call["UPLO"].text() == "u";
    const Spectrum found = eigenvectors(upper ? adjoint(call.self()) : call.self());
    return Results{found.values, call["compute_v"].flag() ? found.v : nothing_like(found.v)};
  });
  table.add("_linalg_svd", [](const Call& call) {
    const Spectrum found = singular_vectors(call.self(), call["full_matrices"].flag());
    if (call["compute_uv"].flag()) return Results{found.u, found.values, adjoint(found.v)};
    return Results{nothing_like(found.u), found.values, nothing_like(found.u)};
  });
  table.add("linalg_pinv.atol_rtol_tensor linalg_pinv.atol_rtol_float", [](const Call& call) {
    const Spectrum spectrum = spectrum_of(call);
    return pseudoinverse(spectrum, significant(call, spectrum.values, "rtol"));
  });
  table.add("linalg_matrix_rank.atol_rtol_tensor linalg_matrix_rank.atol_rtol_float",
            [](const Call& call) {
              return count_of(significant(call, spectrum_of(call).values, "rtol"));
            });
  table.add("linalg_lstsq", least_squares);
});

}  // namespace
}  // namespace fusee::detail::aten
