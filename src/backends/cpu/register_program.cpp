#include "backends/cpu/register_program.h"

#include <map>

#include "backends/cpu/planes.h"
#include "backends/cpu/ranges.h"

namespace fusee::detail::cpu {
namespace {

constexpr int kNone = RegisterInstruction::kNone;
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
    for (ValueId value : program_.reads_) places_[value] = program_.operands_++;
    zeros_ = program_.operands_++;
  }

  void compile(ValueId result) {
    compute(result);
    code_.back().store = 0;
  }

 private:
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

  int place(ValueId value) {
    value = source(value);
    if (!is_known(value)) compute(value);
    if (!places_.contains(value)) {
      places_[value] = code_[computed_.at(value)].store = program_.operands_++;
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

  void add_choice(const Node& select) {
    RegisterInstruction choice{.then = place(select.inputs[1]),
                               .otherwise = place(select.inputs[2])};
    const ValueId condition = select.inputs[0];
    const auto* test = graph_[condition].as<op::Elementwise>();
    const bool compares = test != nullptr && is_comparison(test->fn);
    choice.fn = compares ? test->fn : Fn::not_equal;
    choice.operand = compares ? place(graph_[condition].inputs[1]) : zeros_;
    add(choice, compares ? graph_[condition].inputs[0] : condition);
  }

  void compute(ValueId value) {
    value = source(value);
    const Node& node = graph_[value];
    const Fn fn = *as_float_function(node);  // NOLINT(*-unchecked-optional-access): `of` checks.
    if (fn == Fn::select) {
      add_choice(node);
    } else if (node.inputs.size() == 1) {
      add({.fn = fn, .operand = is_comparison(fn) ? zeros_ : kNone}, node.inputs[0]);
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
  std::map<ValueId, int> places_;
  std::map<ValueId, size_t> computed_;  // By which instruction.
  int zeros_;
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
  if (planes.columns < 3 * width) return false;
  for (const Planes::Layout& layout : planes.layouts) {
    if (layout.column_step != 0 && layout.column_step != 1) return false;
  }

  const int64_t chunks = std::max<int64_t>(planes.columns / kChunk, 1);
  const double flops =
      static_cast<double>(result.numel()) * static_cast<double>(instructions_.size());
  const auto body = [this, planes, refs, width, chunks](const Frame& frame, int64_t begin,
                                                        int64_t end, std::byte* scratch) {
    RegisterOperand operands[kMostOperands];
    for (int i = 0; i < operands_; ++i)
      operands[i] = {reinterpret_cast<float*>(scratch) + i * width, 0};
    kernels_->fill(operands[refs.size()].data, 0);
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t row = unit / chunks, column = unit % chunks * kChunk;
      const int64_t columns = unit % chunks + 1 < chunks ? kChunk : planes.columns - column;
      const Block block{row / planes.rows, row % planes.rows, 1, column, columns};
      for (size_t i = 0; i < refs.size(); ++i) {
        float* first = frame.at<float>(refs[i]) + planes.offset(planes.layouts[i], block);
        if (planes.layouts[i].column_step != 0) {
          operands[i] = {first, -1};
        } else if (unit == begin || column == 0) {
          kernels_->fill(operands[i].data, *first);
        }
      }
      kernels_->run(
          {instructions_.data(), static_cast<int>(instructions_.size()), operands, columns});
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
