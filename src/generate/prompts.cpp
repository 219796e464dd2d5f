#include "generate/prompts.h"

#include <deque>

#include "api/session.h"
#include "fusee/error.h"
#include "generate/language_model.h"

namespace fusee::detail::generation {

std::unique_ptr<Session> open_with_prompts(Program program, std::string_view device, int threads,
                                           Tuning tuning) {
  if (!tuning.next_batch) return open_session(std::move(program), device, threads, tuning);
  check_options(tuning.precision, tuning.tolerance, true);
  std::deque<Batch> calls;
  const auto record = [&](int method, std::span<const Tensor> arguments) {
    Batch& call = calls.emplace_back(Batch{.method = method});
    for (const Tensor& argument : arguments) call.arguments.push_back(argument.clone());
  };
  {
    const Generator exact(
        std::make_shared<const LanguageModel>(open_session(program, device, threads), record));
    GenerationOptions options = exact.defaults();
    options.max_new_tokens = 2;
    options.do_sample = false;
    options.unimplemented.clear();
    bool more = true;
    for (size_t index = 0; more; ++index) {
      in_batch(index, [&] {
        const std::optional<Batch> prompt = tuning.next_batch();
        more = prompt.has_value();
        if (!prompt) return;
        if (prompt->arguments.size() != 1) throw InputError("A prompt must be one tensor.");
        exact.generate(prompt->arguments[0], options);
      });
    }
  }
  tuning.next_batch = [&]() -> std::optional<Batch> {
    if (calls.empty()) return std::nullopt;
    Batch call = std::move(calls.front());
    calls.pop_front();
    return call;
  };
  return open_session(std::move(program), device, threads, tuning);
}

std::unique_ptr<Session> load_with_prompts(const std::string& path, std::string_view device,
                                           int threads, const Tuning& tuning) {
  if (!tuning.next_batch) return load_session(path, device, threads, tuning);
  // The reference backend packs no weights.
  Program program = load_session(path, "reference", threads)->program();
  return open_with_prompts(std::move(program), device, threads, tuning);
}

}  // namespace fusee::detail::generation
