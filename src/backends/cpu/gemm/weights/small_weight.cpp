#include "backends/cpu/gemm/weights/small_weight.h"

#include "core/element.h"

namespace fusee::detail::cpu {
namespace {

// Whether a node is a constant of these elements.
bool holds(const Node& node, const Shape& shape, std::initializer_list<int> elements) {
  const auto* held = node.as<op::Constant>();
  if (held == nullptr || node.type.shape != shape || node.type.dtype != u8) return false;
  const Tensor dense = held->value.dense();
  return std::ranges::equal(std::span(dense.data<uint8_t>(), dense.numel()), elements);
}

bool is_number(const Node& node, double number) {
  const auto* held = node.as<op::Constant>();
  return held != nullptr && node.type.rank() == 0 && node.type.dtype != boolean &&
         read_element<double>(held->value) == number;
}

// Whether a node is a float32 constant whose every element passes a test.
bool holds_only(const Node& node, bool (*test)(float)) {
  if (!node.is<op::Constant>()) return false;
  const Tensor dense = node.as<op::Constant>()->value.dense();
  return std::ranges::all_of(std::span(dense.data<float>(), dense.numel()), test);
}

constexpr int kMostNodes = 65536;
constexpr int kDeepest = 64;

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph) {}

  // Appends the value's columns.
  bool add(ValueId value, int axis) {
    // A file's constants may form a chain of any length, or share their parts to double them.
    if (++visited_ > kMostNodes || depth_ == kDeepest) return false;
    ++depth_;
    const bool added = add_node(value, axis);
    --depth_;
    return added;
  }

  SmallWeight weight;

 private:
  bool add_node(ValueId value, int axis) {
    const Node& node = graph_[value];
    if (const auto* transposed = node.as<op::Transpose>()) {
      return node.type.rank() == 2 && add(node.inputs[0], transposed->order[axis]);
    }
    if (const auto* joined = node.as<op::Concat>()) {
      return joined->axis == axis &&
             std::ranges::all_of(node.inputs, [&](ValueId part) { return add(part, axis); });
    }
    const int64_t columns = *node.type.shape[axis].constant();
    if (node.is(Fn::mul)) {
      weight.scales.push_back({node.inputs[1], weight.columns, columns});
      return operand(node, 0).type.shape == node.type.shape &&
             varies_only_along(operand(node, 1).type, axis - node.type.rank()) &&
             add(node.inputs[0], axis);
    }
    if (node.is(Fn::sub)) {
      return operand(node, 0).type.shape == node.type.shape &&
             holds_only(operand(node, 1), [](float zero) { return zero == 0; }) &&
             add(node.inputs[0], axis);
    }
    if (node.is<op::Reshape>()) return axis == 0 && add_nibbles(node, columns);
    if (!node.is<op::Convert>()) return false;
    const WeightPart part{node.inputs[0], axis, columns};
    const DType dtype = operand(node, 0).type.dtype;
    if (dtype == f16) return add_part(WeightFormat::float16, part);
    if (dtype == bf16) return add_marked(WeightFormat::bfloat16, part);
    return dtype == i8 && add_marked(WeightFormat::int8, part);
  }

  const Node& operand(const Node& node, int index) const { return graph_[node.inputs[index]]; }

  // The axis counts from the end.
  static bool varies_only_along(const Type& type, int axis) {
    const Size count = product(type.shape);
    return count == 1 || (type.rank() >= -axis && count == type.shape[type.rank() + axis]);
  }

  // src/precision marks its own with a bitcast that changes nothing.
  bool add_marked(WeightFormat format, WeightPart part) {
    while (graph_[part.codes].is<op::Transpose>() && graph_[part.codes].type.rank() == 2) {
      part.axis = graph_[part.codes].as<op::Transpose>()->order[part.axis];
      part.codes = graph_[part.codes].inputs[0];
    }
    const Node& node = graph_[part.codes];
    const bool marked = node.is<op::Bitcast>() && operand(node, 0).type.dtype == node.type.dtype;
    if (marked) part.codes = node.inputs[0];
    weight.allows_rounding = marked && (weight.parts.empty() || weight.allows_rounding);
    return add_part(format, part);
  }

  bool add_part(WeightFormat format, const WeightPart& part) {
    if (!weight.parts.empty() && format != weight.format) return false;
    weight.format = format;
    weight.parts.push_back(part);
    weight.columns += part.columns;
    return true;
  }

  // reshape((convert((codes >> [[0], [4]]) & 15) - 8) * scales), as src/precision writes it.
  bool add_nibbles(const Node& reshaped, int64_t columns) {
    const Node* node = &operand(reshaped, 0);
    if (reshaped.type.rank() != 2 || !node->is(Fn::mul) || node->type.rank() != 4) return false;
    const Size blocks = node->type.shape[1];
    const ValueId scales = node->inputs[1];
    if (graph_[scales].type.shape != Shape{columns, blocks, 1, 1} || !is_bfloat16(graph_[scales])) {
      return false;
    }
    node = &operand(*node, 0);
    if (!node->is(Fn::sub) || !is_number(operand(*node, 1), 8)) return false;
    node = &operand(*node, 0);
    if (!node->is<op::Convert>()) return false;
    node = &operand(*node, 0);
    if (!node->is(Fn::bit_and) || !is_number(operand(*node, 1), 15)) return false;
    node = &operand(*node, 0);
    return node->is(Fn::shift_right) && holds(operand(*node, 1), {2, 1}, {0, 4}) &&
           operand(*node, 0).type.shape == Shape{columns, blocks, 1, kBlockDepth / 2} &&
           add_marked(WeightFormat::int4, {node->inputs[0], 0, columns, scales});
  }

  // Passes have widened a small constant already.
  bool is_bfloat16(const Node& node) const {
    if (node.is<op::Convert>()) return operand(node, 0).type.dtype == bf16;
    return holds_only(node,
                      [](float scale) { return static_cast<float>(BFloat16(scale)) == scale; });
  }

  const Graph& graph_;
  int visited_ = 0;
  int depth_ = 0;
};

}  // namespace

std::optional<SmallWeight> find_small_weight(const Graph& graph, ValueId value, int axis) {
  Finder finder(graph);
  if (product(graph[value].type.shape) == 0 || !finder.add(value, axis)) return std::nullopt;
  return std::move(finder.weight);
}

}  // namespace fusee::detail::cpu
