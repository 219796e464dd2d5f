#pragma once

// What a generator knows beside its graphs, and transformers' settings as JSON.

#include <map>
#include <string_view>

#include "fusee/generator.h"

namespace fusee::detail::generation {

// The special tokens of a speech model's prompt.
struct Speech {
  std::map<std::string, int64_t> languages;  // By every name that each goes by.
  std::map<std::string, int64_t> tasks;
  std::optional<int64_t> no_timestamps;  // The tokens after it are timestamps.

  // What follows the start token if neither language nor task is given. A gap is the language's.
  std::vector<std::optional<int64_t>> forced;
};

struct Settings {
  int64_t max_length = 0;
  std::optional<int64_t> positions;  // How many the model says that it has.

  // Whether the model may be shown unfilled positions, masked, after the filled ones.
  bool pads_cache = false;

  std::optional<Speech> speech;
  GenerationOptions defaults;
};

// Throws `FormatError` unless the JSON is as docs/generation.md describes it.
Settings parse_settings(std::string_view text);

// Sets the options that a JSON object names, where null stands for off. One that Fusee lacks joins
// `unimplemented` unless its value is the one that does nothing. Throws `InputError` for a value of
// the wrong type.
void apply_config(std::string_view json, GenerationOptions& options);

// The same for the arguments of a call, which follow a few rules of their own.
void apply_arguments(std::string_view json, const Settings& settings, GenerationOptions& options);

// Throws `UnsupportedError` or `InputError` unless generation can follow the options.
void check_options(const Settings& settings, const GenerationOptions& options);

}  // namespace fusee::detail::generation
