#pragma once

// Text generation with a model that `fusee.generation.compile` made. See docs/generation.md.

#include <functional>
#include <optional>

#include "fusee/model.h"

namespace fusee {

namespace detail::generation {
class LanguageModel;
}

/// The settings of transformers' `generate`, with its names and meanings. Start from
/// `Generator::defaults()`, which holds the model's own.
struct GenerationOptions {
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> max_length;  ///< With the prompt. `max_new_tokens` comes first.
  std::optional<int64_t> min_new_tokens;
  int64_t min_length = 0;

  bool do_sample = false;
  double temperature = 1;
  int64_t top_k = 50;  ///< 0 for every token.
  double top_p = 1;
  double min_p = 0;
  std::optional<uint64_t> seed;  ///< Without one, each call samples differently.

  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  std::vector<std::vector<int64_t>> bad_words_ids;
  std::vector<int64_t> suppress_tokens;
  std::vector<int64_t> begin_suppress_tokens;
  std::optional<int64_t> forced_bos_token_id;
  std::vector<int64_t> forced_eos_token_id;

  std::vector<int64_t> eos_token_id;  ///< Any of them ends a sequence.
  std::optional<int64_t> pad_token_id;
  std::optional<int64_t> bos_token_id;
  std::optional<int64_t> decoder_start_token_id;

  std::vector<std::string> language;  ///< Whisper's: one, one for each row, or none to detect it.
  std::string task;                   ///< Whisper's: "transcribe" or "translate".

  bool return_dict_in_generate = false;  ///< Whisper then keeps its prompt and stop token.
  bool output_logits = false;
  bool output_scores = false;

  /// The model's settings that Fusee lacks, such as "num_beams". `generate` refuses to run while
  /// there are any. Clear this to go without them.
  std::vector<std::string> unimplemented;
};

struct Generation {
  Tensor sequences;            ///< int64 [batch, length], as transformers gives them.
  std::vector<Tensor> logits;  ///< float32 [batch, vocabulary] for each new token, if asked for.
  std::vector<Tensor> scores;  ///< The same, after the penalties and filters.
};

/// Is shown the prompt, int64 [batch, length], and then each new token, int64 [batch]. Generation
/// ends early if it returns false.
using Streamer = std::function<bool(const Tensor& tokens)>;

/// Any number of threads may generate at once. Copies refer to the same weights.
class Generator {
 public:
  explicit Generator(std::shared_ptr<const detail::generation::LanguageModel> model);

  const GenerationOptions& defaults() const;

  /// The most tokens that a sequence may have, with its prompt.
  int64_t max_length() const;

  /// The text of a Hugging Face `tokenizer.json`, or nothing if the generator was given none.
  std::string tokenizer() const;

  /// `input` is token ids [batch, length], or what else the model's encoder takes.
  /// `attention_mask` is 0 at its padding. Throws `InputError` if they or the options do not fit.
  Generation generate(const Tensor& input, const GenerationOptions& options,
                      const std::optional<Tensor>& attention_mask = std::nullopt,
                      const Streamer& streamer = nullptr) const;

  /// Writes a `.fusee` file. If that fails, what was at `path` stays as it was.
  void save(const std::filesystem::path& path) const;

  /// A table of the time that each step takes for the token after this input.
  std::string profile(const Tensor& input) const;

 private:
  const detail::generation::LanguageModel& model() const;

  std::shared_ptr<const detail::generation::LanguageModel> model_;
};

/// Opens a saved generator. Throws `FormatError` for a bad file, or one that holds a plain model.
Generator load_generator(const std::filesystem::path& path, const Options& options = {});

}  // namespace fusee
