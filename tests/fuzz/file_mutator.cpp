// libFuzzer's hooks for the targets that take a whole file.
#include <cstring>
#include <functional>

#include "core/text.h"
#include "format/json.h"
#include "fuzz/file_parts.h"
#include "fuzz/graph_mutator.h"

namespace fusee::detail::fuzz {
namespace {

using format::Json;
using GraphChange = std::function<std::string(const std::string&)>;

Json with(const Json& json, const char* key, Json value) {
  Json::Object object = json.object();
  object[key] = std::move(value);
  return object;
}

size_t length_of(const Json& json, const char* key) {
  return json.find(key) ? json.at(key).list().size() : 0;
}

size_t occurrences(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

Json tuple_of(size_t tensors) {
  return Json::Object{{"kind", "tuple"},
                      {"children", Json::List(tensors, Json::Object{{"kind", "tensor"}})}};
}

// One that is as deep as chance has it.
Json mutate_json(const Json& json, Dice& dice) {
  if (json.is_object() && !json.object().empty() && !dice.one_in(12)) {
    Json::Object object = json.object();
    const auto member = std::next(object.begin(), dice.below(object.size()));
    member->second = mutate_json(member->second, dice);
    if (dice.one_in(12)) object.erase(member);
    return object;
  }
  if (json.is_list() && !json.list().empty() && !dice.one_in(12)) {
    Json::List list = json.list();
    const auto item = list.begin() + dice.below(list.size());
    if (dice.one_in(4)) {
      list.insert(item, Json(dice.pick(list)));
    } else if (dice.one_in(6)) {
      list.erase(item);
    } else {
      *item = mutate_json(*item, dice);
    }
    return list;
  }
  if (json.is_text() && !dice.one_in(4)) return mutate_bytes(json.text());
  if (json.is_flag()) return !json.flag();
  const Json choices[] = {
      dice.size(), dice.size(), dice.edge(), Json::List{json}, Json::List{dice.below(6)},
      "number",    tuple_of(1), Json()};
  return dice.pick(choices);
}

class FileMutator {
 public:
  FileMutator(std::string_view file, Dice& dice)
      : parts_(file), program_(format::parse_json(parts_.program)), dice_(dice) {}

  std::string mutate() {
    if (dice_.one_in(10)) {
      program_ = mutate_json(program_, dice_);
    } else if (!parts_.tensors.empty() && dice_.one_in(10)) {
      change_tensor();
    } else {
      change_graph([&](const std::string& text) { return mutate_graph(text, dice_); });
    }
    return joined();
  }

  std::string splice(const FileMutator& donor) {
    const Json& method = dice_.pick(filled(donor.program_, "methods"));
    const std::string& other = dice_.pick(filled(method, "variants")).at("graph").text();
    change_graph([&](const std::string& text) { return splice_graphs(text, other, dice_); });
    return joined();
  }

 private:
  static const Json::List& filled(const Json& json, const char* key) {
    if (length_of(json, key) == 0) throw Error("nothing to change");
    return json.at(key).list();
  }

  std::string joined() {
    parts_.program = program_.written();
    return parts_.joined();
  }

  // A generator's settings are a tensor of bytes, and JSON.
  void change_tensor() {
    auto& [name, tensor] = *std::next(parts_.tensors.begin(), dice_.below(parts_.tensors.size()));
    if (tensor.dtype != u8 || tensor.shape.size() != 1 || !tensor.bytes.starts_with('{')) {
      const size_t size = tensor.bytes.size();
      tensor.bytes = mutate_bytes(tensor.bytes);
      return tensor.bytes.resize(size);
    }
    const std::string old = cat("uint8[", tensor.shape[0], "]@");
    tensor.bytes = mutate_json(format::parse_json(tensor.bytes), dice_).written();
    tensor.shape[0] = std::ssize(tensor.bytes);
    std::string text = program_.written();
    if (const size_t at = text.find(old); at != text.npos) {
      program_ =
          format::parse_json(text.replace(at, old.size(), cat("uint8[", tensor.shape[0], "]@")));
    }
  }

  void change_graph(const GraphChange& change) {
    Json::List methods = filled(program_, "methods");
    Json& method = methods[dice_.below(methods.size())];
    Json::List variants = filled(method, "variants");
    Json& variant = variants[dice_.below(variants.size())];
    const std::string before = variant.at("graph").text();
    const std::string after = change(before);
    variant = with(variant, "graph", refit_weights(after, methods.size() + variants.size() == 2));
    const size_t inputs = occurrences(after, "input("), state = length_of(program_, "state");
    if (inputs != occurrences(before, "input(") && inputs >= state) {
      const Json all = Json::Object{{"name", "x"},
                                    {"by_position", true},
                                    {"by_name", true},
                                    {"tree", tuple_of(inputs - state)}};
      method = with(method, "parameters", Json::List{all});
    }
    method = with(method, "variants", variants);
    program_ = with(program_, "methods", methods);
  }

  // Gives the graph weights of the types that it now names, keeping the old ones where they fit.
  std::string refit_weights(const std::string& graph, bool is_only_graph) {
    if (!is_only_graph && !dice_.one_in(4)) return graph;
    const Json::List old =
        length_of(program_, "weights") > 0 ? program_.at("weights").list() : Json::List();
    Json::List weights = is_only_graph ? Json::List() : old;
    std::vector<Literal> wanted;
    std::string text = refit_constants(graph, weights.size(), wanted);
    std::vector<FileParts::Stored> spare;
    for (size_t i = 0; is_only_graph && i < old.size(); ++i) {
      auto held = parts_.tensors.extract(old[i].at("tensor").text());
      if (held) spare.push_back(std::move(held.mapped()));
    }
    for (const Literal& literal : wanted) {
      const std::string name = cat("weight.", weights.size());
      parts_.tensors[name] = stored(literal, spare);
      weights.emplace_back(Json::Object{{"tensor", name}, {"dtype", dtype_name(literal.dtype)}});
    }
    program_ = with(program_, "weights", weights);
    return text;
  }

  FileParts::Stored stored(const Literal& literal, std::vector<FileParts::Stored>& spare) {
    FileParts::Stored made{literal.dtype, {literal.shape.begin(), literal.shape.end()}};
    if (is_complex(made.dtype)) {
      made.dtype = made.dtype == c64 ? f32 : f64;
      made.shape.push_back(2);
    }
    for (auto old = spare.begin(); old != spare.end(); ++old) {
      if (old->dtype != made.dtype || old->shape != made.shape) continue;
      made = std::move(*old);
      spare.erase(old);
      return made;
    }
    const Tensor tensor = dice_.tensor(literal.dtype, literal.shape);
    made.bytes.assign(tensor.data<char>(), tensor.bytes());
    return made;
  }

  FileParts parts_;
  Json program_;
  Dice& dice_;
};

// Changes the header's JSON or its bytes, and gives it its new length.
std::string mutate_header(std::string_view file, Dice& dice) {
  uint64_t length = 0;
  if (file.size() < sizeof length) return mutate_bytes(std::string(file));
  std::memcpy(&length, file.data(), sizeof length);
  std::string header(file.substr(sizeof length, length));
  const std::string_view data = file.substr(sizeof length + header.size());
  header = dice.one_in(2) ? mutate_bytes(header)
                          : mutate_json(format::parse_json(header), dice).written();
  length = header.size();
  return sealed(
      cat(std::string_view(reinterpret_cast<char*>(&length), sizeof length), header, data));
}

size_t hand_back(const std::string& file, uint8_t* out, size_t most) {
  if (file.size() > most) return 0;
  std::ranges::copy(file, out);
  return file.size();
}

}  // namespace

extern const int raw_mutations_in_100;  // Each target has its own.

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Dice dice(seed);
  const std::string_view file = as_text(data, size);
  try {
    if (dice.below(100) >= raw_mutations_in_100) {
      return hand_back(FileMutator(file, dice).mutate(), data, most);
    }
    if (!dice.one_in(4)) return hand_back(mutate_header(file, dice), data, most);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has no structure left to follow.
  }
  return hand_back(mutate_bytes(std::string(file)), data, most);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other,
                                            size_t other_size, uint8_t* out, size_t most,
                                            unsigned seed) {
  Dice dice(seed);
  // libFuzzer asks for one every other time, and few splices are well typed.
  if (!dice.one_in(6)) return 0;
  try {
    const FileMutator donor(as_text(other, other_size), dice);
    return hand_back(FileMutator(as_text(data, size), dice).splice(donor), out, most);
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace fusee::detail::fuzz
