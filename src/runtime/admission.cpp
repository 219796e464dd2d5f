#include "runtime/admission.h"

#include <set>
#include <utility>

#include "core/callers_tensor.h"
#include "core/element.h"
#include "core/strides.h"
#include "fusee/error.h"

namespace fusee::detail {
namespace {

const op::Input& input_of(const Graph& graph, size_t position) {
  return *graph[graph.inputs()[position]].as<op::Input>();
}

std::string label(const Graph& graph, size_t position) {
  return printable(input_of(graph, position).label);
}

// Such as "(?, 32)".
std::string expected_shape(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const Size& size : shape) sizes.push_back(size.is_constant() ? size.text() : "?");
  return cat('(', join(sizes), shape.size() == 1 ? ",)" : ")");
}

int64_t number_in(const Tensor& scalar) {
  return scalar.device().is_cpu() && scalar.dtype() != boolean
             ? read_element<int64_t>(scalar)
             : read_element<int64_t>(with_plain_bools(scalar.to({})));
}

std::string name_of(Device device) { return device.is_cpu() ? "cpu" : cat("cuda:", device.index); }

std::string what_came(const Graph& graph, const SymbolSource& source,
                      std::span<const Tensor> arguments) {
  const Tensor& argument = arguments[source.input];
  return source.axis < 0 ? cat(label(graph, source.input), " is ", number_in(argument))
                         : cat(label(graph, source.input), " has shape ", argument.shape());
}

std::string dimensions(size_t rank) { return cat(rank, rank == 1 ? " dimension" : " dimensions"); }

bool has_layout(const Tensor& argument, const std::vector<int>& axes) {
  if (axes.size() != argument.rank()) return argument.is_dense();
  Dims shape;
  Dims strides;
  for (const int axis : axes) {
    shape.push_back(argument.shape()[axis]);
    strides.push_back(argument.strides()[axis]);
  }
  return is_dense(shape, strides);
}

}  // namespace

Admission::Admission(const Method& method, size_t state_count, Device device)
    : method_(method),
      argument_count_(method.variants[0].graph.inputs().size() - state_count),
      device_(device) {
  for (const Variant& variant : method.variants) sources_.push_back(symbol_sources(variant.graph));
  std::ranges::copy_if(argument_nodes(method.signature), std::back_inserter(leaves_), is_leaf);
}

size_t Admission::admit(std::span<const Tensor> arguments, std::vector<int64_t>& symbols) const {
  if (arguments.size() != argument_count_) {
    throw InputError(cat("The model takes ", argument_count_, " tensors, but ", arguments.size(),
                         " were given."));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Device given = arguments[i].device();
    if (!given.is_cpu() && given != device_) refuse_device(i, given);
  }
  for (size_t i = 0; i < std::min(leaves_.size(), arguments.size()); ++i) {
    const std::vector<int>& axes = leaves_[i]->axes;
    if (!leaves_[i]->ordered || has_layout(arguments[i], axes)) continue;
    throw InputError(
        cat(label(method_.variants[0].graph, i), " has strides ", arguments[i].strides(),
            ", but what the model does depends on them, and it was compiled for a ",
            axes.empty() ? "contiguous tensor."
                         : cat("tensor whose permute(", join(axes), ") is contiguous.")));
  }
  size_t closest = 0;
  Misfit::Stage furthest = Misfit::Stage::dtype;
  for (size_t variant = 0; variant < sources_.size(); ++variant) {
    const std::optional<Misfit> misfit = try_variant(variant, arguments, symbols);
    if (!misfit) return variant;
    if (misfit->stage > furthest) {
      closest = variant;
      furthest = misfit->stage;
    }
  }
  const Misfit misfit = *try_variant(closest, arguments, symbols);
  throw InputError(explain(closest, misfit, arguments, symbols));
}

void Admission::refuse_device(size_t position, Device given) const {
  throw InputError(cat(label(method_.variants[0].graph, position), " is on the device ",
                       name_of(given), ", but the model runs on ", name_of(device_),
                       ". Move it there, or compile or load the model for its device."));
}

