#include "aten/scope.h"

#include <algorithm>
#include <cctype>

#include "core/size_parser.h"
#include "fusee/error.h"

namespace fusee::detail::aten {

void Scope::declare(const TraceSymbol& symbol) {
  symbols_.emplace(symbol.name, graph_->add_symbol({symbol.range, symbol.scalar_input}));
}

void Scope::name(const std::string& text, const Size& size) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const bool is_name = !text.empty() && text[0] > '9' && std::ranges::all_of(text, in_name);
  if (is_name && symbols_.emplace(text, size).second && !blocks_.empty()) {
    blocks_.back().symbols.push_back(text);
  }
}

Size Scope::size(const std::string& expression) const {
  if (const auto found = parsed_.find(expression); found != parsed_.end()) return found->second;
  try {
    Size size = parse_size(expression, [&](std::string_view name) {
      const auto found = symbols_.find(std::string(name));
      return found == symbols_.end() ? std::nullopt : std::optional(found->second);
    });
    if (!blocks_.empty()) blocks_.back().parsed.push_back(expression);
    return parsed_.emplace(expression, std::move(size)).first->second;
  } catch (const FormatError&) {
    throw UnsupportedError(cat("the size expression ", quote(expression)));
  }
}

Type Scope::type(const TraceType& type) const {
  Type result{type.dtype, {}};
  for (const std::string& expression : type.shape) result.shape.push_back(size(expression));
  return result;
}

void Scope::define(int id, Entry entry) {
  if (!blocks_.empty()) {
    const auto found = entries_.find(id);
    blocks_.back().entries.emplace(
        id, found == entries_.end() ? std::nullopt : std::optional(found->second));
  }
  entries_.insert_or_assign(id, std::move(entry));
}

void Scope::leave() {
  Changes& changes = blocks_.back();
  for (const std::string& name : changes.symbols) symbols_.erase(name);
  for (const std::string& expression : changes.parsed) parsed_.erase(expression);
  for (auto& [id, was] : changes.entries) {
    if (was) {
      entries_.at(id) = std::move(*was);
    } else {
      entries_.erase(id);
    }
  }
  blocks_.pop_back();
}

const Scope::Entry& Scope::operator[](int id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end()) throw Error("it reads a value that nothing before it gives");
  return found->second;
}

}  // namespace fusee::detail::aten
