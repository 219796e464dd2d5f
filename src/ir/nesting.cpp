// The part of `Graph` that keeps blocks well formed.
#include "fusee/error.h"
#include "ir/graph.h"

namespace fusee::detail {
namespace {

void demand(bool holds, const Node& node, std::string_view otherwise) {
  if (!holds) throw Error(cat(op_name(node.op), ": ", otherwise));
}

bool alike(const Type& a, const Type& b) { return a.dtype == b.dtype && a.rank() == b.rank(); }

}  // namespace

void Graph::nest(const Node& node) {
  if (node.is<op::Receive>()) {
    demand(!to_receive_.empty(), node, "nothing is handed on here");
    demand(alike(node.type, nodes_[to_receive_.back()].type), node, "the dtype or rank differs");
    to_receive_.pop_back();
    return;
  }
  demand(to_receive_.empty(), node, "the values that a block hands on must be received first");
  const Node* start = open_.empty() ? nullptr : &nodes_[open_.back().start];

  if (node.is<op::If>() || node.is<op::Loop>()) {
    if (open_.size() == deepest_nesting) {
      throw UnsupportedError(cat("branches and loops may be at most ", deepest_nesting, " deep"));
    }
    open_.push_back({size(), size(), late_required_.size()});
    if (node.is<op::Loop>()) to_receive_.assign(node.inputs.rbegin(), node.inputs.rend());
  } else if (node.is<op::Else>()) {
    demand(start != nullptr && start->is<op::If>(), node, "it follows no if");
    leave_block();
    open_.push_back({size(), size(), late_required_.size()});
  } else if (node.is<op::While>()) {
    demand(start != nullptr && start->is<op::Loop>(), node, "it follows no loop");
    open_.back() = {size(), open_.back().handed, late_required_.size()};
  } else if (node.is<op::End>()) {
    demand(start != nullptr && (start->is<op::Else>() || start->is<op::While>()), node,
           "it follows no else or while");
    const std::vector<ValueId>& handed = nodes_[open_.back().handed].inputs;
    const bool loops = start->is<op::While>();
    demand(loops ? node.inputs.size() >= handed.size() : node.inputs.size() == handed.size(), node,
           "it hands on another number of values");
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Type& type = nodes_[node.inputs[i]].type;
      demand(i < handed.size() ? alike(type, nodes_[handed[i]].type) : type.rank() > 0, node,
             "it hands on a value of another dtype or rank");
    }
    to_receive_.assign(node.inputs.rbegin(), node.inputs.rend() - (loops ? std::ssize(handed) : 0));
    leave_block();
  }
}

void Graph::leave_block() {
  for (ValueId value = open_.back().start; value < size(); ++value) nodes_[value].in_scope = false;
  for (; late_required_.size() > open_.back().late_known; late_required_.pop_back()) {
    required_.erase(late_required_.back().text());
  }
  open_.pop_back();
}

}  // namespace fusee::detail
