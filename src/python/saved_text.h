#pragma once

// Constants and keys as a file holds them: as Python prints them, and never as code.

#include "python/objects.h"

namespace fusee::detail::python {

// The value's `repr`, or just its class where that would not tell it from another value.
std::string saved_text(nb::handle value);

// The value of a Python literal. Any other text is its own value, as a `str`.
nb::object saved_value(const std::string& text);

// Whether `value` is what a file could only name, by `text`.
bool is_named_by(nb::handle value, nb::handle text);

}  // namespace fusee::detail::python
