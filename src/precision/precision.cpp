#include "precision/precision.h"

#include <map>
#include <set>

#include "fusee/error.h"
#include "passes/fold_long_constants.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "precision/fixed_steps.h"
#include "runtime/constants.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

constexpr std::string_view names[] = {"exact", "tf32", "bfloat16", "float16", "int8", "int4"};

// Smaller tables save little, and tend to hold positions, which every token adds.
constexpr int64_t smallest_table = int64_t{1} << 20;
// Narrower ones tend to hold rotations or biases.
constexpr int64_t narrowest_int4_table = 256;
// Fewer would be mostly padding in a block.
constexpr int64_t fewest_channels = 32;
// The first convolutions stay in float while they hold at most one in so many of a network's filter
// weights. They add little to its size, and all the later layers amplify their errors.
constexpr int64_t leading_share = 256;

bool is_integer(Precision precision) { return precision >= Precision::int8; }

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

// A node's weight, with the transposes and the widening that it is read through taken off.
struct Weight {
  ValueId value;
  bool transposed = false;  // Whether its rows run along its second axis.
};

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

// The same for one weight in all of a program's graphs.
const void* identity(Constants& constants, const Weight& weight) {
  return constants.derive<char>(weight.value, "identity", [] { return '\0'; }).get();
}

class Shrinker {
 public:
  Shrinker(const Program& program, Precision precision, int threads)
      : precision_(precision),
        threads_(threads < 1 || threads > most_threads ? default_threads() : threads) {
    for (const Method& method : program.methods) {
      for (const Variant& variant : method.variants) {
        find_last_products(variant.graph);
        find_leading_filters(variant.graph);
      }
    }
  }

  std::vector<Site> find_sites(const Method& method) {
    std::vector<Site> sites;
    std::map<const void*, size_t> numbers;
    for (size_t variant = 0; variant < method.variants.size(); ++variant) {
      const Graph& graph = method.variants[variant].graph;
      Constants constants(graph, shared_);
      for (ValueId value = 0; value < graph.size(); ++value) {
        const Node& node = graph[value];
        if (!node.is<op::Conv>() || !node.in_scope) continue;
        const std::optional<Weight> weight = weight_of(graph, constants, node);
        if (!weight || choose(graph, constants, node, *weight) != Precision::int8) continue;
        const auto number = numbers.emplace(identity(constants, *weight), numbers.size()).first;
        sites.push_back({variant, value, number->second});
      }
    }
    return sites;
  }

  // All sites with the same filters get the same steps, so those are stored once.
  void fix_steps_at(const Method& method, std::span<const Site> sites,
                    std::span<const Statistics> statistics) {
    std::map<size_t, Constants> of_variant;
    for (const auto& [variant, conv, filters] : sites) {
      const Graph& graph = method.variants[variant].graph;
      Constants& constants = of_variant.try_emplace(variant, graph, shared_).first->second;
      const std::optional<Weight> weight = weight_of(graph, constants, graph[conv]);
      if (!weight || fixed_.contains(identity(constants, *weight))) continue;
      fixed_[identity(constants, *weight)] =
          fix_steps(constants.evaluate(weight->value), statistics[filters], threads_);
    }
  }

  void rewrite(Program& program) {
    for (Method& method : program.methods) {
      for (Variant& variant : method.variants) variant.graph = rewrite(variant.graph);
    }
  }

 private:
  // No later layer evens out the error of a last product, such as a language model's head.
  void find_last_products(const Graph& graph) {
    Constants constants(graph, shared_);
    std::vector<bool> feeds_product(graph.size());
    for (ValueId value = graph.size(); value-- > 0;) {
      const Node& node = graph[value];
      const std::optional<Weight> weight =
          node.is<op::Matmul>() ? weight_of(graph, constants, node) : std::nullopt;
      if (weight && !feeds_product[value]) last_.insert(identity(constants, *weight));
      if (!weight && !feeds_product[value] && !is_control(node.op)) continue;
      for (ValueId operand : node.inputs) feeds_product[operand] = true;
    }
  }

  void find_leading_filters(const Graph& graph) {
    Constants constants(graph, shared_);
    std::vector<std::pair<const void*, int64_t>> filters;
    int64_t total = 0;
    for (ValueId value = 0; value < graph.size(); ++value) {
      const Node& node = graph[value];
      if (!node.is<op::Conv>() || !constants.known(node.inputs[1])) continue;
      const Weight weight = weight_of(graph, constants, node).value_or(Weight{node.inputs[1]});
      filters.emplace_back(identity(constants, weight),
                           *product(graph[weight.value].type.shape).constant());
      total += filters.back().second;
    }
    int64_t left = total / leading_share;
    for (const auto& [which, elements] : filters) {
      left -= elements;
      if (left >= 0) leading_.insert(which);
    }
  }

