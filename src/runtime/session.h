#pragma once

#include <atomic>

#include "ir/program.h"
#include "runtime/backend.h"
#include "runtime/turn.h"
#include "runtime/undo_log.h"

namespace fusee::detail {

// A program compiled for one backend, with its state. Any number of threads may call it; calls of
// a program that has state take turns.
class Session {
 public:
  // `threads` is 0 for the default.
  Session(Program program, const Backend& backend, int threads);

  // Takes what `packed` has from earlier sessions on this backend, and adds to it. `explain` shows
  // the lines of `notes` after the device.
  Session(Program program, const Backend& backend, int threads, SharedConstants& packed,
          std::string notes = {});

  const Program& program() const;
  int threads() const;
  Device device() const;

  // Runs a method on its tensor arguments, which may have any strides; int32 is taken for int64
  // unless the signature forbids it. Arguments that the model writes to are written to. The results
  // are dense and the caller's. Throws an `InputError` that names the argument if the call does not
  // fit. Random numbers follow from `seed`, or without one, from the session's next. A GPU takes
  // each argument from there or from the host. The results stay there if any argument was there or
  // `keep_on_device` is set, and otherwise come to the host.
  std::vector<Tensor> run(std::span<const Tensor> arguments, int method = 0,
                          std::optional<uint64_t> seed = std::nullopt, bool keep_on_device = false);

  // As `run`, but if `approve` throws when it is shown the results, nothing has been written.
  using Approval = std::function<void(std::span<const Tensor>)>;
  std::vector<Tensor> run_if(std::span<const Tensor> arguments, const Approval& approve);

  // As `run`, for a program without state or random numbers, whose caller owns the arguments: they
  // are dense, have the method's dtypes and share no memory. A failed call may leave one half
  // written.
  std::vector<Tensor> run_in_place(std::span<const Tensor> arguments, int method,
                                   PlanReport* profile = nullptr) const;

  bool draws_random_numbers(int method = 0) const;

  // Makes the random numbers of the calls that follow repeatable. Until then they are not.
  void seed(uint64_t seed);

  // The median time of each step over several calls, which change no argument and no state.
  PlanReport profile(std::span<const Tensor> arguments, int method = 0);

  // The signature, the conditions on sizes, the steps with their kernels, and the memory.
  std::string explain() const;

  // The same weights with the initial state.
  std::unique_ptr<Session> fork() const;
  void reset();

  // The same weights with the present state.
  std::unique_ptr<Session> copy() const;

  // All that calls change.
  struct Progress {
    std::vector<Tensor> state;
    uint64_t random_stream = 0;
  };
  Progress progress() const;

  // Takes that of a session of the same program.
  void resume(Progress progress);

 private:
  struct Compiled;
  explicit Session(std::shared_ptr<const Compiled> compiled);

  std::vector<Tensor> call(std::span<const Tensor> arguments, int method, uint64_t seed,
                           bool keep_on_device, PlanReport* profile,
                           const Approval& approve = nullptr);
  void commit(std::span<const int> writes, std::span<Tensor> values,
              std::span<const Tensor> arguments, UndoLog& undo);
  std::unique_lock<Turn> take_turn() const;
  void unshare_state();
  void replace_state(std::vector<Tensor> state);
  void bring_state_to_stream();
  uint64_t next_seed() const;

  std::shared_ptr<const Compiled> compiled_;
  mutable Turn turn_;
  // So that a forked child has the state from before a call or after it.
  mutable ForkSafeMutex replacing_;
  std::vector<Tensor> state_;
  mutable bool shares_state_ = true;   // With the program, or with a `Progress`.
  mutable UndoLog undo_{&replacing_};  // Of the call that has the turn.
  bool left_default_stream_ = false;   // If so, a call with state waits for the GPU before it ends.
  mutable std::atomic<uint64_t> stream_ = 0;  // Where the next seed comes from.
};

}  // namespace fusee::detail
