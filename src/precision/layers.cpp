#include "precision/layers.h"

#include "ir/text_form.h"
#include "passes/fold_long_constants.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "precision/codes.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

// Smaller tables save little, and tend to hold positions, which every token adds.
constexpr int64_t smallest_table = int64_t{1} << 20;
// Narrower ones tend to hold rotations or biases.
constexpr int64_t narrowest_int4_table = 256;
// Fewer would be mostly padding in a block.
constexpr int64_t fewest_channels = 32;
// The first convolutions stay in float while they hold at most one in so many of a network's filter
// weights. They add little to its size, and all the later layers amplify their errors.
constexpr int64_t leading_share = 256;

// Whether a node only widens 16-bit floats, which a smaller precision can start from.
bool widens_half(const Graph& graph, const Node& node) {
  const auto is_number = [&](size_t operand, double number) {
    const auto* held = graph[node.inputs[operand]].as<op::Constant>();
    return held != nullptr && held->value.dtype() == f32 && held->value.rank() == 0 &&
           *held->value.data<float>() == number;
  };
  const bool widens = node.is<op::Dequantise>() ? is_number(1, 1) && is_number(2, 0)
                                                : node.is<op::Convert>() && node.type.dtype == f32;
  return widens && compute_dtype(graph[node.inputs[0]].type.dtype) == f32 &&
         graph[node.inputs[0]].type.shape == node.type.shape;
}

// Whether a constant comes from large floats. Large integers mean that it is quantised already.
bool comes_from_parameters(const Graph& graph, ValueId value) {
  bool found = false;
  for (ValueId source : ancestors(graph, value)) {
    const auto* held = graph[source].as<op::Constant>();
    if (held == nullptr || 2 * held->value.numel() <= largest_folded_constant) continue;
    if (!is_floating(held->value.dtype())) return false;
    found = true;
  }
  return found;
}

// No later layer evens out the error of a last product, such as a language model's head.
void find_last_products(const Graph& graph, Constants& constants, std::set<const void*>& last) {
  std::vector<bool> feeds_product(graph.size());
  for (ValueId value = graph.size(); value-- > 0;) {
    const Node& node = graph[value];
    const std::optional<Weight> weight =
        node.is<op::Matmul>() ? weight_of(graph, constants, node) : std::nullopt;
    if (weight && !feeds_product[value]) last.insert(identity(constants, *weight));
    if (!weight && !feeds_product[value] && !is_control(node.op)) continue;
    for (ValueId operand : node.inputs) feeds_product[operand] = true;
  }
}

Tensor transposed(const Tensor& x) {
  return {x.dtype(),
          {x.shape()[1], x.shape()[0]},
          {x.strides()[1], x.strides()[0]},
          x.data(),
          x.owner()};
}

Op with_accuracy(Op product, Precision precision) {
  using enum Precision;
  auto* conv = std::get_if<op::Conv>(&product);
  Accuracy& accuracy = conv != nullptr ? conv->accuracy : std::get<op::Matmul>(product).accuracy;
  accuracy = precision == int8 || precision == int4     ? Accuracy::int8
             : precision == int16                       ? Accuracy::int16
             : precision == bfloat16 && conv == nullptr ? Accuracy::bfloat16
                                                        : Accuracy::exact;
  return product;
}

// The node's value in float32, from quantised weights.
Value rebuild(const Node& node, std::span<const Value> operands, const Codes& codes,
              Precision precision) {
  Graph& graph = *operands[0].graph;
  if (node.is<op::Take>()) {
    return decode(graph, codes, [&](Value all) { return emit(node.op, {all, operands[1]}); });
  }
  const Value weight = decode(graph, codes, std::identity());
  return emit(with_accuracy(node.op, precision),
              {widen(operands[0]), node.is<op::Matmul>() ? swap_axes(weight, 0, 1) : weight});
}

void add_sum_of_squares(Value x) {
  const Value all = reshape(x, {x.numel()});
  x.graph->add_output(reduce(all * all, Reduction::sum, {0}).id);
}

std::string name_of(const Node& node, size_t number) {
  if (node.origin && !node.origin->module.empty()) return node.origin->module;
  if (node.origin && !node.origin->source.empty()) return without_folders(node.origin->source);
  return cat(op_name(node.op), ' ', number);
}

}  // namespace

