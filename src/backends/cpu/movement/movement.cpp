// Steps that are copies into parts of their result, and those that read nothing.

#include <numeric>

#include "backends/cpu/steps/families.h"
#include "runtime/planning/views.h"

namespace fusee::detail::cpu {
namespace {

void copy_if_any(Planner& planner, const View& from, const View& to) {
  if (to.numel() > 0) planner.copy(from, to);
}

void fill(Planner& planner, const View& scalar, const View& to) {
  copy_if_any(planner, {scalar.ref, to.dtype, to.shape, Dims::filled(to.shape.size(), 0)}, to);
}

}  // namespace

PlanFunction plan_size(const op::SizeValue& op) {
  return [&op](Planner& planner) {
    planner.emit(
        {.kernel = "size",
         .bytes = 8,
         .run = [out = planner.result().ref, value = op.value.evaluate(planner.symbols())](
                    const Frame& frame, int64_t, std::byte*) { *frame.at<int64_t>(out) = value; }});
  };
}

PlanFunction plan_iota() {
  return [](Planner& planner) {
    const View result = planner.result();
    emit_ranges(planner, {.kernel = "iota", .bytes = static_cast<double>(result.bytes())},
                result.numel(), 0,
                [out = result.ref](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  std::iota(frame.at<int64_t>(out) + begin, frame.at<int64_t>(out) + end, begin);
                });
  };
}

PlanFunction plan_bitcast(const Node& node) {
  return [&node](Planner& planner) {
    const View x = planner.read(node.inputs[0]);
    planner.copy(x, {planner.result().ref, x.dtype, x.shape, dense_strides(x.shape)});
  };
}

PlanFunction plan_concat(const Node& node, const op::Concat& op) {
  return [&node, axis = op.axis](Planner& planner) {
    const View result = planner.result();
    int64_t start = 0;
    for (ValueId input : node.inputs) {
      const View part = planner.read(input);
      copy_if_any(planner, part, sliced(result, axis, start, part.shape[axis]));
      start += part.shape[axis];
    }
  };
}

PlanFunction plan_pad(const Node& node, const op::Pad& op) {
  return [&node, &op](Planner& planner) {
    const View x = planner.read(node.inputs[0]);
    const View value = planner.read(node.inputs[1]);
    const Dims before = evaluate(op.before, planner.symbols());
    View rest = planner.result();
    for (size_t axis = 0; axis < x.shape.size(); ++axis) {
      const int64_t end = before[axis] + x.shape[axis];
      fill(planner, value, sliced(rest, axis, 0, before[axis]));
      fill(planner, value, sliced(rest, axis, end, rest.shape[axis] - end));
      rest = sliced(rest, axis, before[axis], x.shape[axis]);
    }
    copy_if_any(planner, x, rest);
  };
}

PlanFunction plan_update_slice(const Node& node, const op::UpdateSlice& op) {
  return [&node, &op](Planner& planner) {
    const View update = planner.read(node.inputs[1]);
    const View result = planner.result();
    const int64_t length = update.shape[op.axis];
    if (length < result.shape[op.axis]) planner.copy(planner.read(node.inputs[0]), result);
    if (length == 0) return;
    planner.copy(update,
                 sliced(result, op.axis, op.start.evaluate(planner.symbols()), length, op.step));
  };
}

}  // namespace fusee::detail::cpu
