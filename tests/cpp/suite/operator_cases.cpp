#include <cmath>

#include "api/handles.h"
#include "suite/case.h"

namespace fusee::suite {
namespace {

// [[1, 2, 3], [4, 5, 6]], with a number of rows that varies.
Value matrix(Case& c) { return c.input(tensor(f32, {2, 3}, {1, 2, 3, 4, 5, 6}), {Dim("rows"), 3}); }

void sizes(Case& c) {
  const Value x = matrix(c);
  c.expect(c.graph.iota(x.dim(0) * 2) + c.graph.size(Dim("rows") + 1), i64, {4}, {3, 4, 5, 6});
}

void views(Case& c) {
  const Value x = matrix(c);
  c.expect(reshape(transpose(x, {1, 0}), {-1}), f32, {6}, {1, 4, 2, 5, 3, 6});
  c.expect(slice(x, -1, 2, 2, -2), f32, {2, 2}, {3, 1, 6, 4});
  c.expect(broadcast(slice(x, 1, 0, 1), {Dim("rows"), 2}), f32, {2, 2}, {1, 1, 4, 4});
  c.expect(bitcast(slice(x, 1, 0, 1), u16), u16, {2, 2}, {0, 0x3f80, 0, 0x4080});
}

void joins(Case& c) {
  const Value x = matrix(c);
  const Value column = c.input(f32, {2, 1}, {8, 9});
  c.expect(concat({column, x}, 1), f32, {2, 4}, {8, 1, 2, 3, 9, 4, 5, 6});
  c.expect(update_slice(x, column, 1, 1), f32, {2, 3}, {1, 8, 3, 4, 9, 6});
  c.expect(pad(column, {1, 0}, {0, 1}, -1), f32, {3, 2}, {-1, -1, 8, -1, 9, -1});
}

void indexing(Case& c) {
  const Value x = matrix(c);
  c.expect(take(x, c.input(i64, {2}, {-1, 0}), 1), f32, {2, 2}, {3, 1, 6, 4});
  const Value at = c.input(i64, {2, 2}, {2, 2, 1, 0});
  c.expect(gather(x, at, 1), f32, {2, 2}, {3, 3, 5, 4});
  const Value updates = c.input(f32, {2, 2}, {10, 20, 30, 40});
  c.expect(scatter(x, at, updates, 1), f32, {2, 3}, {1, 2, 20, 40, 30, 6});
  c.expect(scatter(x, at, updates, 1, "add"), f32, {2, 3}, {1, 2, 33, 44, 35, 6});
  c.expect(blend(x, at, updates, 1), f32, {2, 2}, {90, 100, 210, 280});
}

void index_out_of_range(Case& c) {
  const Value x = matrix(c);
  c.expect_error(take(x, c.input(i64, {1}, {2}), 0), "out of range");
}

void reductions(Case& c) {
  const Value x = matrix(c);
  c.expect(sum(x, {0}), f32, {3}, {5, 7, 9});
  c.expect(product(x, {1}, true), f32, {2, 1}, {6, 120});
  c.expect(mean(x, {0, 1}), f32, {}, {3.5});
  c.expect(reduce_max(x, {-1}), f32, {2}, {3, 6});
  c.expect(reduce_min(x, {-1}), f32, {2}, {1, 4});
  const Value ties = c.input(i32, {4}, {1, 3, 3, 1});
  c.expect(argmax(ties, 0), i64, {}, {1});
  c.expect(argmin(ties, 0), i64, {}, {0});
  c.expect(sum(c.input(f32, {0, 2}, {}), {0}), f32, {2}, {0, 0});
}

void scans(Case& c) {
  const Value x = c.input(f32, {3}, {2, 1, 3});
  c.expect(cumsum(x, 0), f32, {3}, {2, 3, 6});
  c.expect(cumprod(x, 0), f32, {3}, {2, 2, 6});
  c.expect(cummax(x, 0), f32, {3}, {2, 2, 3});
  c.expect(cummin(x, 0), f32, {3}, {2, 1, 1});
  c.expect(exp(logcumsumexp(log(x), 0)), f32, {3}, {2, 3, 6});
}

void sorting(Case& c) {
  const Value x = c.input(f32, {4}, {2, NAN, 1, 2});
  c.expect(argsort(x, 0), i64, {4}, {2, 0, 3, 1});
  c.expect(argsort(x, 0, true), i64, {4}, {1, 0, 3, 2});
  const Value sorted = c.input(f32, {1, 3}, {1, 2, 2});
  const Value values = c.input(f32, {1, 2}, {2, 0});
  c.expect(search_sorted(sorted, values), i64, {1, 2}, {1, 0});
  c.expect(search_sorted(sorted, values, true), i64, {1, 2}, {3, 0});
}

void products(Case& c) {
  const Value x = matrix(c);
  c.expect(matmul(x, transpose(x, {1, 0})), f32, {2, 2}, {14, 32, 32, 77});
  c.expect(relu(matmul(x, c.constant(f32, {3, 1}, {1, 1, -1})) - 1), f32, {2, 1}, {0, 2});
}

void windows(Case& c) {
  const Value x = reshape(matrix(c), {1, Dim("rows"), 3, 1});
  const Value weight = c.constant(f32, {1, 1, 2, 2}, {1, 0, 0, 10});
  c.expect(conv(x, weight), f32, {1, 1, 2, 1}, {51, 62});
  c.expect(conv(x, weight, {.stride = {2, 2}, .before = {1, 1}}), f32, {1, 2, 2, 1},
           {10, 30, 0, 5});
  c.expect(max_pool(-x, {2, 2}, {.after = {0, 1}}), f32, {1, 1, 2, 1}, {-1, -3});
  c.expect(sum_pool(x, {2, 2}, {.stride = {1, 1}}), f32, {1, 1, 2, 1}, {12, 16});
}

void norms(Case& c) {
  const Value x = c.input(f32, {1, 2}, {1, 7});
  const Value weight = c.constant(f32, {2}, {2, 10});
  c.expect(softmax(log(x), 1), f32, {1, 2}, {0.125, 0.875});
  c.expect(layer_norm(x, weight, weight, 7), f32, {1, 2}, {0.5, 17.5});
  c.expect(rms_norm(x, weight, 0), f32, {1, 2}, {0.4, 14});
}

void attending(Case& c) {
  const Value q = c.input(f32, {1, 2, 1, 1}, {1, 1});
  const Value k = c.input(f32, {1, 2, 1, 1}, {0, std::log(3.0)});
  const Value v = c.input(f32, {1, 2, 1, 1}, {4, 8});
  c.expect(attention(q, k, v), f32, {1, 2, 1, 1}, {7, 7});
  c.expect(attention(q, k, v, {.causal = true}), f32, {1, 2, 1, 1}, {4, 7});
  const Value mask = c.input(boolean, {2, 2}, {0, 0, 0, 1});
  c.expect(attention(q, k, v, {.mask = mask}), f32, {1, 2, 1, 1}, {0, 8});
}

void fourier_transforms(Case& c) {
  const Value spectrum = fft(c.input(f32, {4}, {1, 2, 3, 4}), "from_real", 4);
  c.expect(spectrum, c64, {3}, {10, 0, -2, 2, -2, 0});
  c.expect(fft(spectrum, "to_real", 4), f32, {4}, {4, 8, 12, 16});
}

void linear_algebra(Case& c) {
  const Value lower = linalg("cholesky", {c.input(f64, {2, 2}, {4, 2, 2, 10})});
  c.expect(lower, f64, {2, 2}, {2, 0, 1, 3});
  c.expect(linalg("solve_lower", {lower, c.input(f64, {2, 1}, {2, 7})}), f64, {2, 1}, {1, 2});
}

void random_numbers(Case& c) {
  const Value u = c.graph.random(f32, {100000});
  c.expect(reduce_min(convert((u >= 0) & (u < 1), i32), {0}), i32, {}, {1});
  c.expect(round(mean(u, {0}) * 20), f32, {}, {10});
}

void sizes_from_data(Case& c) {
  const Value x = reshape(matrix(c), {-1});
  c.expect(take(x, true_positions(x > 4), 0) * 2, f32, {2}, {10, 12});
  c.expect(true_positions(x > 9), i64, {0}, {});
}

void branches(Case& c) {
  const Value x = c.input(f32, {2}, {1, 2});
  for (const int limit : {0, 9}) {
    const Values chosen = cond(
        sum(x, {0}) > limit, [&] { return Values{concat({x, x}, 0)}; }, [&] { return Values{-x}; });
    c.expect(chosen[0] + 1,
             limit == 0 ? tensor(f32, {4}, {2, 3, 2, 3}) : tensor(f32, {2}, {0, -1}));
  }
}

Value unless_constants_fail(Case& c, bool fail) {
  const Value x = c.input(f32, {1}, {5});
  const auto failing = [&] {
    return Values{x + take(c.constant(f32, {1}, {1}), c.constant(i64, {1}, {9}), 0)};
  };
  return cond(c.input(boolean, {}, {fail ? 1.0 : 0.0}), failing, [&] { return Values{x}; })[0];
}

void failing_branch_not_taken(Case& c) { c.expect(unless_constants_fail(c, false), f32, {1}, {5}); }

void failing_branch_taken(Case& c) { c.expect_error(unless_constants_fail(c, true), "Index 9"); }

void loops(Case& c) {
  const Values last = while_loop(
      {c.input(f32, {2}, {1, 3})}, [](const Values& x) { return sum(x[0], {0}) < 20; },
      [](const Values& x) { return Values{x[0] * 2}; });
  c.expect(last[0], f32, {2}, {8, 24});
}

// For the operators that the public builder has no function for.
Value internal(const detail::Op& op, const std::vector<Value>& operands) {
  using detail::Handles;
  std::vector<detail::Value> inner;
  for (const Value& operand : operands) inner.push_back(Handles::inner(operand));
  return Handles::outer(Handles::builder(operands[0]), detail::emit(op, inner));
}

void rounding_in_blocks(Case& c) {
  const Value x = c.input(f32, {2, 3}, {254, -3.2, 0.9, 100, 154, 3.2});
  c.expect(internal(detail::op::RoundBlocks{247}, {x}), f32, {2, 3}, {254, -4, 0, 100, 154, 4});
}

void quantising(Case& c) {
  const Value x = c.input(f32, {2, 3}, {0.25, 0.75, 500, -1.3, -90, 2.5});
  const Value inverse = c.input(f32, {2, 1}, {2, 1}), zero = c.input(f32, {}, {10});
  c.expect(internal(detail::op::Quantise{}, {x, inverse, zero}), u8, {2, 3},
           {10, 12, 255, 9, 0, 12});
  c.expect(internal(detail::op::Quantise{i8, -20, 11}, {x, inverse, zero}), i8, {2, 3},
           {10, 11, 11, 9, -20, 11});
}

void dequantising(Case& c) {
  const Value bytes = c.input(u8, {2, 2}, {0x21, 0xF0, 0x88, 0x7A});
  const Value scales = c.input(bf16, {2, 2}, {1, 2, 0.5, -1}), zero = c.input(u8, {}, {8});
  c.expect(internal(detail::op::Dequantise{}, {bytes, scales, zero}), f32, {2, 2},
           {25, 464, 64, -114});
  c.expect(internal(detail::op::Dequantise{.per_byte = 2, .group = 2}, {bytes, scales, zero}), f32,
           {2, 4}, {-7, -6, -16, 14, 0, 0, -2, 1});
}

void failed_requirement(Case& c) {
  const Value x = matrix(c);
  require(x < 6, "x is too large");
  c.expect_error(x, "x is too large");
}

}  // namespace

std::vector<NamedCase> operator_cases() {
  return {
      {"sizes", sizes},
      {"views", views},
      {"joins", joins},
      {"indexing", indexing},
      {"index_out_of_range", index_out_of_range},
      {"reductions", reductions},
      {"scans", scans},
      {"sorting", sorting},
      {"products", products},
      {"rounding_in_blocks", rounding_in_blocks},
      {"quantising", quantising},
      {"dequantising", dequantising},
      {"windows", windows},
      {"norms", norms},
      {"attending", attending},
      {"fourier_transforms", fourier_transforms},
      {"linear_algebra", linear_algebra},
      {"random_numbers", random_numbers},
      {"sizes_from_data", sizes_from_data},
      {"branches", branches},
      {"failing_branch_not_taken", failing_branch_not_taken},
      {"failing_branch_taken", failing_branch_taken},
      {"loops", loops},
      {"failed_requirement", failed_requirement},
  };
}

}  // namespace fusee::suite
