// Steps for masks and random numbers. Their loops are the reference's, on the plan's own memory.

#include "eval/selection.h"

#include "backends/cpu/steps/families.h"
#include "eval/random.h"

namespace fusee::detail::cpu {
namespace {

template <class T>
std::span<T> elements(const Frame& frame, const View& dense) {
  return {frame.at<T>(dense.ref), static_cast<size_t>(dense.numel())};
}

}  // namespace

PlanFunction plan_count(const Node& node) {
  return [&node](Planner& planner) {
    const View mask = planner.dense(planner.read(node.inputs[0]));
    planner.emit(
        {.kernel = "count",
         .bytes = static_cast<double>(mask.bytes()),
         .run = [mask, out = planner.result().ref](const Frame& frame, int64_t, std::byte*) {
           *frame.at<int64_t>(out) = eval::count_true(elements<const uint8_t>(frame, mask));
         }});
  };
}

PlanFunction plan_repeat(const Node& node) {
  return [&node](Planner& planner) {
    const View counts = planner.dense(planner.read(node.inputs[0]));
    const View result = planner.result();
    planner.emit(
        {.kernel = "repeat",
         .bytes = static_cast<double>(counts.bytes() + result.bytes()),
         .run = [&node, counts, result](const Frame& frame, int64_t, std::byte*) {
           const std::span<int64_t> out = elements<int64_t>(frame, result);
           if (counts.dtype == boolean) {
             eval::repeat_positions(elements<const uint8_t>(frame, counts), out, node.origin);
           } else {
             eval::repeat_positions(elements<const int64_t>(frame, counts), out, node.origin);
           }
         }});
  };
}

PlanFunction plan_random(const Node& node) {
  return [&node](Planner& planner) {
    constexpr double kCyclesEach = 4;
    const View result = planner.result();
    emit_ranges(planner, {.kernel = "random", .bytes = static_cast<double>(result.bytes())},
                result.numel(), kCyclesEach * static_cast<double>(result.numel()),
                [seed = planner.read(node.inputs[0]).ref, dtype = result.dtype, out = result.ref](
                    const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  eval::fill_random(dtype, *frame.at<uint64_t>(seed), frame.at(out), begin, end);
                });
  };
}

}  // namespace fusee::detail::cpu
