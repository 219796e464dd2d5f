// From elementwise nodes to the instructions of an `ElementwiseProgram`.

#include <map>
#include <ranges>

#include "backends/cpu/elementwise/elementwise_program.h"
#include "backends/cpu/elementwise/half_rows.h"
#include "backends/cpu/elementwise/idioms.h"
#include "backends/cpu/elementwise/scalar_rows.h"
#include "core/element.h"

namespace fusee::detail::cpu {
namespace {

RowFunction find_function(Isa isa, Fn fn, DType dtype) {
  RowFunction found = dtype == f32 ? kernels<FloatRows>(isa).function(fn) : RowFunction{};
  if (found.kernel == nullptr) found = kernels<TypedRows>(isa).function(fn, dtype);
  return found.kernel != nullptr ? found : scalar_function(fn, dtype);
}

// A dtype with more kernels that holds every value of `dtype`. Computing there and converting back
// wraps and rounds as computing in `dtype` does.
DType widened(DType dtype) {
  if (dtype == f16 || dtype == bf16) return f32;
  if (dtype == u32) return i64;
  return dtype < u32 ? i32 : dtype;
}

// The next dtype on the way between two that no kernel converts directly.
DType stopover(DType from, DType to) {
  if (widened(from) != from) return widened(from);
  if (to == f16 || to == bf16) return f32;
  // Floats wrap as int64 would. A float32 beyond int32 has a low byte of 0, as INT32_MIN has.
  if (is_floating(from) && !(from == f32 && element_size(to) == 1)) return i64;
  return i32;
}

bool has_kernels(DType dtype) { return !is_complex(dtype) && dtype != u64; }

}  // namespace

bool fuses(const Graph& graph, ValueId value) {
  const Node& node = graph[value];
  if (!node.is_elementwise() || !has_kernels(node.type.dtype)) return false;
  const bool shifts = node.is(Fn::shift_left) || node.is(Fn::shift_right);
  if (shifts && node.type.dtype == boolean) return false;
  return std::ranges::all_of(node.inputs,
                             [&](ValueId input) { return has_kernels(graph[input].type.dtype); });
}

// First gives each intermediate value a slot of its own, and then shares the slots.
class ProgramCompiler {
 public:
  using Place = ElementwiseProgram::Place;

  ProgramCompiler(const Context& context, ElementwiseProgram& program, ValueId held)
      : context_(context), program_(program) {
    if (held >= 0) places_[held] = {true, 0, context.graph[held].type.dtype};
  }

  void add(ValueId value, std::span<const ValueId> nodes) {
    const Node& node = context_.graph[value];
    origin_ = node.origin;
    if (const std::optional<Idiom> idiom = find_idiom(context_, nodes, value)) {
      std::vector<Place> in;
      for (ValueId operand : idiom->operands) in.push_back(place(operand));
      places_[value] = emit(idiom->function, f32, std::move(in));
    } else if (const auto* elementwise = node.as<op::Elementwise>()) {
      places_[value] = function(elementwise->fn, node);
    } else {
      places_[value] = convert(place(node.inputs[0]), node.type.dtype);
    }
  }

  // The last instruction always gives the last node's value.
  void finish() {
    drop_unread();
    std::vector<size_t> last_use(values_);
    for (size_t at = 0; at < program_.instructions_.size(); ++at) {
      for (const Place& in : program_.instructions_[at].in) {
        if (!in.is_view) last_use[in.index] = at;
      }
    }
    Place& result = program_.instructions_.back().out;
    result = {true, 0, result.dtype};
    std::vector<int> slot_of(values_), free;
    for (size_t at = 0; at < program_.instructions_.size(); ++at) {
      auto& instruction = program_.instructions_[at];
      // Before the operands' slots are freed: a wider result would overwrite what is yet unread.
      if (!instruction.out.is_view) {
        if (free.empty()) free.push_back(program_.slots_++);
        instruction.out.index = slot_of[instruction.out.index] = free.back();
        free.pop_back();
      }
      for (Place& in : instruction.in) {
        if (in.is_view) continue;
        const bool dies = last_use[in.index] == at;
        in.index = slot_of[in.index];
        if (dies && std::ranges::find(free, in.index) == free.end()) free.push_back(in.index);
      }
    }
  }

