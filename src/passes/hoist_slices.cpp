#include "passes/passes.h"
#include "passes/quantisation.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// The part of a value that is read. The axis is `groups` runs of `size` positions, as a reshape
// leaves it that has merged it with those before it, and the same positions are kept of each.
struct Part {
  int axis;
  Size groups;
  Size size;
  Size start;
  Size length;

  Part on(int other_axis) const { return {other_axis, groups, size, start, length}; }
  bool operator==(const Part&) const = default;
};

// For each operand of a node; nothing stands for the whole.
using Parts = std::vector<std::optional<Part>>;

Shape narrowed(Shape shape, const Part& part) {
  shape[part.axis] = part.groups * part.length;
  return shape;
}

Value cut(Value x, const Part& part) {
  if (part.groups == 1) return slice(x, part.axis, part.start, part.length);
  Shape split = x.shape();
  split[part.axis] = part.size;
  split.insert(split.begin() + part.axis, part.groups);
  return reshape(slice(reshape(x, split), part.axis + 1, part.start, part.length),
                 narrowed(x.shape(), part));
}

std::optional<Parts> before_reshape(const Shape& source, const Shape& shape, Part part) {
  if (source.size() == max_rank) return std::nullopt;  // `cut` takes one more axis.
  const Size inner = product(std::span(shape).subspan(part.axis + 1));
  std::vector<Size> groups = {1, part.groups};
  for (int axis = part.axis; axis-- > 0;) groups.push_back(groups.back() * shape[axis]);
  for (part.axis = 0; part.axis < std::ssize(source); ++part.axis) {
    if (product(std::span(source).subspan(part.axis + 1)) != inner) continue;
    for (const Size& count : groups) {
      part.groups = count;
      if (source[part.axis] == count * part.size) return Parts{part};
    }
  }
  return std::nullopt;
}

std::optional<Parts> before_broadcasting(const Graph& graph, const Node& node, const Part& part) {
  Parts parts;
  for (ValueId input : node.inputs) {
    const Type& type = graph[input].type;
    const int axis = part.axis - node.type.rank() + type.rank();
    if (axis < 0 || type.shape[axis] == 1) {
      parts.emplace_back();
    } else if (type.shape[axis] == node.type.shape[part.axis]) {
      parts.emplace_back(part.on(axis));
    } else {
      return std::nullopt;
    }
  }
  return parts;
}

// What a node needs of its operands to compute a part of its result, if it can do that.
std::optional<Parts> needs(const Graph& graph, const Node& node, const Part& part) {
  const int last = node.type.rank() - 1;
  // Columns stay with the product that computes them, for what follows is its epilogue.
  if (node.inputs.empty() || part.axis == last) return std::nullopt;
  // An axis of 1 would be taken for a broadcast one, and stay whole.
  if (node.type.shape[part.axis] == 1) return std::nullopt;
  const auto type_of = [&](size_t operand) { return graph[node.inputs[operand]].type; };
  Parts parts(node.inputs.size());
  parts[0] = part;
  // A dequantise packs and groups only the last axis.
  if (acts_on_elements(node) || node.is<op::Dequantise>()) {
    return before_broadcasting(graph, node, part);
  }
  if (node.is<op::Reshape>()) return before_reshape(type_of(0).shape, node.type.shape, part);
  if (node.is<op::Norm>()) return parts;
  if (const auto* op = node.as<op::Transpose>()) return Parts{part.on(op->order[part.axis])};
  if (const auto* op = node.as<op::Slice>(); op != nullptr && op->axis != part.axis) return parts;
  if (const auto* op = node.as<op::Softmax>(); op != nullptr && op->axis != part.axis) return parts;
  if (const auto* op = node.as<op::Concat>(); op != nullptr && op->axis != part.axis) {
    return Parts(node.inputs.size(), part);
  }
  if (node.is<op::Matmul>() && (part.axis == last - 1 || type_of(1).rank() == 2)) {
    parts[0] = part.on(part.axis - node.type.rank() + type_of(0).rank());
    return parts;
  }
  if (const auto* op = node.as<op::Attention>(); op != nullptr && part.axis == 1 && !op->causal) {
    if (parts.size() < 4 || type_of(3).shape[2] == 1) return parts;
    parts[3] = part.on(2);
    if (type_of(3).shape[2] == node.type.shape[1]) return parts;
  }
  return std::nullopt;
}

// The values that are, or follow elementwise from, a convolution, which cannot compute a part.
std::vector<bool> convolution_epilogues(const Graph& graph) {
  std::vector<bool> marks(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    marks[value] = node.is<op::Conv>() ||
                   (acts_on_elements(node) &&
                    std::ranges::any_of(node.inputs, [&](ValueId input) { return marks[input]; }));
  }
  return marks;
}

struct Narrowing {
  std::optional<Part> result;  // If only this is computed.
  Parts operands;              // Empty if the node stays as it is.
};

std::vector<Narrowing> find_narrowings(const Graph& graph) {
  const std::vector<bool> constant = constant_values(graph);
  const std::vector<bool> epilogue = convolution_epilogues(graph);
  std::vector<Narrowing> narrowings(graph.size());
  std::vector<bool> seen(graph.size());
  const auto read = [&](ValueId value, const std::optional<Part>& part) {
    std::optional<Part>& wanted = narrowings[value].result;
    wanted = !seen[value] || wanted == part ? part : std::nullopt;
    seen[value] = true;
  };
  for (ValueId output : graph.outputs()) read(output, std::nullopt);
  for (ValueId value = graph.size(); value-- > 0;) {
    const Node& node = graph[value];
    auto& [result, operands] = narrowings[value];
    if (result && !constant[value] && !epilogue[value]) {
      operands = needs(graph, node, *result).value_or(Parts{});
    }
    if (operands.empty()) result.reset();
    if (const auto* op = node.as<op::Slice>(); op != nullptr && op->step == 1 && !result) {
      const Size& size = graph[node.inputs[0]].type.shape[op->axis];
      if (size != op->length) operands = {Part{op->axis, 1, size, op->start, op->length}};
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      read(node.inputs[i], operands.empty() ? std::nullopt : operands[i]);
    }
  }
  return narrowings;
}

}  // namespace

Graph hoist_slices(const Graph& graph) {
  const std::vector<Narrowing> narrowings = find_narrowings(graph);
  // A narrowed node is also copied whole, and dropped because nothing reads that.
  std::unordered_map<ValueId, Value> parts;
  const auto rule = [&](Rewriter& out, const Node& node,
                        std::span<const Value> whole) -> std::optional<Value> {
    const auto& [result, needed] = narrowings[out.current()];
    if (needed.empty()) return std::nullopt;
    std::vector<Value> operands(whole.begin(), whole.end());
    for (size_t i = 0; i < needed.size(); ++i) {
      const std::optional<Part>& part = needed[i];
      if (!part) continue;
      const auto found = parts.find(node.inputs[i]);
      operands[i] = found != parts.end() ? found->second : cut(whole[i], *part);
    }
    if (!result) return operands[0];
    const Value part = node.is<op::Reshape>() ? operands[0] : emit(node.op, operands);
    parts.emplace(out.current(), reshape(part, narrowed(node.type.shape, *result)));
    return std::nullopt;
  };
  return Rewriter::run(graph, rule);
}

}  // namespace fusee::detail
