#pragma once

#include "runtime/planning/arena_layout.h"
#include "runtime/planning/plan.h"

namespace fusee::detail {

// The planner that steps see. It follows views as strides, and notes when each buffer is in use.
class PlanBuilder : public Planner {
 public:
  PlanBuilder(const Schedule& schedule, Bindings symbols, int threads);

  const Schedule& schedule() const { return schedule_; }

  // Tasks from now on belong to this entry, and come after those of earlier ones.
  void advance_to(int entry) { entry_ = entry; }

  View add_buffer(const Plan::Place& place, DType dtype, const Dims& shape);
  Plan::Place::Kind kind_of(const View& view) const { return plan_.buffers[view.ref.buffer].kind; }

  // Later reads of the value find it there. Views of it that have been read stay where they are.
  void place(ValueId value, const View& view);

  // Emits the tasks that compute an entry's result in this view.
  void plan_step(int entry, const View& result);

  // Gives a value to the caller as the next output, which is `input` itself if it lies there.
  void hand_over(ValueId value, int input = -1);

  Plan finish();

  const Graph& graph() const override { return schedule_.graph; }
  Bindings symbols() const override { return symbols_; }
  int threads() const override { return threads_; }
  View read(ValueId value) override;
  View result() override { return result_; }
  Dims shape(ValueId value) const override;
  View temporary(DType dtype, const Dims& shape) override;
  void copy(const View& from, const View& to) override;
  void emit(Task task) override;

 private:
  View through(ValueId value, View operand);

  const Schedule& schedule_;
  Bindings symbols_;
  int threads_;
  Plan plan_;
  std::vector<Lifetime> lifetimes_;  // Of each buffer; one outside the arena has no bytes.
  std::vector<View> views_;
  std::vector<int> positions_;  // Each value's in `views_`.
  int entry_ = 0;
  View result_;
};

}  // namespace fusee::detail