 private:
  // The parts of an idiom, unless something else reads them too.
  void drop_unread() {
    std::vector<bool> is_read(values_);
    is_read[program_.instructions_.back().out.index] = true;
    for (const auto& instruction : std::views::reverse(program_.instructions_)) {
      if (!is_read[instruction.out.index]) continue;
      program_.cycles_ += instruction.function.cycles;
      for (const Place& in : instruction.in) {
        if (!in.is_view) is_read[in.index] = true;
      }
    }
    std::erase_if(program_.instructions_, [&](const auto& at) { return !is_read[at.out.index]; });
  }

  Place place(ValueId value) {
    if (!places_.contains(value)) {
      program_.reads_.push_back(value);
      places_[value] = {true, static_cast<int>(program_.reads_.size()),
                        context_.graph[value].type.dtype};
    }
    return places_[value];
  }

  Place emit(const RowFunction& function, DType dtype, std::vector<Place> in) {
    const Place out{false, values_++, dtype};
    program_.widest_ = std::max(program_.widest_, element_size(dtype));
    for (const Place& p : in) program_.widest_ = std::max(program_.widest_, element_size(p.dtype));
    program_.instructions_.push_back({function, out, std::move(in), origin_});
    return out;
  }

  Place convert(Place from, DType to) {
    RowFunction direct = half_conversion(context_.isa, from.dtype, to);
    if (direct.kernel == nullptr)
      direct = kernels<TypedRows>(context_.isa).conversion(from.dtype, to);
    if (direct.kernel != nullptr) return emit(direct, to, {from});
    return convert(convert(from, stopover(from.dtype, to)), to);
  }

  std::optional<float> constant_float(ValueId value) const {
    const Type& type = context_.graph[value].type;
    if (type.dtype != f32 || !context_.constants.known(value) || product(type.shape) != 1) {
      return std::nullopt;
    }
    return read_element<float>(context_.constants.evaluate(value));
  }

  // `pow` of 2, or by a constant that PyTorch also treats apart.
  std::optional<Place> simple_power(const Node& node) {
    if (constant_float(node.inputs[0]) == 2) {
      return emit(kernels<FloatRows>(context_.isa).exp2, f32, {place(node.inputs[1])});
    }
    const std::optional<float> y = constant_float(node.inputs[1]);
    if (y != 2 && y != 3) return std::nullopt;
    const RowFunction mul = find_function(context_.isa, Fn::mul, f32);
    const Place x = place(node.inputs[0]);
    const Place square = emit(mul, f32, {x, x});
    return y == 2 ? square : emit(mul, f32, {square, x});
  }

  Place function(Fn fn, const Node& node) {
    if (fn == Fn::pow) {
      if (const std::optional<Place> power = simple_power(node)) return *power;
    }
    std::vector<Place> in;
    for (ValueId input : node.inputs) in.push_back(place(input));
    const DType dtype = in.back().dtype;
    const RowFunction native = find_function(context_.isa, fn, dtype);
    if (native.kernel != nullptr) return emit(native, node.type.dtype, std::move(in));
    const DType wide = widened(dtype);
    for (Place& operand : in) operand = convert(operand, wide);
    const RowFunction function = find_function(context_.isa, fn, wide);
    if (is_comparison(fn)) return emit(function, boolean, std::move(in));
    return convert(emit(function, wide, std::move(in)), dtype);
  }

  const Context& context_;
  ElementwiseProgram& program_;
  std::map<ValueId, Place> places_;
  OriginPtr origin_;
  int values_ = 0;
};

ElementwiseProgram::ElementwiseProgram(const Context& context, std::span<const ValueId> nodes,
                                       ValueId held)
    : isa_(context.isa) {
  if (nodes.empty()) return;
  ProgramCompiler compiler(context, *this, held);
  constexpr size_t kMostNames = 6;
  for (size_t i = 0; i < nodes.size(); ++i) {
    compiler.add(nodes[i], nodes);
    if (i > 0 && i <= kMostNames) name_ += ' ';
    if (i <= kMostNames) name_ += i < kMostNames ? op_name(context.graph[nodes[i]].op) : "...";
  }
  compiler.finish();
}

}  // namespace fusee::detail::cpu
