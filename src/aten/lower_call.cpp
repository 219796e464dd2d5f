#include "aten/lower_call.h"

#include "aten/lower_control.h"
#include "aten/table.h"
#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

Scope::Entry write_in_place(const Alias& target, Value value) {
  const Type type = target.read().node().type;
  target.write(as_expected(convert(value, type.dtype), type));
  return {target};
}

// PyTorch gives an `out` tensor of another shape new memory.
Scope::Entry write_out(Scope& scope, const TraceCall& traced, const Alias& out, Value value) {
  if (out.read().numel() != 0 || out.read().shape() == value.shape()) {
    return write_in_place(out, value);
  }
  if (out.is_outer()) unsupported("resizing, in a branch or a loop, a tensor from outside it");
  Scope::Entry entry{Alias(convert(value, out.read().dtype()))};
  for (const auto& [name, argument] : traced.arguments) {
    if (name == "out") scope.define(std::get<TraceId>(argument.value).id, entry);
  }
  return entry;
}

}  // namespace

Value as_expected(Value value, const std::optional<Type>& expected) {
  if (!expected) return value;
  const Type type = value.node().type;
  bool agrees = type.dtype == expected->dtype && type.rank() == expected->rank();
  for (int axis = 0; agrees && axis < type.rank(); ++axis) {
    const Size same = equal(type.shape[axis], expected->shape[axis]);
    agrees = same != 0;
    if (agrees) value.graph->require(same, "a size is what capture found");
  }
  if (!agrees) unsupported(cat("arguments for which PyTorch gives ", *expected, ", not ", type));
  return reshape(value, expected->shape);
}

void name_sizes(Scope& scope, const TraceResult& result, Value value) {
  if (!result.type || std::ssize(result.type->shape) != value.rank()) return;
  for (int axis = 0; axis < value.rank(); ++axis) {
    scope.name(result.type->shape[axis], value.size(axis));
  }
}

void lower_call(Scope& scope, const TraceCall& traced) {
  if (is_control_call(traced.op)) return lower_control(scope, traced);
  const std::optional<Table::Match> match = Table::instance().find(traced.op, traced.overload);
  if (!match) unsupported("");
  const Returns returns = match->entry->returns;
  const Call call(scope, traced);
  const std::vector<Value> values = match->entry->lower(call).values;
  const bool has_out = call["out"].is_tensor();
  call.refuse_unread_arguments();
  for (size_t i = 0; i < std::min(values.size(), traced.results.size()); ++i) {
    name_sizes(scope, traced.results[i], values[i]);
  }

  const auto entry_for = [&](size_t i) -> Scope::Entry {
    const bool aliases = i < traced.results.size() && traced.results[i].aliases;
    if (has_out) return write_out(scope, traced, call["out"].alias(), values[i]);
    if (returns == Returns::view || (returns == Returns::maybe_view && aliases)) {
      return {call.at(0).alias().view(as_expected(values[i], call.expected(i)))};
    }
    if (match->in_place) return write_in_place(call.at(0).alias(), values[i]);
    if (returns == Returns::number) return {Alias(values[i]), true};
    return {Alias(as_expected(values[i], call.expected(i)))};
  };

  std::vector<std::pair<int, Scope::Entry>> defined;
  for (size_t i = 0; i < std::max(values.size(), traced.results.size()); ++i) {
    const int id = i < traced.results.size() ? traced.results[i].id : -1;
    if (i >= values.size()) {
      if (id >= 0) unsupported(cat("the use of its result ", i));
    } else if (id >= 0 || (i == 0 && (match->in_place || has_out))) {
      defined.emplace_back(id, entry_for(i));
    }
  }
  // Such as `squeeze_`, which makes the tensor itself the view.
  if (match->in_place && returns == Returns::view) {
    if (call.at(0).alias().is_outer()) {
      unsupported("reshaping, in a branch or a loop, a tensor from outside it");
    }
    scope.define(std::get<TraceId>(traced.arguments[0].second.value).id, defined.at(0).second);
  }
  for (auto& [id, entry] : defined) {
    if (id >= 0) scope.define(id, std::move(entry));
  }
}

}  // namespace fusee::detail::aten
