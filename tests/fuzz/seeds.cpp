// Writes the fuzzers' first inputs: fuzz_seeds TESTS_FOLDER FILES_FOLDER TEXTS_FOLDER
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "api/handles.h"
#include "format/file.h"
#include "format/json.h"
#include "fuzz/file_parts.h"
#include "fuzz/graph_text.h"
#include "generate/language_model.h"
#include "ir/text_form.h"
#include "precision/static_scales.h"
#include "suite/case.h"

namespace fusee::detail::fuzz {
namespace {

namespace fs = std::filesystem;
using format::Json;

constexpr std::string_view settings[] = {
    R"({"max_length": 9, "positions": 20, "pads_cache": true, "config": {"eos_token_id": [12, 3],
        "pad_token_id": 0, "min_length": 2, "min_new_tokens": 1, "max_new_tokens": 4,
        "forced_bos_token_id": 2, "forced_eos_token_id": 3, "suppress_tokens": [4],
        "begin_suppress_tokens": [5], "bad_words_ids": [[6], [1, 7]], "decoder_start_token_id": 1}})",
    R"({"max_length": 300, "positions": null, "pads_cache": false, "config": {"do_sample": true,
        "temperature": 0.5, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.5,
        "no_repeat_ngram_size": 2, "max_length": 8, "bos_token_id": 1}})",
    R"({"max_length": 12, "positions": 12, "pads_cache": true, "config": {"eos_token_id": 9,
        "decoder_start_token_id": 1}, "speech": {"languages": {"en": 2, "fr": 3},
        "tasks": {"transcribe": 4, "translate": 5}, "no_timestamps": 6, "forced": [null, 4]}})"};

std::string contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

// Finite, or they would not be made smaller.
Tensor plain_weight(DType dtype, const Dims& shape) {
  suite::Numbers numbers(shape.product());
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<double>(i * 7 % 11) - 5;
  return suite::tensor(dtype, shape, numbers);
}

// In graphs.txt, each graph follows a line with `#` and its name.
std::map<std::string, Graph> named_graphs(const fs::path& path) {
  std::map<std::string, std::string> texts;
  std::istringstream lines(contents(path));
  for (std::string line, name; std::getline(lines, line);) {
    if (line.starts_with("# ")) {
      name = line.substr(2);
    } else {
      texts[name] += line + '\n';
    }
  }
  std::map<std::string, Graph> graphs;
  for (const auto& [name, written] : texts) {
    std::vector<Literal> types;
    const std::string text = refit_constants(written, 0, types);
    std::vector<Tensor> weights;
    for (const Literal& type : types) weights.push_back(plain_weight(type.dtype, type.shape));
    try {
      graphs[name] = parse_graph(text, weights);
    } catch (const Error& error) {
      throw Error(cat(name, ": ", error.what()));
    }
  }
  return graphs;
}

Graph with_static_scales() {
  constexpr int64_t channels = 32;
  Statistics seen{1000, std::vector(channels, -1.0F), std::vector(channels, 2.0F),
                  std::vector(channels * channels, 1.0F)};
  for (int64_t c = 0; c < channels; ++c) seen.products[c * channels + c] = 2;
  const StaticConv quantised =
      choose_static_scales(plain_weight(f32, {29, channels, 3, 3}), seen, 1).value();
  Graph graph;
  const Value x = input(graph, "x", {f32, {1, 5, 6, channels}});
  const op::Conv conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
  graph.add_output(convolve(conv, x, quantised).id);
  return graph;
}

Method method_of(const Graph& graph, std::string name, std::vector<int> writes = {}) {
  Method method = program_of(graph, {}).methods.front();
  method.name = std::move(name);
  method.signature.results.children.resize(graph.outputs().size() - writes.size());
  method.variants.front().writes = std::move(writes);
  return method;
}

class Seeds {
 public:
  Seeds(fs::path files, fs::path texts) : files_(std::move(files)), texts_(std::move(texts)) {
    fs::create_directories(files_);
    fs::create_directories(texts_);
  }

  void add(const std::string& name, const Program& program) {
    const std::vector<std::byte> bytes = format::to_bytes(program);
    FileParts parts({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    parts.program = plain(format::parse_json(parts.program)).written();
    std::ofstream(files_ / name, std::ios::binary) << parts.joined();
    std::vector<Tensor> weights;
    const std::string text = print_graph(program.methods[0].variants[0].graph, {true, &weights});
    std::ofstream(texts_ / name) << (name.size() % 4 == 0 ? text : without_annotations(text));
  }

  // A small input is quick to run, and more of its mutations are legal.
  void add_each_result(const std::string& name, const Graph& graph, size_t most) {
    const std::vector<ValueId>& outputs = graph.outputs();
    for (size_t i = 0; i < outputs.size(); i += (outputs.size() + most - 1) / most) {
      add(cat(name, '.', i), program_of(only(graph, outputs[i]), {}));
    }
  }

 private:
  static Json plain(const Json& json) {
    if (json.is_list()) {
      Json::List list;
      for (const Json& item : json.list()) list.push_back(plain(item));
      return list;
    }
    if (!json.is_object()) return json;
    Json::Object object;
    for (const auto& [key, value] : json.object()) {
      object[key] = key == "graph" ? without_annotations(value.text()) : plain(value);
    }
    return object;
  }

  static Graph only(const Graph& graph, ValueId output) {
    Graph copy;
    for (const Symbol& symbol : graph.symbols()) copy.add_symbol(symbol);
    for (ValueId value = 0; value < graph.size(); ++value) {
      copy.add(graph[value].op, graph[value].inputs);
    }
    copy.add_output(output);
    return copy;
  }

  fs::path files_;
  fs::path texts_;
};

void write_seeds(const fs::path& tests, Seeds seeds) {
  for (const suite::NamedCase& named : suite::all_cases()) {
    suite::Case test;
    named.build(test);
    const Graph& graph = Handles::builder(test.graph)->graph;
    seeds.add_each_result(named.name, graph, graph.outputs().size() <= 8 ? 8 : 2);
  }
  for (const fs::path& path : fs::recursive_directory_iterator(tests / "data")) {
    if (path.extension() == ".fusee") seeds.add(path.filename(), format::load(path));
  }
  const std::map<std::string, Graph> graphs = named_graphs(tests / "fuzz/graphs.txt");
  for (const auto& [name, graph] : graphs) {
    if (!name.starts_with("large_")) {
      seeds.add(name, program_of(graph, {}));
      continue;
    }
    for (const char* precision : {"bfloat16", "float16", "int8", "int4"}) {
      seeds.add(cat(name, '.', precision),
                with_precision(program_of(graph, {}), precision_named(precision), 1));
    }
  }
  seeds.add("static_scales", program_of(with_static_scales(), {}));
  seeds.add("cache", {{method_of(graphs.at("step"), "forward", {4})}});
  for (size_t i = 0; i < std::size(settings); ++i) {
    const bool hears = settings[i].find("speech") != std::string_view::npos;
    Program program{{method_of(graphs.at(hears ? "step_after_encoder" : "step"), "step", {4}),
                     generation::text_method("settings", settings[i])}};
    if (hears) program.methods.push_back(method_of(graphs.at("encode"), "encode"));
    seeds.add(cat("generator.", i), program);
  }
}

}  // namespace
}  // namespace fusee::detail::fuzz

int main(int count, char** arguments) try {
  if (count != 4) throw fusee::Error("Usage: fuzz_seeds TESTS_FOLDER FILES_FOLDER TEXTS_FOLDER");
  fusee::detail::fuzz::write_seeds(arguments[1], {arguments[2], arguments[3]});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