std::optional<Weight> weight_of(const Graph& graph, const Constants& constants, const Node& node) {
  const auto* take = node.as<op::Take>();
  const bool is_table = take != nullptr && take->axis == 0;
  if ((!is_table && !node.is<op::Matmul>() && !node.is<op::Conv>()) ||
      compute_dtype(node.type.dtype) != f32 ||
      std::ranges::all_of(node.inputs, [&](ValueId input) { return constants.known(input); })) {
    return std::nullopt;
  }
  Weight weight{node.inputs[is_table ? 0 : 1], node.is<op::Matmul>()};
  const Type& type = graph[weight.value].type;
  if (!constants.known(weight.value) || (!node.is<op::Conv>() && type.rank() != 2) ||
      *product(type.shape).constant() <=
          (is_table ? smallest_table - 1 : largest_folded_constant)) {
    return std::nullopt;
  }
  for (;; weight.value = graph[weight.value].inputs[0]) {
    const Node& next = graph[weight.value];
    if (next.is<op::Transpose>() && type.rank() == 2) {
      weight.transposed ^= next.as<op::Transpose>()->order[0] == 1;
    } else if (!widens_half(graph, next)) {
      break;
    }
  }
  return comes_from_parameters(graph, weight.value) ? std::optional(weight) : std::nullopt;
}

const void* identity(Constants& constants, const Weight& weight) {
  return constants.derive<char>(weight.value, "identity", [] { return '\0'; }).get();
}

std::vector<ValueId> leading_convolutions(const Graph& graph, const Constants& constants) {
  std::vector<ValueId> convs;
  std::vector<int64_t> totals;  // Of the weights of each and of those before it.
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!node.is<op::Conv>() || !constants.known(node.inputs[1])) continue;
    convs.push_back(value);
    totals.push_back((totals.empty() ? 0 : totals.back()) +
                     *product(graph[node.inputs[1]].type.shape).constant());
  }
  if (convs.empty()) return {};
  convs.resize(std::ranges::upper_bound(totals, totals.back() / leading_share) - totals.begin());
  return convs;
}

Program without_int16(Program program) {
  const auto rule = [](Rewriter& /*out*/, const Node& node,
                       std::span<const Value> operands) -> std::optional<Value> {
    const auto* conv = node.as<op::Conv>();
    const auto* matmul = node.as<op::Matmul>();
    const bool rounds = (conv != nullptr && conv->accuracy == Accuracy::int16) ||
                        (matmul != nullptr && matmul->accuracy == Accuracy::int16);
    if (!rounds) return std::nullopt;
    return emit(with_accuracy(node.op, Precision::exact), operands);
  };
  for (Method& method : program.methods) {
    for (Variant& variant : method.variants) variant.graph = Rewriter::run(variant.graph, rule);
  }
  return program;
}

Precision Layer::nearest(Precision asked) const {
  using enum Precision;
  if (asked == int4 && takes_int4) return int4;
  if (asked == int4 || asked == int8) return takes_int8 ? int8 : exact;
  const bool applies = asked == bfloat16 || asked == float16 || (asked == int16 && !is_table);
  return applies && is_float32 ? asked : exact;
}

Layers::Layers(Program program, int threads)
    : program_(std::move(program)),
      threads_(threads < 1 || threads > most_threads ? default_threads() : threads) {
  std::set<const void*> last, leading;
  for (Method& method : program_.methods) {
    for (Variant& variant : method.variants) {
      variant.graph = fold_deep_constants(variant.graph);
      Constants constants(variant.graph, shared_);
      find_last_products(variant.graph, constants, last);
      for (const ValueId conv : leading_convolutions(variant.graph, constants)) {
        const std::optional<Weight> weight =
            weight_of(variant.graph, constants, variant.graph[conv]);
        if (weight) leading.insert(identity(constants, *weight));
      }
    }
  }
  std::map<std::pair<const void*, size_t>, size_t> numbers;
  for (size_t method = 0; method < program_.methods.size(); ++method) {
    for (size_t variant = 0; variant < program_.methods[method].variants.size(); ++variant) {
      find_layers(method, variant, numbers, last, leading);
    }
  }
  // One module may have several weights, as a recurrent one does.
  std::map<std::string, int> counts;
  for (Layer& layer : layers_) {
    if (const int count = ++counts[layer.name]; count > 1) layer.name += cat('#', count);
  }
}

