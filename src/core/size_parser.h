#pragma once

#include "core/scanner.h"
#include "core/size.h"

namespace fusee::detail {

// Gives the symbol with a name, if there is one.
using SymbolLookup = std::function<std::optional<Size>(std::string_view)>;

// Reads an integer expression or a condition in Python's syntax: integers, names, `True`, `False`,
// `+ - * // %`, `**` by a constant, comparisons, `and or not`, `a if c else b`, `min`, `max`, `abs`
// and `scale(a, 1.5)`, which is `int(a * 1.5)`. `and` and `or` give 0 or 1.
Size parse_size(Scanner& scanner, const SymbolLookup& lookup);
Size parse_size(std::string_view text, const SymbolLookup& lookup);

}  // namespace fusee::detail
