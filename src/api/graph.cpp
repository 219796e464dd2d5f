#include "api/handles.h"
#include "core/callers_tensor.h"
#include "ir/control.h"
#include "ir/text_form.h"

namespace fusee {

using detail::Builder;
using detail::cat;
using detail::Handles;
using detail::quote;
using detail::Size;

namespace detail {

const std::shared_ptr<Builder>& Handles::builder(const fusee::Graph& graph) {
  if (!graph.builder_) throw Error("A graph is used after it was moved from.");
  return graph.builder_;
}

const std::shared_ptr<Builder>& Handles::builder(const fusee::Value& value) {
  if (!value.builder_) throw Error("A value is used after it was moved from.");
  return value.builder_;
}

const DimRule& Handles::rule(const Dim& dim) {
  if (!dim.rule_) throw Error("A size is used after it was moved from.");
  return *dim.rule_;
}

void check_named_sizes(const Builder& builder) {
  std::vector<bool> told(builder.graph.symbols().size());
  for (const ValueId input : builder.graph.inputs()) {
    for (const Size& size : builder.graph[input].type.shape) {
      const std::optional<Size::Linear> linear = size.linear();
      if (linear && linear->factor > 0) told[linear->symbol] = true;
    }
  }
  for (const auto& [name, size] : builder.named_sizes) {
    if (told[size.linear()->symbol]) continue;
    throw Error(cat("No input tells the size ", quote(name), ". One must have it as an axis, ",
                    "at most times a positive number and plus a number."));
  }
}

Size size_in(Builder& builder, const Dim& dim) { return Handles::rule(dim).size(builder, false); }

Shape shape_in(Builder& builder, const std::vector<Dim>& dims) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(size_in(builder, dim));
  return shape;
}

int axis_of(const fusee::Value& value, int axis) {
  const int rank = value.rank();
  if (axis < -rank || axis >= rank) {
    throw Error(cat(Handles::inner(value).node().type, " has no axis ", axis, '.'));
  }
  return axis < 0 ? axis + rank : axis;
}

}  // namespace detail

namespace {

void require_outside_blocks(const Builder& builder, std::string_view kind, std::string_view name) {
  if (builder.graph.is_complete()) return;
  throw Error(cat("The ", kind, ' ', quote(name), " is declared inside a cond or a while_loop."));
}

Dim known_in(const std::shared_ptr<Builder>& owner, const Size& size) {
  if (size.is_constant()) return size.evaluate({});
  const auto rule = [size, own = owner.get()](Builder& builder, bool) {
    if (&builder != own) throw Error("A size of one graph is used in another.");
    return size;
  };
  return Handles::dim({.size = rule, .owner = owner});
}

Dim combined(const Dim& a, const Dim& b, Size (*combine)(const Size&, const Size&)) {
  if (a.fixed() && b.fixed()) return combine(*a.fixed(), *b.fixed()).evaluate({});
  const detail::DimRule& left = Handles::rule(a);
  const detail::DimRule& right = Handles::rule(b);
  if ((left.owner || left.fixed) && (right.owner || right.fixed)) {
    const std::shared_ptr<Builder>& owner = left.owner ? left.owner : right.owner;
    return known_in(owner, combine(size_in(*owner, a), size_in(*owner, b)));
  }
  // Arithmetic on names waits for a graph, and is then done by recursion.
  constexpr int most_operations = 1000;
  const int operations = left.operations + right.operations + 1;
  if (operations > most_operations) {
    throw UnsupportedError(cat("A size takes more than ", most_operations,
                               " operations on names. Start from Value::dim instead."));
  }
  const auto rule = [a, b, combine](Builder& builder, bool declares) {
    const Size first = Handles::rule(a).size(builder, declares);
    return combine(first, Handles::rule(b).size(builder, declares));
  };
  return Handles::dim({.size = rule, .operations = operations});
}

}  // namespace

Dim Dim::fixed_at(int64_t size) {
  return Handles::dim({size, [size](Builder&, bool) { return size; }});
}

Dim::Dim(std::string name)
    : Dim(Handles::dim({.size = [name = std::move(name)](Builder& builder, bool declares) {
        const auto found = builder.named_sizes.find(name);
        if (found != builder.named_sizes.end()) return found->second;
        if (!declares) throw Error(cat("No input has a size named ", quote(name), '.'));
        return builder.named_sizes[name] = builder.graph.add_symbol({});
      }})) {}

