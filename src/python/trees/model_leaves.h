#pragma once

// How packed leaves enter and leave a compiled model without becoming torch tensors.

#include "python/trees/node.h"

namespace fusee::detail::python::trees {

// The packed leaves among a call's arguments, in order.
class PackedArguments {
 public:
  void add(const SharedPack& pack, int number);

  // The next one, valid while this object lives.
  Tensor take();

 private:
  std::vector<SharedPack> packs_;
  std::vector<Elements> leaves_;
  size_t taken_ = 0;
};

// The results of a call that stay packed, in order.
class PackedResults {
 public:
  PackedResults(bool are_numpy, size_t most) : are_numpy_(are_numpy), most_(most) {}

  // Whether the dense tensor was small enough to be taken.
  bool add(const Tensor& result);

  Slot take() { return {.packed = taken_++}; }
  SharedPack pack() const { return pack_; }
  bool are_numpy() const { return are_numpy_; }

 private:
  bool are_numpy_;
  size_t most_;
  std::shared_ptr<Pack> pack_;
  int taken_ = 0;
};

}  // namespace fusee::detail::python::trees
