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

// Which symbols have a value at some point of a graph.
class BoundSymbols {
 public:
  explicit BoundSymbols(const Graph& graph) {
    for (const Symbol& symbol : graph.symbols()) {
      states_.push_back(symbol.from_data ? State::waiting : State::bound);
    }
  }

  // Whether the size is a symbol that had no value, and now has.
  bool bind(const Size& size) {
    const std::optional<Size::Linear> linear = size.linear();
    if (!linear || linear->factor != 1 || linear->offset != 0) return false;
    if (state(linear->symbol) != State::waiting) return false;
    states_[linear->symbol] = State::bound;
    order_.push_back(linear->symbol);
    return true;
  }

  void use(const std::vector<int>& symbols) const {
    for (int symbol : symbols) {
      if (state(symbol) != State::bound) {
        throw Error(cat("symbol s", symbol, " is used where it has no value: a size from data ",
                        "serves neither for an input nor outside its branch or loop"));
      }
    }
  }

  void use(const Size& size) const {
    std::vector<int> symbols;
    size.collect_symbols(symbols);
    use(symbols);
  }

  void enter() { starts_.push_back(order_.size()); }

  void leave() {
    for (; order_.size() > starts_.back(); order_.pop_back()) states_[order_.back()] = State::gone;
    starts_.pop_back();
  }

 private:
  enum class State : uint8_t { waiting, bound, gone };

  State state(int symbol) const {
    if (symbol < 0 || symbol >= std::ssize(states_)) {
      throw Error(cat("symbol s", symbol, " is not declared"));
    }
    return states_[symbol];
  }

  std::vector<State> states_;
  std::vector<int> order_;
  std::vector<size_t> starts_;
};

}  // namespace

std::vector<Axes> binding_axes(const Graph& graph) {
  BoundSymbols symbols(graph);
  for (const Check& check : graph.checks()) symbols.use(check.condition);
  for (ValueId input : graph.inputs()) symbols.use(symbols_of(graph[input].op));
  std::vector<Axes> axes(graph.size());
  auto late = graph.late_checks().begin();
  for (ValueId value = 0;; ++value) {
    for (; late != graph.late_checks().end() && late->before == value; ++late) {
      symbols.use(late->condition);
    }
    if (value == graph.size()) return axes;
    const Node& node = graph[value];
    if (node.is<op::Else>() || node.is<op::End>()) symbols.leave();
    if (node.is<op::If>() || node.is<op::Else>() || node.is<op::While>()) symbols.enter();
    if (node.is<op::Bind>() && !symbols.bind(node.as<op::Bind>()->symbol)) {
      throw Error("a bind needs a symbol from data that has no value yet");
    }
    for (int axis = 0; node.is<op::Receive>() && axis < node.type.rank(); ++axis) {
      if (symbols.bind(node.type.shape[axis])) axes[value].push_back(axis);
    }
    symbols.use(symbols_of(node.op));
  }
}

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
    if (symbol.from_data) {
      sources[index] = {};
    } else if (symbol.scalar_input >= 0) {
      const bool exists = symbol.scalar_input < std::ssize(graph.inputs());
      const Type type = exists ? graph[graph.inputs()[symbol.scalar_input]].type : Type{};
      if (type.rank() != 0 || !(is_integer(type.dtype) || type.dtype == boolean)) {
        throw Error(cat("symbol s", index, " is read from no 0-d integer input"));
      }
      sources[index] = {.input = symbol.scalar_input};
    } else if (sources[index].input < 0 && !Size::symbol(0, symbol.range).is_constant()) {
      throw Error(cat("symbol s", index, " is the size of no input"));
    }
  }
  return sources;
}

std::string in_users_terms(const Graph& graph, const Size& size) {
  const std::vector<SymbolSource> sources = symbol_sources(graph);
  return without_outer_brackets(size.text([&](int symbol) {
    const SymbolSource& source = sources[symbol];
    if (source.input < 0) return cat('s', symbol);
    std::string text = printable(graph[graph.inputs()[source.input]].as<op::Input>()->label);
    if (source.axis >= 0) text += cat(".shape[", source.axis, ']');
    if (source.offset != 0) text = cat('(', text, " - ", source.offset, ')');
    return source.factor == 1 ? text : cat('(', text, " // ", source.factor, ')');
  }));
}

}  // namespace fusee::detail
