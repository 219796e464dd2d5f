#pragma once

#include "ir/builder.h"

namespace fusee::detail::aten {

// A PyTorch tensor while it is lowered: some memory, and the chain of views that leads from it.
// This is what removes mutation. A write runs the chain backward to give the memory a new value,
// and a read runs it forward from the latest one.
class Alias {
 public:
  // A tensor with memory of its own.
  explicit Alias(Value value);

  // A view of this tensor. `result` has to follow from `read()` through first operands.
  Alias view(Value result) const;

  Value read() const;

  // Takes a value of the tensor's type. Throws `UnsupportedError` if a view cannot be undone.
  void write(Value value) const;

  // Whether the two are one tensor: the same view of the same memory.
  bool is(const Alias& other) const { return memory_ == other.memory_ && chain_ == other.chain_; }

  // Whether the memory is older than the branch or the loop that is being lowered.
  bool is_outer() const;

  // Notes that some calls find the two in the same memory, and others do not. After a write to
  // either, reading the other throws `UnsupportedError`.
  void may_share_with(const Alias& other) const;

  // The base of this tensor, and of each that it may share memory with.
  std::vector<Alias> sharers() const;

  // Whether such a write has happened, and a way to say that it has.
  bool is_unknown() const { return memory_->unknown; }
  void make_unknown() const;

  // Whether this tensor's memory has been written to, through any view.
  bool written() const { return memory_->writes > 0; }

 private:
  friend class Journal;

  struct Memory {
    Value value;
    int writes = 0;
    bool unknown = false;
    int64_t made_at = 0;                         // On the clock that journals advance.
    std::vector<std::weak_ptr<Memory>> sharers;  // Those that it may be.
  };

  explicit Alias(std::shared_ptr<Memory> memory) : memory_(std::move(memory)) {}

  // The memory's value, and the value after each view.
  std::vector<Value> replay() const;

  std::shared_ptr<Memory> memory_;
  std::vector<ValueId> chain_;  // The nodes that first computed each view.
  mutable Value latest_;
  mutable int latest_writes_ = 0;
  mutable int64_t latest_at_ = -1;
};

// While it lives, notes the writes to memory that is older than itself, and at its end undoes them.
// That lets a block's writes become values that the block hands on.
class Journal {
 public:
  Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // The base of each tensor that was written to.
  std::vector<Alias> written() const;

 private:
  friend class Alias;

  static void note(const std::shared_ptr<Alias::Memory>& memory);

  Journal* outer_;
  int64_t started_at_;
  std::vector<std::pair<std::shared_ptr<Alias::Memory>, Alias::Memory>> before_;
};

}  // namespace fusee::detail::aten
