#pragma once

#include <vector>

#include "core/fork_safe.h"
#include "fusee/tensor.h"

namespace fusee::detail {

// What a call has overwritten in state and arguments, so that a failed call can put it back. It
// never holds much more than twice the tensors that it protects.
class UndoLog {
 public:
  // The log changes only under `guard`, if that is given, so a forked child can roll it back.
  explicit UndoLog(ForkSafeMutex* guard = nullptr) : guard_(guard) {}

  // Takes a dense tensor on the host. Saving a part of any other does nothing.
  void protect(const Tensor& tensor);

  void save(const Tensor& part);

  // The elements that a scatter names, but for indices that are out of range.
  void save(const Tensor& target, size_t axis, const Tensor& indices);

  void roll_back();

  // Empties the log. The caller holds the guard.
  void commit();

 private:
  struct Protected {
    Tensor tensor;
    int64_t room;  // What may yet be logged before a copy of it all is cheaper; -1 after that copy.
  };
  struct Run {
    std::byte* address;
    int64_t bytes;
  };
  struct Record {
    std::vector<Run> runs;
    std::shared_ptr<void> contents;
  };

  // Whether to log `part` in this many runs. If not, it needs no log, or all its tensor is now
  // there.
  bool charge(const Tensor& part, int64_t runs, int64_t bytes);
  void append(std::vector<Run> runs);
  std::unique_lock<std::mutex> lock() const;

  ForkSafeMutex* guard_;
  std::vector<Protected> protected_;
  std::vector<Record> records_;
};

}  // namespace fusee::detail
