#include "runtime/undo_log.h"

#include <cstring>
#include <ranges>

#include "core/memory.h"
#include "core/strides.h"

namespace fusee::detail {

void UndoLog::protect(const Tensor& tensor) {
  const auto held = lock();
  protected_.push_back({tensor, tensor.bytes()});
}

void UndoLog::save(const Tensor& part) {
  Dims shape = part.shape();
  std::array strides = {part.strides()};
  merge_axes(shape, strides);
  const int64_t size = element_size(part.dtype());
  const int64_t run = strides[0].back() == 1 ? shape.back() : 1;
  if (part.numel() == 0 || !charge(part, part.numel() / run, part.bytes())) return;
  std::vector<Run> runs;
  for_each_row<1>(shape, strides, [&](auto offsets, int64_t length, auto steps) {
    for (int64_t i = 0; i < length; i += run) {
      runs.push_back({part.data<std::byte>() + (offsets[0] + i * steps[0]) * size, run * size});
    }
  });
  append(std::move(runs));
}

void UndoLog::save(const Tensor& target, size_t axis, const Tensor& indices) {
  Dims shape = indices.shape();
  std::array strides = {target.strides(), indices.strides()};
  strides[0][axis] = 0;
  merge_axes(shape, strides);
  const int64_t size = element_size(target.dtype()), count = indices.numel();
  const int64_t run = strides[0].back() == 1 && strides[1].back() == 0 ? shape.back() : 1;
  if (count == 0 || !charge(target, count / run, count * size)) return;
  std::vector<Run> runs;
  for_each_row<2>(shape, strides, [&](auto offsets, int64_t length, auto steps) {
    for (int64_t i = 0; i < length; i += run) {
      const int64_t index = indices.data<int64_t>()[offsets[1] + i * steps[1]];
      if (index < 0 || index >= target.shape()[axis]) continue;
      const int64_t offset = offsets[0] + i * steps[0] + index * target.strides()[axis];
      runs.push_back({target.data<std::byte>() + offset * size, run * size});
    }
  });
  append(std::move(runs));
}

void UndoLog::roll_back() {
  // Newest first. Doing it again after a fork in the middle gives the same.
  for (const Record& record : std::views::reverse(records_)) {
    const auto* from = static_cast<const std::byte*>(record.contents.get());
    for (const Run& run : record.runs) {
      std::memcpy(run.address, from, run.bytes);
      from += run.bytes;
    }
  }
  const auto held = lock();
  commit();
}

void UndoLog::commit() {
  records_.clear();
  protected_.clear();
}

bool UndoLog::charge(const Tensor& part, int64_t runs, int64_t bytes) {
  const auto found = std::ranges::find_if(protected_, [&](const Protected& each) {
    const auto* start = each.tensor.data<std::byte>();
    return std::less_equal()(start, part.data<std::byte>()) &&
           std::less()(part.data<std::byte>(), start + each.tensor.bytes());
  });
  if (found == protected_.end() || found->room < 0) return false;
  const double cost =
      static_cast<double>(runs) * sizeof(Run) + static_cast<double>(bytes) + sizeof(Record);
  if (cost <= static_cast<double>(found->room)) {
    found->room -= static_cast<int64_t>(cost);
    return true;
  }
  append({{found->tensor.data<std::byte>(), found->tensor.bytes()}});
  found->room = -1;
  return false;
}

void UndoLog::append(std::vector<Run> runs) {
  int64_t bytes = 0;
  for (const Run& run : runs) bytes += run.bytes;
  std::shared_ptr<void> contents = allocate(bytes);
  auto* to = static_cast<std::byte*>(contents.get());
  for (const Run& run : runs) {
    std::memcpy(to, run.address, run.bytes);
    to += run.bytes;
  }
  const auto held = lock();
  records_.push_back({std::move(runs), std::move(contents)});
}

std::unique_lock<std::mutex> UndoLog::lock() const {
  return guard_ != nullptr ? std::unique_lock<std::mutex>(*guard_) : std::unique_lock<std::mutex>();
}

}  // namespace fusee::detail
