#include "ir/graph.h"

#include "fusee/error.h"
#include "ir/shape_rules.h"

namespace fusee::detail {

void append(std::string& out, const Type& type) { out += cat(type.dtype, type.shape); }

std::string_view op_name(const Op& op) {
  if (const auto* elementwise = std::get_if<op::Elementwise>(&op)) {
    return describe(elementwise->fn).name;
  }
  return std::visit([](const auto& which) { return which.name; }, op);
}

std::string located(const OriginPtr& origin) {
  std::vector<std::string> parts;
  if (origin && !origin->source.empty()) parts.push_back(origin->source);
  if (origin && !origin->module.empty()) parts.push_back("in " + origin->module);
  return parts.empty() ? "" : cat(" (", printable(join(parts)), ')');
}

Size Graph::add_symbol(Symbol symbol) {
  symbols_.push_back(symbol);
  return Size::symbol(static_cast<int>(symbols_.size()) - 1, symbol.range);
}

ValueId Graph::add(Op op, std::vector<ValueId> inputs) {
  for (ValueId operand : inputs) {
    if (operand < 0 || operand >= size()) {
      throw Error(cat(op_name(op), " reads a value that its graph does not define before it"));
    }
  }
  Type type = infer_type(*this, op, inputs);
  if (type.shape.size() > max_rank) {
    throw UnsupportedError(cat("a tensor may have at most ", max_rank, " dimensions"));
  }
  if (std::holds_alternative<op::Input>(op)) inputs_.push_back(size());
  nodes_.push_back({std::move(op), std::move(inputs), std::move(type), origin_});
  return size() - 1;
}

void Graph::require(const Size& condition, std::string_view reason) {
  if (condition == 0) throw Error(cat("it must hold that ", reason));
  if (condition.is_constant() || !required_.insert(condition.text()).second) return;
  checks_.push_back({condition, std::string(reason), origin_});
}

void Graph::drop_unused_nodes() {
  std::vector<bool> used(nodes_.size());
  for (ValueId value : outputs_) used[value] = true;
  for (ValueId value : inputs_) used[value] = true;
  for (ValueId value = size(); value-- > 0;) {
    if (!used[value]) continue;
    for (ValueId operand : nodes_[value].inputs) used[operand] = true;
  }

  std::vector<ValueId> renumbered(nodes_.size(), -1);
  std::vector<Node> kept;
  for (ValueId value = 0; value < size(); ++value) {
    if (!used[value]) continue;
    renumbered[value] = static_cast<ValueId>(kept.size());
    kept.push_back(std::move(nodes_[value]));
    for (ValueId& operand : kept.back().inputs) operand = renumbered[operand];
  }
  nodes_ = std::move(kept);
  for (ValueId& value : inputs_) value = renumbered[value];
  for (ValueId& value : outputs_) value = renumbered[value];
}

Graph Graph::without_nodes() const {
  Graph graph;
  graph.symbols_ = symbols_;
  graph.checks_ = checks_;
  graph.required_ = required_;
  return graph;
}

std::vector<std::vector<ValueId>> Graph::readers() const {
  std::vector<std::vector<ValueId>> readers(nodes_.size());
  for (ValueId value = 0; value < size(); ++value) {
    for (ValueId operand : nodes_[value].inputs) readers[operand].push_back(value);
  }
  for (ValueId output : outputs_) readers[output].push_back(-1);
  return readers;
}

}  // namespace fusee::detail
