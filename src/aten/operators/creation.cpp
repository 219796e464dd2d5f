// New tensors, copies and casts.
#include <cmath>

#include "aten/fill_value.h"
#include "aten/table.h"
#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

// What a family of `zeros`, `zeros_like` and `new_zeros` fills its result with.
using Fill = Value (*)(const Call&, const Type&);

Value filled(Value element, const Type& type) { return broadcast(element, type.shape); }

Value zero(const Call& call, const Type& type) {
  return filled(scalar(call.graph(), type.dtype, 0), type);
}
Value one(const Call& call, const Type& type) {
  return filled(scalar(call.graph(), type.dtype, 1), type);
}
Value given(const Call& call, const Type& type) {
  return filled(fill_value(call["fill_value"], type), type);
}

DType dtype_of_number(const Call& call, const Arg& number) {
  const DType dtype = result_type(std::vector{number.operand()});
  return dtype == f32 ? call.default_float() : dtype;
}

void add_filled(Table& table, const std::string& name, Fill fill) {
  table.add(name, [fill](const Call& call) {
    const DType natural =
        call.has("fill_value") ? dtype_of_number(call, call["fill_value"]) : call.default_float();
    return fill(call, {call.dtype_or(natural), call["size"].sizes()});
  });
  table.add(name + "_like", [fill](const Call& call) {
    return fill(call, {call.dtype_or(call.self().dtype()), call.self().shape()});
  });
  table.add("new_" + name, [fill](const Call& call) {
    return fill(call, {call.dtype_or(call.self().dtype()), call["size"].sizes()});
  });
}

Size range_length(const Call& call, bool integral) {
  if (integral) {
    const Size start = call.has("start") ? call["start"].size() : 0;
    const Size step = call.has("step") ? call["step"].size() : 1;
    return -floor_div(start - call["end"].size(), step);
  }
  const double start = call.has("start") ? call["start"].real() : 0;
  const double step = call.has("step") ? call["step"].real() : 1;
  const double length = std::ceil((call["end"].real() - start) / step);
  if (!(std::abs(length) < 0x1p62)) unsupported("a range without a finite length");
  return static_cast<int64_t>(length);
}

Value arange(const Call& call) {
  bool integral = true;
  for (const char* name : {"start", "end", "step"}) {
    if (call.has(name) && is_floating(call[name].tensor().dtype())) integral = false;
  }
  const DType dtype = call.dtype_or(integral ? i64 : call.default_float());
  const std::optional<Type> expected = call.expected();
  // With fractional bounds and an integer dtype, PyTorch truncates the bounds first.
  const bool truncated = !integral && !is_floating(dtype);
  if (truncated && !expected) unsupported("fractional bounds for an integer dtype");
  const DType exact = integral || truncated ? i64 : f64;
  Value values = convert(
      iota(call.graph(), truncated ? expected->shape.at(0) : range_length(call, integral)), exact);
  if (call.has("step")) values = values * call["step"].as(exact);
  if (call.has("start")) values = values + call["start"].as(exact);
  return convert(values, dtype);
}

Value cast(const Call& call) {
  call.ignore({"copy"});
  const Value x = call.self();
  return convert(x, call.has("other") ? call["other"].tensor().dtype() : call.dtype_or(x.dtype()));
}

// `source` with the type of `target`. Leading axes of size 1 may be dropped, as in an assignment.
Value fitted(Value source, Value target) {
  source = squeeze(source, axis_range(0, source.rank() - target.rank()));
  return broadcast(convert(source, target.dtype()), target.shape());
}

Value fill_diagonal(const Call& call) {
  const Value x = call.self();
  if (x.rank() < 2) throw Error("a diagonal needs at least 2 dimensions");
  Value row = positions(x, 0);
  // In a tall matrix the diagonal starts again after skipping a row.
  if (call["wrap"].flag() && x.rank() == 2) {
    row = apply(Fn::floor_mod, row, size_value(call.graph(), x.size(1) + 1));
  }
  Value on_diagonal = apply(Fn::equal, row, positions(x, 1));
  for (int axis = 1; x.rank() > 2 && axis < x.rank(); ++axis) {
    call.graph().require(equal(x.size(axis), x.size(0)), "a diagonal's dimensions are equal");
    if (axis > 1) on_diagonal = on_diagonal & apply(Fn::equal, row, positions(x, axis));
  }
  return select(on_diagonal, fill_value(call["fill_value"], {x.dtype(), {x.size(1)}}), x);
}

const Family family([](Table& table) {
  add_filled(table, "zeros", zero);
  add_filled(table, "empty", zero);
  add_filled(table, "ones", one);
  add_filled(table, "full", given);
  table.add("scalar_tensor", [](const Call& call) {
    return fill_value(call.at(0), {call.dtype_or(call.default_float()), {}});
  });
  table.add("arange", arange);
  table.add("eye", [](const Call& call) {
    const Value rows = iota(call.graph(), call["n"].size());
    const Value columns = iota(call.graph(), call[call.has("m") ? "m" : "n"].size());
    return convert(apply(Fn::equal, unsqueeze(rows, 1), columns),
                   call.dtype_or(call.default_float()));
  });

  table.add("copy", [](const Call& call) { return fitted(call.at(1).tensor(), call.self()); });
  table.add("fill", [](const Call& call) {
    const Value x = call.self();
    return fitted(fill_value(call.at(1), {x.dtype(), x.shape()}), x);
  });
  table.add("fill_diagonal", fill_diagonal);
  table.add("zero",
            [](const Call& call) { return fitted(scalar_like(call.self(), 0), call.self()); });
  table.add("clone lift_fresh_copy _to_copy", cast);
  table.add("to type_as contiguous", cast, Returns::maybe_view);
});

}  // namespace
}  // namespace fusee::detail::aten
