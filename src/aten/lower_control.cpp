#include "aten/lower_control.h"

#include "aten/blocks.h"
#include "aten/call.h"
#include "aten/lower_call.h"
#include "core/out_of_memory.h"
#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

Scope::Entry entry_of(const Arg& argument) {
  return argument.is_tensor() ? Scope::Entry{argument.alias()}
                              : Scope::Entry{Alias(argument.tensor()), true};
}

void define_all(Scope& scope, std::span<const TraceResult> names, const Entries& entries) {
  if (names.size() != entries.size()) throw Error("a block gives another number of values");
  for (size_t i = 0; i < names.size(); ++i) {
    Scope::Entry entry = entries[i];
    if (names[i].type) {
      const Value value = entry.alias.read();
      name_sizes(scope, names[i], value);
      entry.alias = entry.alias.view(as_expected(value, scope.type(*names[i].type)));
    }
    if (names[i].id >= 0) scope.define(names[i].id, std::move(entry));
  }
}

Entries lower_block(Scope& scope, const TraceCall& owner, size_t index, const Entries& given = {}) {
  if (index >= owner.blocks.size()) throw Error("a block is missing");
  const TraceBlock& block = owner.blocks[index];
  define_all(scope, block.parameters, given);
  for (const TraceCall& call : block.calls) {
    const auto origin = std::make_shared<const Origin>(call.origin);
    scope.graph().set_origin(origin);
    try {
      lower_call(scope, call);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      const std::string_view why = error.what();
      unsupported(cat(call.op, located(origin), why.empty() ? "" : ": ", why));
    }
  }
  scope.graph().set_origin(std::make_shared<const Origin>(owner.origin));
  Entries outputs;
  for (const Argument& output : block.outputs)
    outputs.push_back(entry_of({scope, output, "result"}));
  return outputs;
}

Entries lower_while(Scope& scope, const TraceCall& traced) {
  Entries initial;
  for (const Arg& item : Call(scope, traced)["initial"].list()) initial.push_back(entry_of(item));
  return loop(
      scope, initial,
      [&](const Entries& given) { return lower_block(scope, traced, 0, given).at(0).alias.read(); },
      [&](const Entries& given) { return lower_block(scope, traced, 1, given); });
}

}  // namespace

bool is_control_call(std::string_view op) { return op.starts_with("control."); }

void lower_control(Scope& scope, const TraceCall& traced) {
  const Call call(scope, traced);
  if (traced.op == "control.name") {
    // The runtime cuts the graph here, and would copy a view whose write is still on its way.
    Alias::finish_writes();
    return scope.name(call["name"].text(), call["a"].size());
  }
  if (traced.op == "control.check") {
    return scope.graph().require(call["condition"].size(), call["message"].text());
  }
  if (traced.op == "control.while") {
    return define_all(scope, traced.results, lower_while(scope, traced));
  }
  if (traced.op != "control.if") unsupported("");
  const Entries results = conditional(
      scope, call["condition"].tensor(), [&] { return lower_block(scope, traced, 0); },
      [&] { return lower_block(scope, traced, 1); });
  define_all(scope, traced.results, results);
}

}  // namespace fusee::detail::aten