Dim::Dim(const char* name)
    : Dim(name != nullptr ? std::string(name) : throw Error("The name of a size is NULL.")) {}

Dim Dim::any() {
  return Handles::dim({.size = [](Builder& builder, bool declares) {
    if (!declares)
      throw Error("Only an input's size can be Dim::any(). Use Value::dim for it later.");
    return builder.graph.add_symbol({});
  }});
}

std::optional<int64_t> Dim::fixed() const { return Handles::rule(*this).fixed; }

Dim operator+(const Dim& a, const Dim& b) { return combined(a, b, detail::operator+); }
Dim operator-(const Dim& a, const Dim& b) { return combined(a, b, detail::operator-); }
Dim operator*(const Dim& a, const Dim& b) { return combined(a, b, detail::operator*); }
Dim operator/(const Dim& a, const Dim& b) { return combined(a, b, detail::floor_div); }

DType Value::dtype() const { return Handles::inner(*this).dtype(); }

int Value::rank() const { return Handles::inner(*this).rank(); }

Dim Value::dim(int axis) const {
  return known_in(builder_, Handles::inner(*this).size(detail::axis_of(*this, axis)));
}

std::vector<Dim> Value::shape() const {
  std::vector<Dim> dims;
  for (int axis = 0; axis < rank(); ++axis) dims.push_back(dim(axis));
  return dims;
}

Graph::Graph() : builder_(std::make_shared<Builder>()) {}

Value Graph::input(const std::string& name, DType dtype, const std::vector<Dim>& shape) {
  Builder& builder = *Handles::builder(*this);
  if (builder.taken_by_inputs.contains(name)) {
    throw Error(cat("The graph already has an input named ", quote(name), '.'));
  }
  require_outside_blocks(builder, "input", name);
  // Before any size is declared, since one that no input has would spoil the graph.
  element_size(dtype);
  if (shape.size() > max_rank) {
    throw UnsupportedError(cat("A tensor may have at most ", max_rank, " dimensions."));
  }
  if (std::ranges::any_of(shape, [](const Dim& dim) { return dim.fixed().value_or(0) < 0; })) {
    throw Error(cat("The input ", quote(name),
                    " has a negative size. Use Dim::any() for one that varies."));
  }
  detail::Type type{dtype, {}};
  for (const Dim& dim : shape) type.shape.push_back(Handles::rule(dim).size(builder, true));
  const detail::Value value = detail::input(builder.graph, name, type);
  builder.taken_by_inputs.insert(name);
  return Handles::outer(builder_, value);
}

void Graph::output(const std::string& name, const Value& value) {
  Builder& builder = *Handles::builder(*this);
  if (Handles::builder(value) != builder_) throw Error("An output must be a value of its graph.");
  if (builder.taken_by_outputs.contains(name)) {
    throw Error(cat("The graph already has an output named ", quote(name), '.'));
  }
  require_outside_blocks(builder, "output", name);
  if (!Handles::inner(value).node().in_scope) {
    throw Error(cat("The output ", quote(name), " is a value from inside a cond or a while_loop. ",
                    "Use what that returns."));
  }
  builder.graph.add_output(Handles::inner(value).id);
  builder.output_names.push_back(name);
  builder.taken_by_outputs.insert(name);
}

Value Graph::constant(const Tensor& value) {
  detail::check_description(value, "A constant");
  const Tensor copy =
      detail::with_plain_bools(value.device().is_cpu() ? value.clone() : value.to({}));
  return Handles::outer(builder_, detail::constant(Handles::builder(*this)->graph, copy));
}

Value Graph::size(const Dim& size) {
  Builder& builder = *Handles::builder(*this);
  return Handles::outer(builder_, size_value(builder.graph, size_in(builder, size)));
}

Value Graph::iota(const Dim& length) {
  Builder& builder = *Handles::builder(*this);
  return Handles::outer(builder_, detail::iota(builder.graph, size_in(builder, length)));
}

Value Graph::random(DType dtype, const std::vector<Dim>& shape) {
  Builder& builder = *Handles::builder(*this);
  return Handles::outer(builder_, random_values(builder.graph, dtype, shape_in(builder, shape)));
}

std::string Graph::text() const { return print_graph(Handles::builder(*this)->graph); }

}  // namespace fusee
