#include "libraries/request.h"

#include <algorithm>
#include <numeric>

#include "core/debug.h"
#include "core/text.h"
#include "libraries/trial.h"
#include "plan/tuning.h"

namespace fusee::detail::cuda {
namespace {

using RoutinePtr = std::shared_ptr<const Routine>;

constexpr size_t most_remembered = 4096;

// Each costs a plan and a run, and those that follow are seldom different.
constexpr int most_rejections = 4;

std::string identify(const Request& request, const LibraryContext& context) {
  std::string text = cat(request.name, " on GPU ", context.gpu.device().index, ": ");
  const auto add = [&](const View& view) {
    text += cat(view.dtype, view.shape, " by ", view.strides, " at ", alignment(view), ", ");
  };
  for (const View& input : request.inputs) add(input);
  add(request.result);
  return cat(text, request.details, context.tf32 ? ", tf32" : "");
}

// Throws a `LibraryError` if the routine fails or gives a wrong result. Gives its time, or 0.
double assess(Gpu& gpu, const Request& request, const Routine& routine, bool timed) {
  if (!timed && !request.needs_trial && !request.has_relu) return 0;
  const Trial trial(gpu, request, routine);
  if (!trial.gives_zero_for_zeros()) throw LibraryError("it reads the result's old contents");
  if (request.has_relu && !trial.keeps_nan()) throw LibraryError("its ReLU turns NaN into 0");
  return timed ? trial.microseconds() : 0;
}

RoutinePtr choose(Gpu& gpu, const Request& request, const Search& search, int wanted) {
  RoutinePtr best;
  double best_time = 0;
  int accepted = 0;
  int rejected = 0;
  const Offer offer = [&](Routine routine) {
    const std::string name = cat("  ", routine.label, ", workspace ", routine.workspace_bytes);
    try {
      const double time = assess(gpu, request, routine, wanted > 1);
      trace(wanted > 1 ? cat(name, ": ", static_cast<int64_t>(time * 1000), " ns") : name);
      ++accepted;
      // Noise should not overturn the library's own order.
      if (!best || time < 0.97 * best_time) {
        best = std::make_shared<const Routine>(std::move(routine));
        best_time = time;
      }
    } catch (const LibraryError& error) {
      trace(cat(name, ": ", error.what()));
      ++rejected;
    }
    return accepted < wanted && rejected < most_rejections;
  };
  try {
    search(offer);
  } catch (const LibraryError& error) {
    trace(cat("  ", error.what()));
  }
  trace(best ? "  took " + best->label : "  declined");
  return best;
}

// One search runs at a time, so that equal requests get one routine and timings are undisturbed.
RoutinePtr find_routine(const LibraryContext& context, const Request& request,
                        const Search& search) {
  static std::mutex mutex;
  static auto& chosen = *new std::map<std::string, RoutinePtr>;
  const int wanted = candidates_to_time();
  const std::string key = cat(identify(request, context), ", best of ", wanted);
  const std::lock_guard lock(mutex);
  if (const auto found = chosen.find(key); found != chosen.end()) return found->second;
  trace(key);
  RoutinePtr routine;
  context.gpu.in_context([&] {
    if (chosen.size() == most_remembered) chosen.clear();
    routine = choose(context.gpu, request, search, wanted);
  });
  return chosen[key] = routine;
}

}  // namespace

bool plan_request(const LibraryContext& context, const Request& request, const Search& search) {
  const RoutinePtr routine = find_routine(context, request, search);
  if (!routine) return false;

  std::vector<Ref> inputs;
  for (const View& input : request.inputs) inputs.push_back(input.ref);
  std::optional<Ref> workspace;
  if (routine->workspace_bytes > 0) {
    workspace = context.planner.temporary(u8, {routine->workspace_bytes + workspace_alignment}).ref;
  }
  const Enqueue enqueue = [=, result = request.result.ref](const Frame& frame, void* stream) {
    Addresses addresses{.inputs = {}, .result = frame.at(result)};
    for (const Ref input : inputs) addresses.inputs.push_back(frame.at(input));
    if (workspace) {
      std::byte* start = frame.at(*workspace);
      addresses.workspace = start + -reinterpret_cast<uintptr_t>(start) % workspace_alignment;
    }
    routine->run(addresses, stream);
  };
  context.planner.emit(request.name, enqueue, request.flops);
  return true;
}

bool decline(const Request& request, std::string_view reason) {
  trace(cat(request.name, " into ", request.result.shape, " is declined: ", reason));
  return false;
}

std::string describe(const LibraryEpilogue& epilogue) {
  constexpr std::string_view activations[] = {"no activation", "relu", "gelu"};
  return cat(epilogue.bias ? "bias, " : "", epilogue.residual ? "residual, " : "",
             activations[static_cast<int>(epilogue.activation)]);
}

int candidates_to_time() { return static_cast<int>(std::max<int64_t>(tuned("candidates", 1), 1)); }

void trace(std::string_view line) {
  debug("libraries", [&] { return cat(line, '\n'); });
}

int64_t alignment(const View& view) { return std::gcd(view.ref.offset, buffer_alignment); }

}  // namespace fusee::detail::cuda
