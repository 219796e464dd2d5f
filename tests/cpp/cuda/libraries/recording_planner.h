#pragma once

#include "fusee/error.h"
#include "plan/step.h"

namespace fusee::detail::cuda {

// Its temporaries start 16 bytes into buffer 2.
class RecordingPlanner : public Planner {
 public:
  const Graph& graph() const override { throw Error("Not for libraries."); }
  Bindings symbols() const override { throw Error("Not for libraries."); }
  const Target& target() const override { throw Error("Not for libraries."); }
  View read(ValueId) override { throw Error("Not for libraries."); }
  View result() override { throw Error("Not for libraries."); }
  FaultSlot fault(Complaint) override { throw Error("Not for libraries."); }

  View temporary(DType dtype, const Dims& shape) override { return {{2, 16}, dtype, shape, {1}}; }
  void emit(std::string, std::variant<Launch, Enqueue> work, double) override {
    emitted.push_back(std::get<Enqueue>(work));
  }

  std::vector<Enqueue> emitted;
};

}  // namespace fusee::detail::cuda
