#include "backends/cpu/elementwise/register_program.h"

#include <map>

#include "backends/cpu/elementwise/planes.h"
#include "backends/cpu/steps/ranges.h"
#include "core/checked.h"

namespace fusee::detail::cpu {
namespace {

constexpr int kMostOperands = 64;
constexpr int64_t kChunk = 2048;

// The float32 function that does a node's work, where truth values are 0 and 1.
std::optional<Fn> as_float_function(const Node& node) {
  const bool is_logic = node.type.dtype == boolean;
  if (!is_logic && node.type.dtype != f32) return std::nullopt;
  if (node.is<op::Convert>()) return Fn::not_equal;
  const Fn fn = node.as<op::Elementwise>()->fn;
  if (is_comparison(fn) || fn == Fn::select) return fn;
  if (is_logic) {
    if (fn == Fn::bit_not) return Fn::equal;
    if (fn == Fn::bit_xor) return Fn::not_equal;
    if (fn == Fn::bit_and || fn == Fn::mul) return Fn::mul;
    return fn == Fn::bit_or || fn == Fn::add ? std::optional(Fn::max) : std::nullopt;
  }
  constexpr Fn kCheap[] = {Fn::neg, Fn::abs, Fn::floor, Fn::ceil, Fn::round, Fn::trunc, Fn::sqrt,
                           Fn::add, Fn::sub, Fn::mul,   Fn::div,  Fn::max,   Fn::min};
  return std::ranges::count(kCheap, fn) > 0 ? std::optional(fn) : std::nullopt;
}

}  // namespace

// Computes a value when it is first asked for, and stores it only if it is asked for as an operand.
class RegisterCompiler {
 public:
  RegisterCompiler(const Graph& graph, RegisterProgram& program)
      : graph_(graph), program_(program), code_(program.instructions_) {
    program_.operands_ = 1;
    for (ValueId value : program_.reads_) places_[value] = next(RegisterSource::pack);
    zero_ = next(RegisterSource::scalar);
    one_ = next(RegisterSource::scalar);
  }

  void compile(ValueId result) {
    compute(result);
    code_.back().store = {RegisterSource::pack, 0};
  }

 private:
  RegisterSource next(RegisterSource::Kind kind) {
    return {kind, static_cast<uint8_t>(program_.operands_++)};
  }

  // A truth value is already the float that it converts to.
  ValueId source(ValueId value) const {
    const Node& node = graph_[value];
    const bool is_free = !places_.contains(value) && node.is<op::Convert>() &&
                         graph_[node.inputs[0]].type.dtype == boolean;
    return is_free ? source(node.inputs[0]) : value;
  }

  bool is_known(ValueId value) const {
    return places_.contains(source(value)) || computed_.contains(source(value));
  }

  RegisterSource place(ValueId value) {
    value = source(value);
    if (!is_known(value)) compute(value);
    if (!places_.contains(value)) {
      places_[value] = code_[computed_.at(value)].store = next(RegisterSource::pack);
    }
    return places_.at(value);
  }

  // Completes the instruction with a value in the accumulator, and adds it.
  void add(RegisterInstruction instruction, ValueId first) {
    if (is_known(first)) {
      const auto found = computed_.find(source(first));
      const bool is_held = found != computed_.end() && found->second + 1 == code_.size();
      if (!is_held) instruction.load = place(first);
    } else {
      compute(first);
    }
    code_.push_back(instruction);
  }

  // Chooses by a comparison, or by whether a value is other than zero. Without `arms`, the choice
  // is between 1 and 0.
  void add_choice(ValueId condition, std::span<const ValueId> arms) {
    const Node& test = graph_[condition];
    const std::optional<Fn> fn = as_float_function(test);
    const bool compares = fn && is_comparison(*fn);
    RegisterInstruction choice{.fn = compares ? *fn : Fn::not_equal};
    choice.reversed =
        compares && test.inputs.size() == 2 && product(graph_[test.inputs[0]].type.shape) == 1;
    const ValueId first = compares ? test.inputs[choice.reversed ? 1 : 0] : condition;
    const auto arm = [&](ValueId value) {
      return source(value) == source(first) ? RegisterSource{RegisterSource::accumulator}
                                            : place(value);
    };
    choice.then = arms.empty() ? one_ : arm(arms[0]);
    choice.otherwise = arms.empty() ? zero_ : arm(arms[1]);
    choice.operand =
        compares && test.inputs.size() == 2 ? place(test.inputs[choice.reversed ? 0 : 1]) : zero_;
    if (choice.fn == Fn::not_equal) choice.fn = Fn::equal, std::swap(choice.then, choice.otherwise);
    add(choice, first);
  }

