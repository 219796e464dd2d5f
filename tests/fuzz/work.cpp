#include "fuzz/work.h"

#include <cmath>

#include "fusee/error.h"
#include "fuzz/bounds.h"

namespace fusee::detail::fuzz {
namespace {

constexpr double most_operations = 6e6;

class Estimate {
 public:
  Estimate(const Graph& graph, Bindings symbols) : graph_(graph), symbols_(symbols) {}

  double operations(const Node& node) const {
    const double results = elements(node.type);
    if (node.is_view() || results == 0) return 0;
    if (results * static_cast<double>(element_size(node.type.dtype)) > largest_allocation) return 0;
    double total = results * (node.is<op::Elementwise>() ? 8 : 2);
    for (ValueId operand : node.inputs) {
      const double count = elements(graph_[operand].type);
      if (count >= 0x1p63) return 0;
      total += 4 * count;
    }
    return total + results * for_each_result(node);
  }

 private:
  double elements(const Type& type) const {
    double count = 1;
    for (int64_t size : evaluate(type.shape, symbols_))
      count *= std::abs(static_cast<double>(size));
    return count;
  }

  double size(const Node& node, size_t operand, int axis) const {
    const Type& type = graph_[node.inputs[operand]].type;
    return static_cast<double>(type.shape[axis < 0 ? axis + type.rank() : axis].evaluate(symbols_));
  }

  double for_each_result(const Node& node) const {
    if (node.is<op::Matmul>()) return size(node, 0, -1);
    if (node.is<op::Conv>()) return elements(graph_[node.inputs[1]].type) / size(node, 1, 0);
    if (node.is<op::Attention>())
      return size(node, 1, 1) * (2 + size(node, 1, 3) / size(node, 2, 3));
    if (node.is<op::Blend>()) return size(node, 1, 0);
    if (node.is<op::Linalg>()) return 40 * size(node, 0, -1);
    // A polynomial takes a step for each degree, which is data.
    if (node.is(Fn::laguerre) || node.is(Fn::legendre)) return most_operations;
    if (node.is<op::Fft>() || node.is<op::Argsort>()) return 60;
    double taps = 1;
    if (const auto* pool = node.as<op::Pool>()) {
      for (int64_t extent : pool->extent) taps *= static_cast<double>(extent);
    }
    return taps;
  }

  const Graph& graph_;
  Bindings symbols_;
};

}  // namespace

bool is_laborious(const Graph& graph, Bindings symbols) {
  double total = 0;
  for (ValueId value = 0; value < graph.size(); ++value) {
    try {
      total += std::abs(Estimate(graph, symbols).operations(graph[value]));
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the call ends at this node.
    }
  }
  return total > most_operations;
}

}  // namespace fusee::detail::fuzz