  Graph rewrite(const Graph& graph) {
    Constants constants(graph, shared_);
    return Rewriter::run(
        graph,
        [&](Rewriter& out, const Node& node,
            std::span<const Value> operands) -> std::optional<Value> {
          const std::optional<Weight> weight = weight_of(graph, constants, node);
          if (!weight) return std::nullopt;
          const Precision precision = choose(graph, constants, node, *weight);
          if (precision == Precision::exact) return std::nullopt;
          // What a branch or a loop reads was not observed, even if its filters were.
          if (const auto fixed = fixed_.find(identity(constants, *weight));
              node.is<op::Conv>() && node.in_scope && fixed != fixed_.end() && fixed->second) {
            const Value x = round_to_steps(widen(operands[0]), *fixed->second);
            const Value filters = decode(out.graph(), fixed->second->filters, std::identity());
            return convert(emit(node.op, {x, filters}), node.type.dtype);
          }
          const auto codes = constants.derive<std::optional<Codes>>(
              weight->value, cat(static_cast<int>(precision), ' ', int{weight->transposed}),
              [&](const Tensor& x) {
                return encode(weight->transposed ? transposed(x) : x, precision, threads_);
              });
          if (!*codes) return std::nullopt;
          return convert(rebuild(out.graph(), node, operands, **codes, precision), node.type.dtype);
        });
  }

  static Tensor transposed(const Tensor& x) {
    return {x.dtype(),
            {x.shape()[1], x.shape()[0]},
            {x.strides()[1], x.strides()[0]},
            x.data(),
            x.owner()};
  }

  Precision choose(const Graph& graph, Constants& constants, const Node& node,
                   const Weight& weight) const {
    const Type& type = graph[weight.value].type;
    if (!is_integer(precision_)) return type.dtype == f32 ? precision_ : Precision::exact;
    const int64_t channels = *type.shape[weight.transposed ? 0 : 1].constant();
    const auto* conv = node.as<op::Conv>();
    if (channels < fewest_channels ||
        (conv != nullptr && (conv->groups != 1 || conv->sliding.stride.size() > 3 ||
                             leading_.contains(identity(constants, weight))))) {
      return Precision::exact;
    }
    const bool needs_bytes = conv != nullptr || channels % int4_group != 0 ||
                             (node.is<op::Take>() && channels < narrowest_int4_table) ||
                             last_.contains(identity(constants, weight));
    return needs_bytes ? Precision::int8 : precision_;
  }

  static Value rebuild(Graph& graph, const Node& node, std::span<const Value> operands,
                       const Codes& codes, Precision precision) {
    if (node.is<op::Take>()) {
      return decode(graph, codes, [&](Value all) { return emit(node.op, {all, operands[1]}); });
    }
    const Value x = widen(operands[0]), weight = decode(graph, codes, std::identity());
    const Accuracy of_integers = is_integer(precision) ? Accuracy::int8 : Accuracy::exact;
    if (const auto* conv = node.as<op::Conv>()) {
      return emit(op::Conv{conv->sliding, conv->groups, of_integers}, {x, weight});
    }
    return emit(op::Matmul{precision == Precision::bfloat16 ? Accuracy::bfloat16 : of_integers},
                {x, swap_axes(weight, 0, 1)});
  }

  Precision precision_;
  int threads_;
  SharedConstants shared_;
  std::set<const void*> last_;
  std::set<const void*> leading_;
  std::map<const void*, std::optional<FixedConv>> fixed_;
};

}  // namespace

Precision precision_named(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == std::end(names)) {
    throw UnsupportedError(
        cat("There is no precision ", quote(name), ". The precisions are ", join(names), '.'));
  }
  return static_cast<Precision>(found - std::begin(names));
}

Program with_precision(Program program, Precision precision, int threads) {
  if (precision == Precision::exact || precision == Precision::tf32) return program;
  for (Method& method : program.methods) {
    for (Variant& variant : method.variants) variant.graph = fold_deep_constants(variant.graph);
  }
  Shrinker(program, precision, threads).rewrite(program);
  return program;
}

std::vector<Site> find_sites(const Program& program) {
  return Shrinker(program, Precision::int8, 1).find_sites(program.methods.at(0));
}

Program with_fixed_steps(Program program, std::span<const Site> sites,
                         std::span<const Statistics> statistics, int threads) {
  Shrinker shrinker(program, Precision::int8, threads);
  shrinker.fix_steps_at(program.methods[0], sites, statistics);
  shrinker.rewrite(program);
  return program;
}

}  // namespace fusee::detail