std::optional<Admission::Misfit> Admission::try_variant(size_t variant,
                                                        std::span<const Tensor> arguments,
                                                        std::vector<int64_t>& symbols) const {
  using Stage = Misfit::Stage;
  const Graph& graph = method_.variants[variant].graph;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Type& type = input_of(graph, i).type;
    const DType given = arguments[i].dtype();
    const bool widens =
        given == i32 && type.dtype == i64 && !(i < leaves_.size() && leaves_[i]->exact_dtype);
    if (given != type.dtype && !widens) return {{Stage::dtype, i}};
    if (arguments[i].rank() != type.shape.size()) return {{Stage::rank, i}};
  }

  symbols.clear();
  for (const SymbolSource& source : sources_[variant]) {
    if (source.input < 0) {
      symbols.push_back(graph.symbols()[symbols.size()].range.min);
    } else if (source.axis < 0) {
      symbols.push_back(number_in(arguments[source.input]));
    } else {
      const int64_t size = arguments[source.input].shape()[source.axis];
      symbols.push_back(floor_div(size - Size(source.offset), source.factor).evaluate({}));
    }
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Type& type = input_of(graph, i).type;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (arguments[i].shape()[axis] != type.shape[axis].evaluate(symbols)) {
        return {{Stage::shape, i, axis}};
      }
    }
  }
  for (size_t i = 0; i < symbols.size(); ++i) {
    const Range& range = graph.symbols()[i].range;
    if (symbols[i] < range.min || symbols[i] > range.max) return {{Stage::range, i}};
  }
  for (size_t i = 0; i < graph.checks().size(); ++i) {
    if (graph.checks()[i].condition.evaluate(symbols) == 0) return {{Stage::check, i}};
  }
  return std::nullopt;
}

std::string Admission::explain(size_t variant, const Misfit& misfit,
                               std::span<const Tensor> arguments, Bindings symbols) const {
  const Graph& graph = method_.variants[variant].graph;
  const size_t index = misfit.index;
  switch (misfit.stage) {
    case Misfit::Stage::dtype:
      return cat(label(graph, index), " has dtype ", arguments[index].dtype(),
                 ", but the model was compiled for ", input_of(graph, index).type.dtype, '.');
    case Misfit::Stage::rank:
      return cat(label(graph, index), " has ", dimensions(arguments[index].rank()), ", shape ",
                 arguments[index].shape(), ", but the model was compiled for ",
                 dimensions(input_of(graph, index).type.rank()), ", shape ",
                 expected_shape(input_of(graph, index).type.shape), '.');
    case Misfit::Stage::shape:
      return explain_shape(variant, misfit, arguments[index], symbols);
    case Misfit::Stage::range: {
      const Range& range = graph.symbols()[index].range;
      const bool low = symbols[index] < range.min;
      return cat(what_came(graph, sources_[variant][index], arguments), ", but the model needs ",
                 in_users_terms(graph, Size::symbol(static_cast<int>(index), range)),
                 low ? " >= " : " <= ", low ? range.min : range.max, '.');
    }
    default: {
      const Check& check = graph.checks()[index];
      std::vector<int> used;
      check.condition.collect_symbols(used);
      std::set<std::string> facts;
      for (int symbol : used) facts.insert(what_came(graph, sources_[variant][symbol], arguments));
      return cat(join(facts, " and "), ", but the model needs ",
                 in_users_terms(graph, check.condition), ", so that ", printable(check.reason),
                 located(check.origin), '.');
    }
  }
}

std::string Admission::explain_shape(size_t variant, const Misfit& misfit, const Tensor& argument,
                                     Bindings symbols) const {
  const Graph& graph = method_.variants[variant].graph;
  const Shape& shape = input_of(graph, misfit.index).type.shape;
  const Size& size = shape[misfit.axis];
  const std::string came = cat(label(graph, misfit.index), " has shape ", argument.shape());
  if (!size.is_constant()) {
    return cat(came, ", but its dimension ", misfit.axis, " must be ", in_users_terms(graph, size),
               ", which is ", size.evaluate(symbols), '.');
  }
  std::string text = cat(came, ", but the model was compiled for ", expected_shape(shape), '.');
  if (!method_.dynamic) return text + "\nCompile with dynamic=True to accept other sizes.";
  for (const FixedSize& fixed : method_.fixed_sizes) {
    if (std::cmp_equal(fixed.input, misfit.index) && fixed.axis == misfit.axis) {
      return cat(text, "\nDimension ", misfit.axis, " is fixed by ", printable(fixed.source), '.');
    }
  }
  return text;
}

}  // namespace fusee::detail
