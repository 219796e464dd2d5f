#include "passes/rewriter.h"

#include <cmath>

#include "core/callers_tensor.h"
#include "core/element.h"
#include "fusee/error.h"

namespace fusee::detail {

Graph Rewriter::run(const Graph& source, const Rule& rule) {
  Rewriter rewriter(source);
  Graph& target = rewriter.target_;
  const auto readers = source.readers();
  auto late = source.late_checks().begin();
  const auto copy_checks_before = [&](ValueId value) {
    for (; late != source.late_checks().end() && late->before == value; ++late) {
      target.set_origin(late->origin);
      target.require(late->condition, late->reason);
    }
  };
  for (ValueId value = 0; value < source.size(); ++value) {
    copy_checks_before(value);
    const Node& node = source[value];
    rewriter.current_ = value;
    target.set_origin(node.origin);
    std::vector<Value> operands;
    for (ValueId operand : node.inputs) operands.push_back(rewriter.replacement(operand));
    std::optional<Value> result;
    if (!node.is<op::Input>() && !is_control(node.op)) result = rule(rewriter, node, operands);
    if (!result)
      result = operands.empty() ? Value{&target, target.add(node.op)} : emit(node.op, operands);
    if (result->dtype() != node.type.dtype || result->rank() != node.type.rank()) {
      throw Error(cat("A pass turned ", node.type, " into ", result->node().type, '.'));
    }
    // The same size may have been spelled another way, which later nodes could not match.
    const ValueId id = reshape(*result, node.type.shape).id;
    rewriter.replacements_.push_back(id);
    rewriter.reads_[id] += readers[value].size();
  }
  copy_checks_before(source.size());
  for (ValueId output : source.outputs()) target.add_output(rewriter.replacements_[output]);
  target.drop_unused_nodes();
  return std::move(target);
}

bool Rewriter::sole_reader(size_t operand) const {
  return reads_.at(replacements_[source_[current_].inputs[operand]]) == 1;
}

bool Rewriter::is_constant(Value value) {
  extend_constant_values(target_, constant_);
  return constant_[value.id];
}

std::optional<double> scalar_of(Value value) {
  const auto* held = value.node().as<op::Constant>();
  if (held == nullptr || held->value.numel() != 1 || is_complex(value.dtype())) return std::nullopt;
  return read_element<double>(with_plain_bools(held->value));
}

bool is_row(Value value) { return value.rank() == 0 || value.numel() == value.size(-1); }

bool is_channel_constant(Value x) {
  const auto* held = x.node().as<op::Constant>();
  if (held == nullptr || !is_row(x)) return false;
  const Tensor dense = held->value.dense();
  for (int64_t i = 0; i < dense.numel(); ++i) {
    if (!(std::abs(read_element<double>(dense, i)) < 1e4)) return false;
  }
  return true;
}

}  // namespace fusee::detail
