#include <map>

#include "aten/table.h"
#include "fusee/error.h"
#include "ir/shape_rules.h"

namespace fusee::detail::aten {
namespace {

// A tensor with a letter for each axis. Those of an ellipsis count down to 1, below every letter.
struct Term {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis(char label) const { return static_cast<int>(labels.find(label)); }

  Value in_order(std::string_view wanted) const {
    Axes order;
    for (const char label : wanted) order.push_back(axis(label));
    return transpose(value, order);
  }
  Shape sizes(std::string_view wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(value.size(axis(label)));
    return shape;
  }
};

std::string spell_out(std::string labels, int ellipsis) {
  const size_t at = labels.find("...");
  if (at == std::string::npos) return labels;
  labels.erase(at, 3);
  for (int back = 1; back <= ellipsis; ++back) labels.insert(at, 1, static_cast<char>(back));
  return labels;
}

// Keeps the diagonal of axes that share a label.
Term without_repeats(Term term) {
  for (int axis = term.value.rank(); axis-- > 0;) {
    const int first = term.axis(term.labels[axis]);
    if (first == axis) continue;
    const Size size = term.value.size(axis);
    term.value.graph->require(equal(size, term.value.size(first)), "a diagonal's sizes agree");
    const Value square = flatten(move_axis(term.value, axis, first + 1), first, first + 1);
    const Value diagonal = iota(*square.graph, size) * size_value(*square.graph, size + 1);
    term.value = emit(op::Take{first}, {square, diagonal});
    term.labels.erase(axis, 1);
  }
  return term;
}

Term summed_to(const Term& term, const std::string& needed) {
  Term kept;
  Axes axes;
  for (const char label : term.labels) {
    if (needed.find(label) == std::string::npos) {
      axes.push_back(term.axis(label));
    } else {
      kept.labels += label;
    }
  }
  kept.value = squeeze(reduce(term.value, Reduction::sum, axes), axes);
  return kept;
}

// The product of two terms, summed over the labels that nothing else needs.
Term contract(Term a, Term b, const std::string& needed) {
  a = summed_to(a, needed + b.labels);
  b = summed_to(b, needed + a.labels);
  std::string batch, rows, inner, columns;
  for (const char label : a.labels) {
    (!b.has(label) ? rows : needed.find(label) == std::string::npos ? inner : batch) += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label)) columns += label;
  }
  const Shape depth = broadcast_shapes(*a.value.graph, a.sizes(inner), b.sizes(inner));
  const auto joined = [](Shape shape, const Shape& more) {
    shape.insert(shape.end(), more.begin(), more.end());
    return shape;
  };
  // [batch..., outer, depth]
  const auto matrices = [&](const Term& term, const std::string& outer) {
    const Value full =
        broadcast(term.in_order(batch + outer + inner), joined(term.sizes(batch + outer), depth));
    return reshape(full, joined(term.sizes(batch), {product(term.sizes(outer)), product(depth)}));
  };
  const auto last = static_cast<int>(batch.size()) + 1;
  const Value left = matrices(a, rows), right = matrices(b, columns);
  Value result = swap_axes(right, last - 1, last);
  if (inner.empty()) {
    result = left * result;
  } else if (rows.empty() && columns.empty()) {
    result = reduce(left * right, Reduction::sum, {last});
  } else {
    result = matmul(left, result);
  }
  Shape shape = result.shape();
  shape.resize(batch.size());
  return {reshape(result, joined(joined(shape, a.sizes(rows)), b.sizes(columns))),
          batch + rows + columns};
}

// Without an arrow, the result has the ellipsis and then the letters that appear once, in order.
std::string implied_result(const std::string& operands) {
  std::map<char, int> counts;
  for (const char label : operands) ++counts[label];
  std::string labels = "...";
  for (const auto& [label, count] : counts) {
    if (count == 1 && label != ',' && label != '.') labels += label;
  }
  return labels;
}

Value einsum(const Call& call) {
  std::string equation = call["equation"].text();
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string operands = equation.substr(0, arrow);
  const std::vector<Value> tensors = call["tensors"].tensors();
  DType dtype = tensors.at(0).dtype();
  for (Value tensor : tensors) dtype = promote_types(dtype, tensor.dtype());
  std::vector<Term> terms;
  int ellipsis = 0;
  size_t start = 0;
  for (Value tensor : tensors) {
    const size_t end = std::min(operands.find(',', start), operands.size());
    if (start > end) throw Error("the equation has fewer terms than there are tensors");
    const std::string labels = operands.substr(start, end - start);
    const int covered = tensor.rank() - static_cast<int>(spell_out(labels, 0).size());
    ellipsis = std::max(ellipsis, covered);
    const Term term{widen(convert(tensor, dtype)), spell_out(labels, covered)};
    if (std::ssize(term.labels) != tensor.rank()) throw Error("a term does not fit its tensor");
    terms.push_back(without_repeats(term));
    start = end + 1;
  }
  const std::string result = spell_out(
      arrow == std::string::npos ? implied_result(operands) : equation.substr(arrow + 2), ellipsis);

  // A path names pairs of terms, whose product goes to the end. Without one, it is left to right.
  const Ints path = call["path"].integers();
  for (size_t step = 0; terms.size() > 1; step += 2) {
    const auto [i, j] =
        path.empty() ? std::pair<int64_t, int64_t>(0, 1)
                     : std::pair<int64_t, int64_t>(std::minmax(path.at(step), path.at(step + 1)));
    const Term a = terms.at(i), b = terms.at(j);
    terms.erase(terms.begin() + j);
    terms.erase(terms.begin() + i);
    std::string needed = result;
    for (const Term& term : terms) needed += term.labels;
    terms.insert(path.empty() ? terms.begin() : terms.end(), contract(a, b, needed));
  }
  const bool counts = !is_floating(dtype) && !is_complex(dtype) && tensors.size() == 1 &&
                      terms[0].labels.size() > result.size();
  if (counts) terms[0].value = convert(terms[0].value, dtype = i64);
  return convert(summed_to(terms[0], result).in_order(result), dtype);
}

const Family family([](Table& table) { table.add("einsum", einsum); });

}  // namespace
}  // namespace fusee::detail::aten
