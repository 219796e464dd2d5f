#include "ir/symbol_sources.h"

#include "fusee/error.h"

namespace fusee::detail {
namespace {

std::string without_outer_brackets(std::string text) {
  int depth = 0;
  for (size_t i = 0; i + 1 < text.size(); ++i) {
    depth += text[i] == '(' ? 1 : 0;
    depth -= text[i] == ')' ? 1 : 0;
    if (depth == 0) return text;
  }
  return text.size() > 2 ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

std::vector<SymbolSource> symbol_sources(const Graph& graph) {
  std::vector<SymbolSource> sources(graph.symbols().size());
  for (int input = 0; input < std::ssize(graph.inputs()); ++input) {
    const Type& type = graph[graph.inputs()[input]].type;
    for (int axis = 0; axis < type.rank(); ++axis) {
      const std::optional<Size::Linear> linear = type.shape[axis].linear();
      if (!linear || linear->factor <= 0) continue;
      SymbolSource& source = sources.at(linear->symbol);
      const bool plainer =
          linear->factor == 1 && linear->offset == 0 && (source.factor != 1 || source.offset != 0);
      if (source.input < 0 || plainer) source = {input, axis, linear->factor, linear->offset};
    }
  }
  for (size_t index = 0; index < sources.size(); ++index) {
    const Symbol& symbol = graph.symbols()[index];
    if (symbol.scalar_input >= 0) {
      const bool exists = symbol.scalar_input < std::ssize(graph.inputs());
      const Type type = exists ? graph[graph.inputs()[symbol.scalar_input]].type : Type{};
      if (type.rank() != 0 || !(is_integer(type.dtype) || type.dtype == boolean)) {
        throw Error(cat("symbol s", index, " is read from no 0-d integer input"));
      }
      sources[index] = {.input = symbol.scalar_input};
    } else if (sources[index].input < 0 && symbol.range.min != symbol.range.max) {
      throw Error(cat("symbol s", index, " is the size of no input"));
    }
  }
  return sources;
}

std::string in_users_terms(const Graph& graph, const Size& size) {
  const std::vector<SymbolSource> sources = symbol_sources(graph);
  return without_outer_brackets(size.text([&](int symbol) {
    const SymbolSource& source = sources[symbol];
    std::string text = printable(graph[graph.inputs()[source.input]].as<op::Input>()->label);
    if (source.axis >= 0) text += cat(".shape[", source.axis, ']');
    if (source.offset != 0) text = cat('(', text, " - ", source.offset, ')');
    return source.factor == 1 ? text : cat('(', text, " // ", source.factor, ')');
  }));
}

}  // namespace fusee::detail
