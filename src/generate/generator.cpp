#include "fusee/generator.h"

#include <random>

#include "api/session.h"
#include "core/callers_tensor.h"
#include "eval/random.h"
#include "format/file.h"
#include "fusee/values.h"
#include "generate/prompts.h"
#include "generate/sampling.h"
#include "generate/speech.h"

namespace fusee::detail::generation {
namespace {

// What transformers generates when nothing says how much.
constexpr int64_t default_length = 20;

Rows rows_of(const Tensor& matrix) {
  const std::vector<int64_t> elements = to_vector<int64_t>(with_plain_bools(matrix));
  const int64_t width = matrix.shape()[1];
  Rows rows;
  for (auto row = elements.begin(); row != elements.end(); row += width) {
    rows.emplace_back(row, row + width);
  }
  return rows;
}

Tensor tensor_of(const Rows& rows, int64_t filler = 0) {
  size_t width = 0;
  for (const std::vector<int64_t>& row : rows) width = std::max(width, row.size());
  std::vector<int64_t> elements;
  for (const std::vector<int64_t>& row : rows) {
    elements.insert(elements.end(), row.begin(), row.end());
    elements.insert(elements.end(), width - row.size(), filler);
  }
  return make_tensor({std::ssize(rows), static_cast<int64_t>(width)}, elements);
}

void check_on_host(const Tensor& tensor, std::string_view name) {
  check_description(tensor, name);
  if (tensor.device().is_cpu()) return;
  throw InputError(cat(name, " is on a GPU, but a generator runs on the CPU. Move it there."));
}

void check_input(const LanguageModel& model, const Tensor& input) {
  const bool tokens = model.takes_tokens();
  const std::string_view name = tokens ? "input_ids" : "The input";
  check_on_host(input, name);
  const bool is_id = input.dtype() == i64 || input.dtype() == i32;
  if (tokens ? !is_id : !is_floating(input.dtype())) {
    throw InputError(cat(name, " has dtype ", input.dtype(), ", but the model takes ",
                         tokens ? "int64 or int32 token ids." : "floating-point features."));
  }
  if ((tokens ? input.rank() != 2 : input.rank() < 2) || input.numel() == 0) {
    throw InputError(cat(name, " has shape ", input.shape(), ", but the model takes ",
                         tokens ? "(batch, length)" : "a batch of features", ", with no size 0."));
  }
}

// Without a mask, a decoder's padding is known by its token, unless that also ends a sequence.
Rows mask_of(const LanguageModel& model, const Tensor& ids, const std::optional<Tensor>& given,
             const GenerationOptions& options) {
  if (given) {
    check_on_host(*given, "attention_mask");
    if (given->shape() != ids.shape()) {
      throw InputError(cat("attention_mask has shape ", given->shape(), ", but input_ids has ",
                           ids.shape(), '.'));
    }
    for (double element : to_vector<double>(with_plain_bools(*given))) {
      if (element == 0 || element == 1) continue;
      throw InputError(cat("attention_mask holds ", element, ", but may hold only 0 and 1."));
    }
    return rows_of(*given);
  }
  const bool infers = !model.has_encoder() && options.pad_token_id &&
                      std::ranges::count(options.eos_token_id, *options.pad_token_id) == 0;
  Rows mask = rows_of(ids);
  for (std::vector<int64_t>& row : mask) {
    for (int64_t& element : row) element = infers && element == options.pad_token_id ? 0 : 1;
  }
  return mask;
}

// The length, with the prompt, at which transformers would stop.
int64_t limit_for(const Settings& settings, const GenerationOptions& options, int64_t prompt) {
  if (options.max_new_tokens) return prompt + *options.max_new_tokens;
  const int64_t positions = settings.positions.value_or(Range::highest);
  if (settings.speech) {
    return std::min(prompt + options.max_length.value_or(default_length), positions);
  }
  return options.max_length.value_or(std::min(prompt + default_length, positions));
}

[[noreturn]] void refuse_length(const Settings& settings, std::string_view what) {
  throw InputError(cat(what, ", but the generator was compiled with max_length=",
                       settings.max_length, ". Ask for fewer tokens, or compile it for more."));
}

// One call of `generate`.
class Run {
 public:
  Run(const LanguageModel& model, const Tensor& input, const std::optional<Tensor>& mask,
      const GenerationOptions& options)
      : settings_(model.settings()), options_(options) {
    check_options(settings_, options);
    check_input(model, input);
    if (model.takes_tokens()) mask_ = mask_of(model, input, mask, options);
    if (model.has_encoder()) {
      encode(model, input);
    } else {
      sequences_ = rows_of(input);
      decoder_.emplace(model, std::vector<Tensor>(), batch());
    }
    prompt_length_ = std::ssize(sequences_.front());
    limit_ = limit_for(settings_, options, prompt_length_);
    check_length();
    finished_.resize(batch());
    std::random_device entropy;
    seed_ = options.seed ? *options.seed : uint64_t{entropy()} << 32 | entropy();
  }

  Generation generate(const Streamer& streamer) {
    const auto goes_on = [&](const Tensor& tokens) { return !streamer || streamer(tokens); };
    std::vector<int64_t> tokens;
    for (bool more = goes_on(tensor_of(sequences_)); more;) {
      if (length() == settings_.max_length) {
        refuse_length(settings_, cat("A sequence has not ended after ", length(), " tokens"));
      }
      tokens =
          choose(tokens.empty() ? decoder_->prefill(sequences_, mask_) : decoder_->advance(tokens));
      more = goes_on(make_tensor({batch()}, tokens)) && length() < limit_ &&
             std::ranges::count(finished_, false) > 0;
    }
    if (settings_.speech && !options_.return_dict_in_generate) {
      keep_transcripts(*settings_.speech, options_, prompt_length_, sequences_);
    }
    result_.sequences = tensor_of(sequences_, padding());
    return std::move(result_);
  }

