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

  // Whether this tensor's memory has been written to, through any view.
  bool written() const { return memory_->writes > 0; }

 private:
  struct Memory {
    Value value;
    int writes = 0;
  };

  // The memory's value, and the value after each view.
  std::vector<Value> replay() const;

  std::shared_ptr<Memory> memory_;
  std::vector<ValueId> chain_;  // The nodes that first computed each view.
  mutable Value latest_;
  mutable int latest_writes_ = 0;
};

}  // namespace fusee::detail::aten
