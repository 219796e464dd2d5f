#pragma once

#include "core/fork_safe.h"
#include "generate/settings.h"
#include "runtime/session.h"

namespace fusee::detail::generation {

// The keys and values of each layer, [batch, heads, capacity, depth].
struct Cache {
  int64_t batch = 0;
  int64_t capacity = 0;
  std::vector<Tensor> tensors;
};

// A compiled program with the methods that docs/generation.md describes.
class LanguageModel {
 public:
  // The arguments of `step` that come before the cache: tokens, positions, slots and mask.
  static constexpr size_t leading_arguments = 4;

  // Is shown each call of a method before it is made.
  using Observer = std::function<void(int method, std::span<const Tensor> arguments)>;

  // Throws `FormatError` if the program is not a generator's.
  explicit LanguageModel(std::unique_ptr<Session> session, Observer observer = nullptr);

  const Session& session() const { return *session_; }
  const Settings& settings() const { return settings_; }
  std::string tokenizer() const;

  bool has_encoder() const { return encode_ >= 0; }
  bool takes_tokens() const;

  // What each step is to be given after the cache. `mask` is for an encoder that takes tokens.
  std::vector<Tensor> encode(const Tensor& input, const Tensor& mask) const;

  // The logits after the last token, float32 [batch, vocabulary].
  Tensor step(std::span<const Tensor> arguments, PlanReport* profile) const;

  // Room for at least `length` positions, holding anything. The last one given back is used again.
  Cache lease_cache(int64_t batch, int64_t length) const;
  void give_back(Cache cache) const;

 private:
  std::unique_ptr<Session> session_;
  Observer observer_;
  Settings settings_;
  int step_ = -1;
  int encode_ = -1;
  std::vector<Type> cache_types_;
  mutable ForkSafeMutex mutex_;
  mutable Cache idle_;
};

// A method that gives this text as bytes, which is how a file holds settings and a tokenizer.
Method text_method(std::string name, std::string_view text);

}  // namespace fusee::detail::generation
