#include <unordered_map>
#include <utility>

#include "core/element.h"
#include "core/out_of_memory.h"
#include "core/size_parser.h"
#include "fusee/error.h"
#include "ir/attribute_names.h"
#include "ir/text_form.h"
#include "ir/verifier.h"

namespace fusee::detail {
namespace {

template <size_t... Index>
std::optional<Op> op_named(std::string_view name, std::index_sequence<Index...>) {
  if (const std::optional<Fn> fn = function_named(name)) return op::Elementwise{*fn};
  std::optional<Op> op;
  if (name == op::Elementwise::name) return op;
  ((std::variant_alternative_t<Index, AnyOp>::name == name
        ? void(op.emplace(std::variant_alternative_t<Index, AnyOp>{}))
        : void()),
   ...);
  return op;
}

class Parser {
 public:
  Parser(std::string_view text, std::span<const Tensor> weights) : in_(text), weights_(weights) {}

  Graph parse() {
    try {
      while (in_.accept("symbol")) symbol();
      while (!in_.accept("return")) in_.accept("check") ? check() : node();
      if (!in_.at_end()) {
        do graph_.add_output(operand());
        while (in_.accept(","));
      }
      if (!in_.at_end()) in_.fail("expected the end of the graph");
      verify(graph_);
    } catch (const FormatError&) {
      throw;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      in_.fail(error.what());
    }
    return std::move(graph_);
  }

  // Reads the attribute that an operator's `fields` shows it.
  template <class T>
  void operator()(std::string_view name, T& value) {
    if constexpr (Optional<T>) {
      if (!in_.accept(name)) return;
    } else {
      in_.expect(name);
    }
    in_.expect("=");
    read(value);
  }

 private:
  void symbol() {
    const std::string_view name = in_.name();
    Symbol symbol;
    if (in_.accept("from")) read(symbol.range.min);
    if (in_.accept("to")) read(symbol.range.max);
    if (in_.accept("of")) read(symbol.scalar_input);
    symbol.from_data = in_.accept("late");
    if (symbol.range.min > symbol.range.max) in_.fail("a symbol's range is empty");
    if (!symbols_.emplace(name, graph_.add_symbol(symbol)).second) in_.fail("a name is repeated");
  }

  void check() {
    Size condition;
    read(condition);
    const std::string reason = in_.quoted();
    origin();
    graph_.require(condition, reason);
  }

  void node() {
    in_.expect("%");
    const std::string_view label = in_.name();
    in_.expect("=");
    const std::string_view name = in_.name();
    std::optional<Op> op = op_named(name, std::make_index_sequence<std::variant_size_v<AnyOp>>());
    if (!op) in_.fail(cat("no operator is named ", name));
    if (std::holds_alternative<op::Input>(*op) && !graph_.is_complete()) {
      in_.fail("an input stands inside a branch or a loop");
    }
    std::vector<ValueId> operands;
    list("(", ")", [&] { operands.push_back(operand()); });
    std::visit([&](auto& which) { which.fields(*this); }, *op);
    std::optional<Type> stated;
    if (in_.accept(":")) read(stated.emplace());
    origin();
    const ValueId value = graph_.add(std::move(*op), std::move(operands));
    if (stated && *stated != graph_[value].type) {
      in_.fail(cat('%', label, " is ", graph_[value].type, ", not ", *stated));
    }
    if (!values_.emplace(label, value).second) in_.fail(cat('%', label, " is defined twice"));
  }

  void origin() {
    if (!in_.accept("at")) return graph_.set_origin(nullptr);
    Origin origin{.source = in_.quoted()};
    in_.expect("in");
    origin.module = in_.quoted();
    graph_.set_origin(std::make_shared<const Origin>(std::move(origin)));
  }

  ValueId operand() {
    in_.expect("%");
    const std::string_view label = in_.name();
    const auto found = values_.find(label);
    if (found == values_.end()) in_.fail(cat('%', label, " is not defined yet"));
    return found->second;
  }

  void list(std::string_view open, std::string_view close, const std::function<void()>& item) {
    in_.expect(open);
    if (in_.accept(close)) return;
    do item();
    while (in_.accept(","));
    in_.expect(close);
  }

  void read(int64_t& value) { value = in_.integer(); }
  void read(double& value) { value = in_.real(); }
  void read(std::string& value) { value = in_.quoted(); }

  void read(int& value) {
    const int64_t wide = in_.integer();
    if (!std::in_range<int>(wide)) in_.fail("a number is too large");
    value = static_cast<int>(wide);
  }

  void read(bool& value) {
    value = in_.accept("true");
    if (!value) in_.expect("false");
  }

  void read(DType& value) {
    const std::optional<DType> dtype = dtype_named(in_.name());
    if (!dtype) in_.fail("expected a dtype");
    value = *dtype;
  }

  template <Spelled T>
  void read(T& value) {
    const auto names = spellings(value);
    const auto found = std::ranges::find(names, in_.name());
    if (found == names.end()) in_.fail(cat("expected one of ", join(names)));
    value = static_cast<T>(found - names.begin());
  }

  void read(Size& value) {
    value = parse_size(in_, [&](std::string_view name) {
      const auto found = symbols_.find(name);
      return found == symbols_.end() ? std::nullopt : std::optional(found->second);
    });
  }

  template <class T>
  void read(std::vector<T>& values) {
    list("[", "]", [&] { read(values.emplace_back()); });
  }

  void read(Type& value) {
    read(value.dtype);
    read(value.shape);
  }

  void read(Tensor& value) {
    Type type;
    read(type);
    if (!is_static(type.shape)) in_.fail("a constant's sizes must be numbers");
    const Dims shape = evaluate(type.shape, {});
    if (in_.accept("@")) {
      const uint64_t index = in_.natural();
      if (index >= weights_.size()) in_.fail(cat("there is no weight ", index));
      value = weights_[index];
      if (value.dtype() != type.dtype || value.shape() != shape) {
        in_.fail(cat("weight ", index, " is not ", type));
      }
      return;
    }
    if (shape.product() > largest_inline_constant) in_.fail("a constant is too large to inline");
    value = Tensor::empty(type.dtype, shape);
    in_.expect("{");
    for (int64_t i = 0; i < value.numel(); ++i) {
      if (i > 0) in_.expect(",");
      element(value, i);
    }
    in_.expect("}");
  }

  void element(const Tensor& tensor, int64_t index) {
    if (is_complex(tensor.dtype())) {
      const double real = in_.real();
      in_.expect(",");
      write_element(tensor, index, std::complex(real, in_.real()));
    } else if (is_floating(tensor.dtype())) {
      write_element(tensor, index, in_.real());
    } else if (is_unsigned(tensor.dtype())) {
      integer_element(tensor, index, in_.natural());
    } else {
      integer_element(tensor, index, in_.integer());
    }
  }

  template <class T>
  void integer_element(const Tensor& tensor, int64_t index, T value) {
    write_element(tensor, index, value);
    if (read_element<T>(tensor, index) != value) {
      in_.fail(cat(value, " does not fit in ", tensor.dtype()));
    }
  }

  Scanner in_;
  std::span<const Tensor> weights_;
  Graph graph_;
  std::unordered_map<std::string_view, Size> symbols_;
  std::unordered_map<std::string_view, ValueId> values_;
};

}  // namespace

Graph parse_graph(std::string_view text, std::span<const Tensor> weights) {
  return Parser(text, weights).parse();
}

}  // namespace fusee::detail
