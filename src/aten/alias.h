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

  // A write through a long chain goes back along it only as far as later reads need. This takes
  // all such writes to their memory, as is needed before a branch or a loop.
  static void finish_writes();

  // Whether the two are one tensor: the same view of the same memory.
  bool is(const Alias& other) const;

  // Whether the memory is older than the branch or the loop that is being lowered.
  bool is_outer() const;

  // Whether the memory was there when `Journal::clock` gave this time.
  bool existed_at(int64_t time) const;

  // Notes that some calls find this tensor, which is new, in the other's memory. After a write to
  // either, reading the other throws `UnsupportedError`.
  void may_share_with(const Alias& other) const;

  // The base of this tensor, and of each that it may share memory with.
  std::vector<Alias> sharers() const;

  // Whether such a write has happened, and a way to say that it has.
  bool is_unknown() const;
  void make_unknown() const;

  // Whether this tensor's memory has been written to, through any view.
  bool written() const;

 private:
  friend class Journal;

  struct Memory;

  explicit Alias(std::shared_ptr<Memory> memory) : memory_(std::move(memory)) {}

  std::shared_ptr<Memory> memory_;
  int view_ = 0;  // Among the memory's views, of which the first is all of it.
};

// While it lives, notes the writes to memory that is older than itself, and at its end undoes them.
// That lets a block's writes become values that the block hands on.
class Journal {
 public:
  Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // Advances when a journal starts or ends, which is when values may go out of scope.
  static int64_t clock();

  // The base of each tensor that was written to.
  std::vector<Alias> written() const;

 private:
  friend class Alias;

  struct Entry;

  static void note(const std::shared_ptr<Alias::Memory>& memory);

  Journal* outer_;
  int64_t started_at_;
  std::vector<Entry> before_;
};

}  // namespace fusee::detail::aten