  // Each step's least time over the tokens that follow the prompt.
  PlanReport profile() {
    std::vector<int64_t> tokens = choose(decoder_->prefill(sequences_, mask_));
    PlanReport best;
    while (length() < limit_) {
      PlanReport report;
      tokens = choose(decoder_->advance(tokens, &report));
      for (size_t i = 0; best.steps.size() == report.steps.size() && i < best.steps.size(); ++i) {
        report.steps[i].seconds = std::min(report.steps[i].seconds, best.steps[i].seconds);
      }
      best = std::move(report);
    }
    return best;
  }

 private:
  int64_t batch() const { return std::ssize(sequences_); }
  int64_t length() const { return std::ssize(sequences_.front()); }

  int64_t padding() const {
    return options_.pad_token_id.value_or(options_.eos_token_id.empty() ? 0
                                                                        : options_.eos_token_id[0]);
  }

  // The mask is then the encoder's, and the decoder starts from a prompt of its own.
  void encode(const LanguageModel& model, const Tensor& input) {
    const std::optional<int64_t> start =
        options_.decoder_start_token_id ? options_.decoder_start_token_id : options_.bos_token_id;
    if (!start) throw InputError("The model needs a decoder_start_token_id or a bos_token_id.");
    const int64_t rows = input.shape()[0];
    decoder_.emplace(model, model.encode(input, tensor_of(mask_)), rows);
    mask_.clear();
    sequences_ = settings_.speech
                     ? speech_prompt(*settings_.speech, options_, *start, rows, *decoder_)
                     : Rows(rows, {*start});
  }

  // A limit that the caller did not set is an error only once it is reached.
  void check_length() const {
    const std::string prompt = cat("The prompt has ", prompt_length_, " tokens");
    if (options_.max_new_tokens && limit_ > settings_.max_length) {
      refuse_length(settings_, cat(prompt, " and max_new_tokens is ", *options_.max_new_tokens));
    }
    if (prompt_length_ >= settings_.max_length) refuse_length(settings_, prompt);
    if (prompt_length_ >= limit_) {
      throw InputError(cat(prompt, ", but the model's own settings end a sequence at ", limit_,
                           ". Give max_new_tokens."));
    }
  }

  // Adds a token to each sequence.
  std::vector<int64_t> choose(const Tensor& logits) {
    if (options_.output_logits) result_.logits.push_back(logits.clone());
    if (options_.output_scores) result_.scores.push_back(logits);
    const int64_t vocabulary = logits.shape()[1];
    std::vector<int64_t> tokens;
    for (int64_t row = 0; row < batch(); ++row) {
      const std::span scores(logits.data<float>() + row * vocabulary, vocabulary);
      apply_rules(options_, {sequences_[row], leading_padding(row), prompt_length_, limit_},
                  scores);
      int64_t token =
          options_.do_sample ? sample_token(options_, scores, draw()) : best_token(scores);
      if (finished_[row]) token = padding();
      if (std::ranges::count(options_.eos_token_id, token) > 0) finished_[row] = true;
      sequences_[row].push_back(token);
      tokens.push_back(token);
    }
    return tokens;
  }

  int64_t leading_padding(int64_t row) const {
    return mask_.empty() ? 0 : std::ranges::max_element(mask_[row]) - mask_[row].begin();
  }

  double draw() { return static_cast<double>(eval::random_bits(seed_, draws_++) >> 11) * 0x1p-53; }

  const Settings& settings_;
  const GenerationOptions& options_;
  std::optional<Decoder> decoder_;
  Rows sequences_;
  Rows mask_;  // Of the prompt.
  std::vector<bool> finished_;
  int64_t prompt_length_ = 0;
  int64_t limit_ = 0;
  uint64_t seed_ = 0;
  uint64_t draws_ = 0;
  Generation result_;
};

}  // namespace
}  // namespace fusee::detail::generation

namespace fusee {

using detail::generation::LanguageModel;

Generator::Generator(std::shared_ptr<const LanguageModel> model) : model_(std::move(model)) {}

const LanguageModel& Generator::model() const {
  if (!model_) throw Error("A generator is used after it was moved from.");
  return *model_;
}

const GenerationOptions& Generator::defaults() const { return model().settings().defaults; }

int64_t Generator::max_length() const { return model().settings().max_length; }

std::string Generator::tokenizer() const { return model().tokenizer(); }

Generation Generator::generate(const Tensor& input, const GenerationOptions& options,
                               const std::optional<Tensor>& attention_mask,
                               const Streamer& streamer) const {
  return detail::generation::Run(model(), input, attention_mask, options).generate(streamer);
}

void Generator::save(const std::filesystem::path& path) const {
  detail::format::save(model().session().program(), path);
}

std::string Generator::profile(const Tensor& input) const {
  constexpr int64_t tokens = 8;
  GenerationOptions options = defaults();
  options.max_new_tokens = tokens;
  options.unimplemented.clear();
  return format_profile(detail::generation::Run(model(), input, std::nullopt, options).profile());
}

Generator load_generator(const std::filesystem::path& path, const Options& options) {
  return Generator(std::make_shared<const LanguageModel>(detail::generation::load_with_prompts(
      path, options.device, options.threads, detail::tuning_of(options))));
}

}  // namespace fusee