void Layers::find_layers(size_t method, size_t variant,
                         std::map<std::pair<const void*, size_t>, size_t>& numbers,
                         const std::set<const void*>& last, const std::set<const void*>& leading) {
  const Graph& graph = program_.methods[method].variants[variant].graph;
  Constants constants(graph, shared_);
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const std::optional<Weight> weight = weight_of(graph, constants, node);
    if (!weight) continue;
    const void* which = identity(constants, *weight);
    const Type& type = graph[weight->value].type;
    const auto [found, is_new] = numbers.emplace(std::pair(which, node.op.index()), layers_.size());
    if (is_new) {
      layers_.push_back({.name = name_of(node, layers_.size()),
                         .is_table = node.is<op::Take>(),
                         .is_float32 = type.dtype == f32,
                         .takes_int8 = true,
                         .takes_int4 = true});
    }
    Layer& layer = layers_[found->second];
    layer.uses.push_back({method, variant, value});
    layer_of_[{method, variant, value}] = found->second;

    const int64_t channels = *type.shape[weight->transposed ? 0 : 1].constant();
    const auto* conv = node.as<op::Conv>();
    if (channels < fewest_channels ||
        (conv != nullptr &&
         (conv->groups != 1 || conv->sliding.stride.size() > 3 || leading.contains(which)))) {
      layer.takes_int8 = false;
    }
    if (!layer.takes_int8 || conv != nullptr || channels % int4_group != 0 ||
        (layer.is_table && channels < narrowest_int4_table) || last.contains(which)) {
      layer.takes_int4 = false;
    }
  }
}

const Graph& Layers::graph_of(const Layer::Use& use) const {
  return program_.methods[use.method].variants[use.variant].graph;
}

Choices Layers::nearest(Precision asked) const {
  Choices choices;
  for (const Layer& layer : layers_) choices.push_back(layer.nearest(asked));
  return choices;
}

Program Layers::rewrite(const Choices& choices) { return rewrite(choices, false); }

Program Layers::probe(const Choices& choices) { return rewrite(choices, true); }

Program Layers::rewrite(const Choices& choices, bool probes) {
  Program program = program_;
  for (size_t method = 0; method < program.methods.size(); ++method) {
    for (size_t variant = 0; variant < program.methods[method].variants.size(); ++variant) {
      const Graph& graph = program_.methods[method].variants[variant].graph;
      Constants constants(graph, shared_);
      const auto lossy = [&](const Node& node, std::span<const Value> operands,
                             Precision precision) -> std::optional<Value> {
        if (precision == Precision::int16) return emit(with_accuracy(node.op, precision), operands);
        const Weight weight = weight_of(graph, constants, node).value();
        const auto codes = constants.derive<std::optional<Codes>>(
            weight.value, cat(static_cast<int>(precision), ' ', int{weight.transposed}),
            [&](const Tensor& x) {
              return encode(weight.transposed ? transposed(x) : x, precision, threads_);
            });
        if (!*codes) return std::nullopt;
        return convert(rebuild(node, operands, **codes, precision), node.type.dtype);
      };
      const auto rule = [&](Rewriter& out, const Node& node,
                            std::span<const Value> operands) -> std::optional<Value> {
        const auto found = layer_of_.find({method, variant, out.current()});
        if (found == layer_of_.end() || choices[found->second] == Precision::exact ||
            (probes && !node.in_scope)) {
          return std::nullopt;
        }
        const std::optional<Value> chosen = lossy(node, operands, choices[found->second]);
        if (!probes) return chosen;
        const Value exact = emit(node.op, operands);
        add_sum_of_squares(widen(chosen.value_or(exact)) - widen(exact));
        add_sum_of_squares(widen(exact));
        return exact;
      };
      program.methods[method].variants[variant].graph = Rewriter::run(graph, rule);
    }
  }
  return program;
}

}  // namespace fusee::detail
