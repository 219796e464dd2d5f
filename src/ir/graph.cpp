#include "ir/graph.h"

#include <algorithm>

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

bool is_control(const Op& op) {
  return std::visit([]<class T>(const T&) { return std::is_base_of_v<op::Control, T>; }, op);
}

std::vector<int> symbols_of(const Op& op) {
  std::vector<int> symbols;
  const auto add_all = [&](const Shape& shape) {
    for (const Size& size : shape) size.collect_symbols(symbols);
  };
  const auto look = [&]<class T>(std::string_view, const T& attribute) {
    if constexpr (std::is_same_v<T, Size>) attribute.collect_symbols(symbols);
    if constexpr (std::is_same_v<T, Shape>) add_all(attribute);
    if constexpr (std::is_same_v<T, Type>) add_all(attribute.shape);
  };
  std::visit([&](auto which) { which.fields(look); }, op);
  return symbols;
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
    if (!nodes_[operand].in_scope) {
      throw Error(cat(op_name(op), " reads a value out of its scope, such as one from inside a ",
                      "branch or a loop that has ended"));
    }
  }
  const Checkpoint before = checkpoint();
  Type type;
  try {
    type = infer_type(*this, op, inputs);
  } catch (const Error&) {
    // What a refused node asked of the sizes must not bind the graph, which may still be used.
    roll_back(before);
    throw;
  }
  if (type.shape.size() > max_rank) {
    throw UnsupportedError(cat("a tensor may have at most ", max_rank, " dimensions"));
  }
  Node node{std::move(op), std::move(inputs), std::move(type), origin_};
  nest(node);
  node.in_scope = !is_control(node.op) || node.is<op::Receive>() || node.is<op::Seed>();
  if (node.is<op::Input>()) inputs_.push_back(size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

void Graph::require(const Size& condition, std::string_view reason) {
  if (condition == 0) throw Error(cat("it must hold that ", reason));
  if (condition.is_constant()) return;
  if (!required_.insert(condition.text()).second) return;
  std::vector<int> used;
  condition.collect_symbols(used);
  const auto from_data = [&](size_t i) { return i < symbols_.size() && symbols_[i].from_data; };
  if (open_.empty() && std::ranges::none_of(used, from_data)) {
    checks_.push_back({condition, std::string(reason), origin_});
  } else {
    late_required_.push_back(condition);
    late_checks_.push_back({condition, std::string(reason), origin_, size()});
  }
}

Graph::Checkpoint Graph::checkpoint() const {
  return {nodes_.size(),       inputs_.size(),        symbols_.size(), checks_.size(),
          late_checks_.size(), late_required_.size(), open_.size()};
}

void Graph::roll_back(const Checkpoint& to) {
  nodes_.resize(to.nodes);
  inputs_.resize(to.inputs);
  symbols_.resize(to.symbols);
  for (; checks_.size() > to.checks; checks_.pop_back()) {
    required_.erase(checks_.back().condition.text());
  }
  late_checks_.resize(to.late_checks);
  for (; late_required_.size() > to.late_required; late_required_.pop_back()) {
    required_.erase(late_required_.back().text());
  }
  open_.resize(to.open);
}

bool Graph::is_straight() const {
  return late_checks_.empty() &&
         std::ranges::none_of(nodes_, [](const Node& node) { return is_control(node.op); });
}

void Graph::drop_unused_nodes() {
  std::vector<bool> used(nodes_.size());
  for (ValueId value : outputs_) used[value] = true;
  for (ValueId value : inputs_) used[value] = true;
  for (ValueId value = size(); value-- > 0;) {
    if (is_control(nodes_[value].op)) used[value] = true;
    if (!used[value]) continue;
    for (ValueId operand : nodes_[value].inputs) used[operand] = true;
  }

  std::vector<ValueId> renumbered(nodes_.size() + 1);
  std::vector<Node> kept;
  for (ValueId value = 0; value < size(); ++value) {
    renumbered[value] = static_cast<ValueId>(kept.size());
    if (!used[value]) continue;
    kept.push_back(std::move(nodes_[value]));
    for (ValueId& operand : kept.back().inputs) operand = renumbered[operand];
  }
  nodes_ = std::move(kept);
  renumbered.back() = size();
  for (Check& check : late_checks_) check.before = renumbered[check.before];
  for (ValueId& value : inputs_) value = renumbered[value];
  for (ValueId& value : outputs_) value = renumbered[value];
}

Graph Graph::without_nodes() const {
  Graph graph;
  graph.symbols_ = symbols_;
  graph.checks_ = checks_;
  for (const Check& check : checks_) graph.required_.insert(check.condition.text());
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
