#include "aten/table.h"

#include <utility>

#include "aten/lower_control.h"
#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

constinit const Family* families = nullptr;

// "add" for "add_", and "__and__" for "__iand__".
std::optional<std::string> functional_name(std::string_view op) {
  if (op.starts_with("__i")) return cat("__", op.substr(3));
  if (op.ends_with('_') && !op.ends_with("__")) return std::string(op.substr(0, op.size() - 1));
  return std::nullopt;
}

}  // namespace

Family::Family(void (*add_lowerings)(Table&)) noexcept
    : add_lowerings_(add_lowerings), next_(std::exchange(families, this)) {}

const Table& Table::instance() {
  static const Table table = [] {
    Table filled;
    for (const Family* family = families; family != nullptr; family = family->next_) {
      family->add_lowerings_(filled);
    }
    return filled;
  }();
  return table;
}

void Table::add(std::string_view names, Lowering lower, Returns returns) {
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    if (!entries_.emplace(name, Entry{lower, returns}).second) {
      throw Error(cat("The lowering table has ", name, " twice."));
    }
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
}

std::optional<Table::Match> Table::find(std::string_view op, std::string_view overload) const {
  const auto entry = [&](std::string_view name) -> const Entry* {
    auto found = entries_.find(cat(name, '.', overload.empty() ? "default" : overload));
    if (found == entries_.end()) found = entries_.find(name);
    return found == entries_.end() ? nullptr : &found->second;
  };
  if (const Entry* found = entry(op)) return Match{found, false};
  const std::optional<std::string> functional = functional_name(op);
  if (const Entry* found = functional ? entry(*functional) : nullptr) return Match{found, true};
  return std::nullopt;
}

bool is_supported(std::string_view op, std::string_view overload) {
  return is_control_call(op) || Table::instance().find(op, overload).has_value();
}

}  // namespace fusee::detail::aten
