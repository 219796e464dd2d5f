#include <cmath>
#include <unordered_map>

#include "core/callers_tensor.h"
#include "core/element.h"
#include "ir/attribute_names.h"
#include "ir/text_form.h"

namespace fusee::detail {
namespace {

using WeightNamer = std::function<std::string(const Tensor&)>;

std::string identity(const Tensor& tensor) {
  return cat(reinterpret_cast<uintptr_t>(tensor.data()), tensor.dtype(), tensor.shape(),
             tensor.strides());
}

std::string element_text(const Tensor& dense, int64_t index) {
  if (is_complex(dense.dtype())) {
    const auto value = read_element<std::complex<double>>(dense, index);
    return cat(value.real(), ", ", value.imag());
  }
  if (is_floating(dense.dtype())) return cat(read_element<double>(dense, index));
  if (is_unsigned(dense.dtype())) return cat(read_element<uint64_t>(dense, index));
  return cat(read_element<int64_t>(dense, index));
}

// Writes each attribute that an operator's `fields` shows it.
class AttributeWriter {
 public:
  AttributeWriter(std::string& out, const WeightNamer& name_weight, bool name_nans)
      : out_(out), name_weight_(name_weight), name_nans_(name_nans) {}

  template <class T>
  void operator()(std::string_view name, const T& value) {
    if constexpr (Optional<T>) {
      if (value == T{}) return;
    }
    out_ += cat(' ', name, '=', text(value));
  }

 private:
  template <class T>
  static std::string text(const T& value) {
    if constexpr (Spelled<T>) {
      return std::string(spellings(value)[static_cast<size_t>(value)]);
    } else {
      return cat(value);
    }
  }
  template <class T>
  static std::string text(const std::vector<T>& values) {
    return cat('[', join(values), ']');
  }
  static std::string text(bool value) { return value ? "true" : "false"; }
  static std::string text(const std::string& value) { return quote(value); }

  std::string text(const Tensor& value) const {
    const Type type{value.dtype(), to_shape(value.shape())};
    if (value.numel() > largest_inline_constant) return cat(type, '@', name_weight_(value));
    const Tensor dense = with_plain_bools(value.dense());
    std::vector<std::string> elements;
    for (int64_t i = 0; i < dense.numel(); ++i) elements.push_back(element_text(dense, i));
    const std::string listed = join(elements);
    // Text does not tell one NaN from another.
    if (name_nans_ && listed.find("nan") != std::string::npos) {
      return cat(type, '@', name_weight_(value));
    }
    return cat(type, '{', listed, '}');
  }

  std::string& out_;
  const WeightNamer& name_weight_;
  bool name_nans_;
};

std::string attributes(Op op, const WeightNamer& name_weight, bool name_nans = false) {
  std::string out;
  std::visit([&](auto& which) { which.fields(AttributeWriter(out, name_weight, name_nans)); }, op);
  return out;
}

std::string value_list(std::span<const ValueId> values) {
  return values.empty() ? "" : "%" + join(values, ", %");
}

std::string symbol_line(size_t index, const Symbol& symbol) {
  std::string out = cat("symbol s", index);
  if (symbol.range.min != 0) out += cat(" from ", symbol.range.min);
  if (symbol.range.max != Range::highest) out += cat(" to ", symbol.range.max);
  if (symbol.scalar_input >= 0) out += cat(" of ", symbol.scalar_input);
  if (symbol.from_data) out += " late";
  return out + '\n';
}

}  // namespace

std::string print_graph(const Graph& graph, const PrintOptions& options) {
  std::vector<Tensor> own_weights;
  std::vector<Tensor>& weights = options.weights != nullptr ? *options.weights : own_weights;
  std::unordered_map<std::string, size_t> positions;
  for (size_t i = 0; i < weights.size(); ++i) positions.emplace(identity(weights[i]), i);
  const WeightNamer name_weight = [&](const Tensor& weight) {
    const auto [at, added] = positions.emplace(identity(weight), weights.size());
    if (added) weights.push_back(weight);
    return cat(at->second);
  };
  // Text with a list of weights is for another machine, where this one's folders mean nothing.
  const auto source_of = [&](const Origin& origin) {
    return options.weights != nullptr ? without_folders(origin.source) : origin.source;
  };
  const auto line_end = [&](const OriginPtr& origin) {
    return options.origins && origin
               ? cat(" at ", quote(source_of(*origin)), " in ", quote(origin->module), '\n')
               : "\n";
  };

  std::string out;
  for (size_t i = 0; i < graph.symbols().size(); ++i) out += symbol_line(i, graph.symbols()[i]);
  std::string indent;
  const auto print_check = [&](const Check& check) {
    out += cat(indent, "check ", check.condition, ' ', quote(check.reason), line_end(check.origin));
  };
  std::ranges::for_each(graph.checks(), print_check);
  auto late = graph.late_checks().begin();
  const auto print_checks_before = [&](ValueId value) {
    for (; late != graph.late_checks().end() && late->before == value; ++late) print_check(*late);
  };
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    print_checks_before(value);
    const bool divides = node.is<op::Else>() || node.is<op::While>();
    if (divides || node.is<op::End>()) indent.resize(indent.size() - 2);
    out += cat(indent, '%', value, " = ", op_name(node.op), '(', value_list(node.inputs), ')',
               attributes(node.op, name_weight, options.weights != nullptr));
    if (!node.is<op::Input>() && !node.is<op::Constant>() && !is_control(node.op)) {
      out += cat(" : ", node.type);
    }
    out += line_end(node.origin);
    if (divides || node.is<op::If>() || node.is<op::Loop>()) indent += "  ";
  }
  print_checks_before(graph.size());
  return cat(out, "return ", value_list(graph.outputs()), '\n');
}

std::string without_folders(const std::string& source) {
  return source.starts_with('/') ? source.substr(source.rfind('/') + 1) : source;
}

std::string op_key(const Op& op) {
  std::string key = cat(op_name(op), attributes(op, identity));
  // Text does not tell one NaN from another, and a bit cast would.
  const auto* held = std::get_if<op::Constant>(&op);
  if (held != nullptr && key.find("nan") != std::string::npos) {
    const Tensor dense = held->value.dense();
    key.append(dense.data<char>(), dense.bytes());
  }
  return key;
}

}  // namespace fusee::detail
