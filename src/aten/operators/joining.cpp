// Concatenation, padding and repetition.
#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

std::vector<Value> promoted(std::vector<Value> parts) {
  DType dtype = parts.at(0).dtype();
  for (Value part : parts) dtype = promote_types(dtype, part.dtype());
  for (Value& part : parts) part = convert(part, dtype);
  return parts;
}

Value concatenate(const Call& call) {
  const std::vector<Value> all = promoted(call["tensors"].tensors());
  // PyTorch lets a 1-d empty tensor stand beside tensors of any rank.
  std::vector<Value> parts = all;
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  call.ignore({"dim"});
  return parts.empty() ? all[0] : concat(parts, call["dim"].axis(parts[0].rank()));
}

Value reversed(Value x, int axis) { return slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

// The `count` elements that extend an axis at its start, or else at its end.
Value border(Value x, int axis, const Size& count, bool at_start, std::string_view mode) {
  const Size size = x.size(axis);
  if (mode == "reflect") return slice(x, axis, at_start ? count : size - 2, count, -1);
  if (mode == "circular") return slice(x, axis, at_start ? size - count : 0, count);
  if (mode != "replicate") unsupported(cat("the mode ", quote(mode)));
  Shape shape = x.shape();
  shape[axis] = count;
  return broadcast(slice(x, axis, at_start ? 0 : size - 1, 1), shape);
}

// A negative amount cuts elements off.
Value cropped(Value x, int axis, const Size& before, const Size& after) {
  // Not by `min`, so that the maxima cancel in the padded size.
  const Size cut = max(before, 0) - before + max(after, 0) - after;
  return slice(x, axis, max(-before, 0), x.size(axis) - cut);
}

Value pad(const Call& call, std::string_view mode) {
  Value x = call.self();
  const Shape amounts = call.at(1).sizes();
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; 2 * i + 1 < amounts.size(); ++i) {
    const int axis = normalise_axis(-1 - static_cast<int64_t>(i), x.rank());
    before[axis] = max(amounts[2 * i], 0);
    after[axis] = max(amounts[2 * i + 1], 0);
    const Value kept = cropped(x, axis, amounts[2 * i], amounts[2 * i + 1]);
    if (mode == "constant") {
      x = kept;
      continue;
    }
    const Value source = mode == "circular" ? kept : x;
    x = concat(std::vector{border(source, axis, before[axis], true, mode), kept,
                           border(source, axis, after[axis], false, mode)},
               axis);
  }
  const Value fill = call.has("value") ? call["value"].as(x.dtype()) : scalar_like(x, 0);
  return mode == "constant" ? emit(op::Pad{before, after}, {x, fill}) : x;
}

// One axis `times` over: whole, or else element by element.
Value repeated(Value x, int axis, const Size& times, bool whole) {
  if (times == 1) return x;
  const int added = whole ? axis : axis + 1;
  const Value spread = unsqueeze(x, added);
  Shape shape = spread.shape();
  shape[added] = times;
  return flatten(broadcast(spread, shape), axis, axis + 1);
}

const Family family([](Table& table) {
  table.add("cat concat concatenate", concatenate);
  table.add("stack", [](const Call& call) {
    std::vector<Value> parts = promoted(call["tensors"].tensors());
    const int axis = call["dim"].axis(parts[0].rank() + 1);
    for (Value& part : parts) part = unsqueeze(part, axis);
    return concat(parts, axis);
  });

  table.add("pad", [](const Call& call) { return pad(call, call["mode"].text()); });
  table.add("constant_pad_nd", [](const Call& call) { return pad(call, "constant"); });
  table.add("reflection_pad1d reflection_pad2d reflection_pad3d",
            [](const Call& call) { return pad(call, "reflect"); });
  table.add("replication_pad1d replication_pad2d replication_pad3d",
            [](const Call& call) { return pad(call, "replicate"); });

  table.add("repeat tile", [](const Call& call) {
    const Shape times = call.at(1).sizes();
    Value x = with_rank(call.self(), static_cast<int>(times.size()));
    for (int back = 1; back <= std::ssize(times); ++back) {
      x = repeated(x, x.rank() - back, times[times.size() - back], true);
    }
    return x;
  });
  table.add("repeat_interleave.self_int", [](const Call& call) {
    call.ignore({"output_size"});
    Value x = with_rank(call.self(), 1);
    if (!call.has("dim")) x = reshape(x, {x.numel()});
    return repeated(x, call.has("dim") ? call["dim"].axis(x.rank()) : 0, call["repeats"].size(),
                    false);
  });
  table.add("flip", [](const Call& call) {
    Value x = call.self();
    for (int axis : call["dims"].axes(x.rank())) x = x.rank() == 0 ? x : reversed(x, axis);
    return x;
  });
  table.add("roll", [](const Call& call) {
    const Shape shifts = call["shifts"].sizes();
    Value x = call.self();
    Axes axes = call["dims"].axes(x.rank());
    if (axes.empty()) {
      x = reshape(x, {x.numel()});
      axes = {0};
    }
    for (size_t i = 0; i < axes.size() && x.rank() > 0; ++i) {
      const Size size = x.size(axes[i]);
      const Size moved = floor_mod(shifts.at(i), max(size, 1));
      x = concat(
          std::vector{slice(x, axes[i], size - moved, moved), slice(x, axes[i], 0, size - moved)},
          axes[i]);
    }
    return reshape(x, call.self().shape());
  });
});

}  // namespace
}  // namespace fusee::detail::aten
