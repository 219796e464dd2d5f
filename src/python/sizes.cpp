#include "python/sizes.h"

#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "aten/infer.h"
#include "core/out_of_memory.h"
#include "core/size_assumptions.h"
#include "core/size_parser.h"
#include "core/size_renaming.h"
#include "fusee/error.h"
#include "python/trace.h"

namespace fusee::detail::python {
namespace {

using Bounds = std::pair<int64_t, int64_t>;

Bounds bounds(Range range) { return {range.min, range.max}; }

std::vector<int> symbols_in(const Size& size) {
  std::vector<int> symbols;
  size.collect_symbols(symbols);
  std::ranges::sort(symbols);
  symbols.erase(std::ranges::unique(symbols).begin(), symbols.end());
  return symbols;
}

// Symbols are written s0, s1 and so on, and may have any value.
Size parsed(std::string_view text) {
  return parse_size(text, [](std::string_view name) -> std::optional<Size> {
    return Size::symbol(std::stoi(std::string(name.substr(1))), {Range::lowest, Range::highest});
  });
}

void bind_size(nb::module_& module) {
  using Binary = Size (*)(const Size&, const Size&);
  nb::class_<Size> size(module, "Size");
  size.def(nb::init_implicit<int64_t>())
      .def_static("parse", parsed)
      .def_prop_ro("constant", &Size::constant)
      .def_prop_ro("symbols", symbols_in)
      .def("evaluate",
           [](const Size& self, const std::vector<int64_t>& symbols) {
             const std::vector<int> used = symbols_in(self);
             if (!used.empty() && used.back() >= std::ssize(symbols)) {
               throw Error("A symbol has no value.");
             }
             return self.evaluate(symbols);
           })
      .def("scale", scale)
      .def("negate", negate)
      .def("alternatives", alternatives)
      .def("equated", equated)
      .def("__str__", [](const Size& self) { return self.text(); })
      .def("__hash__", [](const Size& self) { return std::hash<std::string>()(self.text()) / 2; })
      .def(nb::self == nb::self);  // NOLINT(misc-redundant-expression)
  const std::pair<const char*, Binary> operations[] = {
      {"__add__", operator+}, {"__sub__", operator-},
      {"__mul__", operator*}, {"__floordiv__", floor_div},
      {"__mod__", floor_mod}, {"min", min},
      {"max", max},           {"equal", equal},
      {"less", less},         {"less_equal", less_equal}};
  for (const auto& [name, operation] : operations) size.def(name, operation);
}

void bind_assumptions(nb::module_& module) {
  nb::class_<Assumptions>(module, "Assumptions")
      .def(nb::init<>())
      .def(
          "add_symbol",
          [](Assumptions& self, int64_t least, int64_t most, std::optional<int64_t> example) {
            return self.add_symbol({least, most}, example);
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("__copy__", [](const Assumptions& self) { return self; })
      .def("assume", &Assumptions::assume)
      .def("forget_data_since", &Assumptions::forget_data_since)
      .def("simplified", &Assumptions::simplified)
      .def("substituted", &Assumptions::substituted)
      .def("range_of",
           [](const Assumptions& self, const Size& size) {
             return bounds(self.range_of(self.simplified(size)));
           })
      .def("is_eliminated", &Assumptions::is_eliminated)
      .def("in_example", &Assumptions::in_example)
      .def("sample",
           [](const Assumptions& self, const Size& size) { return size.evaluate(self.samples()); })
      .def_prop_ro("count", &Assumptions::count)
      .def_prop_ro("eliminated_count", &Assumptions::eliminated_count);
}

// Turns what lowering found into Python's values, in the symbols of the whole capture.
class InferredReader {
 public:
  explicit InferredReader(const std::vector<int>& symbols) : symbols_(symbols) {}

  nb::object result(const aten::InferredResult& result) const {
    nb::object views = nb::none();
    if (result.views) {
      nb::list steps;
      for (const Node& node : *result.views) steps.append(view(node));
      views = std::move(steps);
    }
    return nb::make_tuple(cat(result.type.dtype), shape(result.type.shape), views);
  }

  // One that the call reads from data is its text, which tells it from others, and its bounds.
  nb::object size(const Size& size) const {
    const std::vector<int> used = symbols_in(size);
    if (!used.empty() && used.back() >= std::ssize(symbols_)) {
      return nb::make_tuple(size.text(), size.range().min, size.range().max);
    }
    return nb::cast(renamed(size, [&](int symbol) {
      return Size::symbol(symbols_[symbol], {Range::lowest, Range::highest});
    }));
  }

 private:
  nb::list shape(const Shape& sizes) const {
    nb::list items;
    for (const Size& each : sizes) items.append(size(each));
    return items;
  }

  nb::tuple view(const Node& node) const {
    nb::object details = nb::tuple();
    if (const auto* transpose = node.as<op::Transpose>()) details = nb::cast(transpose->order);
    if (const auto* slice = node.as<op::Slice>()) {
      details = nb::make_tuple(slice->axis, size(slice->start), slice->step);
    }
    return nb::make_tuple(op_name(node.op), shape(node.type.shape), details);
  }

  const std::vector<int>& symbols_;
};

// The fields of a `Lowering` of fusee/_capture/shapes/lowering.py. `symbols` has the number of each
// of the trace's.
nb::tuple infer(nb::handle trace, const std::vector<int>& symbols, const Assumptions& known) {
  std::vector<int64_t> samples;
  for (const int symbol : symbols) samples.push_back(known.samples()[symbol]);
  aten::Inferred inferred;
  try {
    inferred = aten::infer(trace_from(trace), samples);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    return nb::make_tuple(printable(error.what()));
  }
  const InferredReader reader(symbols);
  nb::list results;
  for (const aten::InferredResult& each : inferred.results) results.append(reader.result(each));
  nb::list conditions;
  for (const Size& condition : inferred.conditions) conditions.append(reader.size(condition));
  return nb::make_tuple(nb::none(), results, conditions,
                        inferred.in_place || inferred.returns == aten::Returns::view,
                        inferred.returns == aten::Returns::maybe_view, inferred.work);
}

}  // namespace

void bind_sizes(nb::module_& module) {
  bind_size(module);
  bind_assumptions(module);
  module.def("infer", infer);
}

}  // namespace fusee::detail::python
