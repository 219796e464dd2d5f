#include "format/program_json.h"

#include <algorithm>
#include <set>

#include "core/text.h"
#include "format/json.h"
#include "ir/text_form.h"
#include "ir/verifier.h"

namespace fusee::detail::format {
namespace {

using Kind = TreeSpec::Kind;
using Spelling = std::pair<Kind, std::string_view>;
constexpr Spelling kinds[] = {{Kind::tensor, "tensor"},     {Kind::number, "number"},
                              {Kind::constant, "constant"}, {Kind::tuple, "tuple"},
                              {Kind::list, "list"},         {Kind::dict, "dict"},
                              {Kind::record, "record"}};

// An empty list is left out.
void put_list(Json::Object& json, const char* key, Json::List items) {
  if (!items.empty()) json[key] = std::move(items);
}

const Json::List& optional_list(const Json& json, const char* key) {
  static const Json::List none;
  return json.find(key) ? json.at(key).list() : none;
}

Json write_tree(const TreeSpec& tree) {
  Json::Object json{{"kind", std::ranges::find(kinds, tree.kind, &Spelling::first)->second}};
  if (!tree.text.empty()) json[tree.kind == Kind::constant ? "value" : "class"] = tree.text;
  Json::List keys(tree.keys.begin(), tree.keys.end());
  for (const int at : tree.literal_keys) keys[at] = Json::Object{{"value", tree.keys[at]}};
  put_list(json, "keys", std::move(keys));
  if (tree.ordered) json["ordered"] = true;
  Json::List children;
  for (const TreeSpec& child : tree.children) children.push_back(write_tree(child));
  put_list(json, "children", std::move(children));
  return json;
}

TreeSpec read_tree(const Json& json, int depth = 0) {
  if (depth > deepest_tree) throw Error(cat("a value is nested more than ", deepest_tree, " deep"));
  const auto* kind = std::ranges::find(kinds, json.at("kind").text(), &Spelling::second);
  if (kind == std::end(kinds)) throw Error("a value is of an unknown kind");
  TreeSpec tree{.kind = kind->first, .ordered = json.find("ordered") && json.at("ordered").flag()};
  if (const Json* text = json.find(tree.kind == Kind::constant ? "value" : "class")) {
    tree.text = text->text();
  }
  if (tree.kind == Kind::tensor || tree.kind == Kind::number || tree.kind == Kind::constant) {
    return tree;
  }
  std::set<std::pair<bool, std::string>> seen;
  for (const Json& key : optional_list(json, "keys")) {
    if (key.is_object()) tree.literal_keys.push_back(static_cast<int>(tree.keys.size()));
    tree.keys.push_back((key.is_object() ? key.at("value") : key).text());
    if (!seen.emplace(key.is_object(), tree.keys.back()).second) {
      throw Error(cat("two keys of one container are both written ", quote(tree.keys.back())));
    }
  }
  for (const Json& child : optional_list(json, "children")) {
    tree.children.push_back(read_tree(child, depth + 1));
  }
  const bool has_keys = tree.kind == Kind::dict || tree.kind == Kind::record || !tree.keys.empty();
  if (has_keys && tree.keys.size() != tree.children.size()) {
    throw Error("a container has not one key for each item");
  }
  return tree;
}

Json write_parameter(const Parameter& parameter) {
  Json::Object json{{"name", parameter.name},
                    {"by_position", parameter.by_position},
                    {"by_name", parameter.by_name},
                    {"tree", write_tree(parameter.tree)}};
  if (parameter.fallback) json["default"] = *parameter.fallback;
  return json;
}

Json write_method(const Method& method, std::vector<Tensor>& weights) {
  Json::Object json{{"name", method.name},
                    {"results", write_tree(method.signature.results)},
                    {"dynamic", method.dynamic}};
  Json::List parameters;
  for (const Parameter& parameter : method.signature.parameters) {
    parameters.push_back(write_parameter(parameter));
  }
  put_list(json, "parameters", std::move(parameters));
  Json::List fixed_sizes;
  for (const FixedSize& fixed : method.fixed_sizes) {
    fixed_sizes.emplace_back(Json::Object{
        {"input", fixed.input}, {"axis", fixed.axis}, {"source", without_folders(fixed.source)}});
  }
  put_list(json, "fixed_sizes", std::move(fixed_sizes));
  Json::List variants;
  for (const Variant& variant : method.variants) {
    variants.emplace_back(
        Json::Object{{"graph", print_graph(variant.graph, {.origins = true, .weights = &weights})},
                     {"writes", Json::List(variant.writes.begin(), variant.writes.end())}});
  }
  put_list(json, "variants", std::move(variants));
  return json;
}

Variant read_variant(const Json& json, std::span<const Tensor> weights) {
  Variant variant{parse_graph(json.at("graph").text(), weights)};
  if (variant.graph.size() > most_nodes) {
    throw Error(cat("a graph has more than ", most_nodes, " nodes"));
  }
  for (const Json& input : optional_list(json, "writes")) {
    variant.writes.push_back(natural<int>(input));
  }
  return variant;
}

Method read_method(const Json& json, std::span<const Tensor> weights) {
  Method method{.name = json.at("name").text(),
                .signature = {.results = read_tree(json.at("results"))},
                .dynamic = json.at("dynamic").flag()};
  for (const Json& entry : optional_list(json, "parameters")) {
    Parameter parameter{entry.at("name").text(), entry.at("by_position").flag(),
                        entry.at("by_name").flag(), read_tree(entry.at("tree"))};
    if (entry.find("default")) parameter.fallback = entry.at("default").text();
    method.signature.parameters.push_back(std::move(parameter));
  }
  for (const Json& fixed : optional_list(json, "fixed_sizes")) {
    method.fixed_sizes.push_back({natural<int>(fixed.at("input")), natural<int>(fixed.at("axis")),
                                  fixed.at("source").text()});
  }
  for (const Json& variant : optional_list(json, "variants")) {
    method.variants.push_back(read_variant(variant, weights));
  }
  return method;
}

size_t count_leaves(const TreeSpec& tree) {
  size_t count = tree.kind == Kind::tensor || tree.kind == Kind::number ? 1 : 0;
  for (const TreeSpec& child : tree.children) count += count_leaves(child);
  return count;
}

// The verifier has seen to it that the other variants take and give as many values.
void check_signature(const Method& method, size_t state_count) {
  size_t arguments = 0;
  for (const Parameter& parameter : method.signature.parameters) {
    arguments += count_leaves(parameter.tree);
  }
  const auto& [graph, writes] = method.variants.front();
  if (arguments + state_count != graph.inputs().size() ||
      count_leaves(method.signature.results) + writes.size() != graph.outputs().size()) {
    throw Error("its signature does not fit its graph");
  }
}

void check_fixed_sizes(const Method& method) {
  for (const Variant& variant : method.variants) {
    const Graph& graph = variant.graph;
    for (const FixedSize& fixed : method.fixed_sizes) {
      if (fixed.input >= std::ssize(graph.inputs()) ||
          fixed.axis >= graph[graph.inputs()[fixed.input]].type.rank()) {
        throw Error("a fixed size belongs to no input");
      }
    }
  }
}

}  // namespace

std::string write_program(const Program& program, std::vector<NamedTensor>& tensors) {
  const auto store = [&](const std::string& name, const Tensor& tensor) {
    tensors.push_back({name, tensor});
    return Json::Object{{"tensor", name}, {"dtype", dtype_name(tensor.dtype())}};
  };
  Json::Object json;
  std::vector<Tensor> weights;
  Json::List methods;
  for (const Method& method : program.methods) methods.push_back(write_method(method, weights));
  put_list(json, "methods", std::move(methods));
  Json::List stored;
  for (size_t i = 0; i < weights.size(); ++i) {
    stored.emplace_back(store(cat("weight.", i), weights[i]));
  }
  put_list(json, "weights", std::move(stored));
  Json::List state;
  for (size_t i = 0; i < program.state.size(); ++i) {
    Json::Object entry = store(cat("state.", i), program.state[i].initial);
    entry["name"] = program.state[i].name;
    state.emplace_back(std::move(entry));
  }
  put_list(json, "state", std::move(state));
  try {
    return Json(std::move(json)).written();
  } catch (const Error&) {
    throw UnsupportedError("The model cannot be saved: a name in it is not valid UTF-8.");
  }
}

Program read_program(std::string_view text, const TensorFinder& find) {
  const auto fetch = [&](const Json& entry) {
    const std::optional<DType> dtype = dtype_named(entry.at("dtype").text());
    if (!dtype) throw Error("a tensor has an unknown dtype");
    return find(entry.at("tensor").text(), *dtype);
  };
  const Json json = parse_json(text);
  std::vector<Tensor> weights;
  for (const Json& entry : optional_list(json, "weights")) weights.push_back(fetch(entry));
  Program program;
  for (const Json& entry : optional_list(json, "state")) {
    program.state.push_back({entry.at("name").text(), fetch(entry)});
  }
  for (const Json& method : optional_list(json, "methods")) {
    program.methods.push_back(read_method(method, weights));
  }
  verify(program);
  for (const Method& method : program.methods) {
    check_signature(method, program.state.size());
    check_fixed_sizes(method);
  }
  return program;
}

}  // namespace fusee::detail::format