  void compute(ValueId value) {
    value = source(value);
    const Node& node = graph_[value];
    const Fn fn = *as_float_function(node);  // NOLINT(*-unchecked-optional-access): `of` checks.
    if (fn == Fn::select) {
      add_choice(node.inputs[0], std::span(node.inputs).subspan(1));
    } else if (is_comparison(fn)) {
      add_choice(value, {});
    } else if (node.inputs.size() == 1) {
      add({.fn = fn}, node.inputs[0]);
    } else {
      const bool swaps =
          fn >= Fn::add && fn <= Fn::div && is_known(node.inputs[0]) && !is_known(node.inputs[1]);
      add({.fn = fn, .reversed = swaps, .operand = place(node.inputs[swaps ? 0 : 1])},
          node.inputs[swaps ? 1 : 0]);
    }
    computed_[value] = code_.size() - 1;
  }

  const Graph& graph_;
  RegisterProgram& program_;
  std::vector<RegisterInstruction>& code_;
  std::map<ValueId, RegisterSource> places_;
  std::map<ValueId, size_t> computed_;  // By which instruction.
  RegisterSource zero_, one_;
};

std::optional<RegisterProgram> RegisterProgram::of(const Context& context,
                                                   std::span<const ValueId> nodes) {
  const Graph& graph = context.graph;
  const auto is_float = [&](ValueId value) { return graph[value].type.dtype == f32; };
  const auto is_cheap = [&](ValueId value) { return as_float_function(graph[value]).has_value(); };
  const auto copies = [&](ValueId value) {
    return graph[value].is<op::Convert>() && is_float(value) && is_float(graph[value].inputs[0]);
  };
  if (nodes.size() < 2 || !is_float(nodes.back()) || !std::ranges::all_of(nodes, is_cheap) ||
      std::ranges::any_of(nodes, copies)) {
    return std::nullopt;
  }
  RegisterProgram program;
  program.kernels_ = &kernels<RegisterKernels>(context.isa);
  program.reads_ = outside_operands(graph, nodes);
  if (!std::ranges::all_of(program.reads_, is_float)) return std::nullopt;
  RegisterCompiler(graph, program).compile(nodes.back());
  if (program.operands_ > kMostOperands) return std::nullopt;
  return program;
}

bool RegisterProgram::emit(Planner& planner, const View& result, const std::string& name) const {
  std::vector<Dims> strides = {dense_strides(result.shape)};
  std::vector<Ref> refs = {result.ref};
  auto bytes = static_cast<double>(result.bytes());
  for (ValueId value : reads_) {
    const View view = planner.read(value);
    strides.push_back(broadcast_strides(view.shape, view.strides, result.shape));
    refs.push_back(view.ref);
    bytes += distinct_bytes(view);
  }
  Dims shape = result.shape;
  merge_axes(shape, strides);
  const Planes planes = planes_in_order(shape, std::move(strides));
  // A row's last pack overlaps the one before it, which would be much of a short row's work.
  const int64_t width = kernels_->width;
  if (planes.columns < width || 2 * round_up(planes.columns, width) > 3 * planes.columns)
    return false;
  for (const Planes::Layout& layout : planes.layouts) {
    if (layout.column_step != 0 && layout.column_step != 1) return false;
  }

  std::vector<RegisterInstruction> code = instructions_;
  for (RegisterInstruction& at : code) {
    for (RegisterSource* source : {&at.load, &at.operand, &at.then, &at.otherwise}) {
      const bool is_view = source->kind == RegisterSource::pack && source->place < refs.size();
      if (is_view && planes.layouts[source->place].column_step == 0)
        source->kind = RegisterSource::scalar;
    }
  }

  const int64_t chunks = std::max<int64_t>(planes.columns / kChunk, 1);
  const double flops =
      static_cast<double>(result.numel()) * static_cast<double>(instructions_.size());
  const auto body = [count = operands_, run = kernels_->run, code, planes, refs, width, chunks](
                        const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
    RegisterOperand operands[kMostOperands];
    for (int i = 0; i < count; ++i)
      operands[i] = {reinterpret_cast<float*>(scratch) + i * width, 0};
    *operands[refs.size()].data = 0;
    *operands[refs.size() + 1].data = 1;
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t row = unit / chunks, column = unit % chunks * kChunk;
      const int64_t columns = unit % chunks + 1 < chunks ? kChunk : planes.columns - column;
      const Block block{row / planes.rows, row % planes.rows, 1, column, columns};
      for (size_t i = 0; i < refs.size(); ++i) {
        const Planes::Layout& layout = planes.layouts[i];
        operands[i] = {frame.at<float>(refs[i]) + planes.offset(layout, block),
                       -layout.column_step};
      }
      run({code.data(), static_cast<int>(code.size()), operands, columns});
    }
  };
  emit_ranges(planner,
              {.kernel = name,
               .scratch_bytes = operands_ * width * int64_t{sizeof(float)},
               .flops = flops,
               .bytes = bytes},
              result.numel() / planes.columns * chunks, flops / 8, body);
  return true;
}

}  // namespace fusee::detail::cpu
