#include "format/program_json.h"

#include <algorithm>
#include <ranges>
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

bool optional_flag(const Json& json, const char* key) {
  return json.find(key) && json.at(key).flag();
}

Json write_tree(const TreeSpec& tree) {
  Json::Object json{{"kind", std::ranges::find(kinds, tree.kind, &Spelling::first)->second}};
  if (!tree.text.empty()) json[tree.kind == Kind::constant ? "value" : "class"] = tree.text;
  Json::List keys(tree.keys.begin(), tree.keys.end());
  for (const int at : tree.literal_keys) keys[at] = Json::Object{{"value", tree.keys[at]}};
  put_list(json, "keys", std::move(keys));
  if (tree.ordered) json["ordered"] = true;
  put_list(json, "axes", Json::List(tree.axes.begin(), tree.axes.end()));
  if (tree.exact_dtype) json["exact_dtype"] = true;
  if (tree.on_host) json["on_host"] = true;
  if (tree.same_as >= 0) json["same_as"] = tree.same_as;
  Json::List children;
  for (const TreeSpec& child : tree.children) children.push_back(write_tree(child));
  put_list(json, "children", std::move(children));
  return json;
}

TreeSpec read_tree(const Json& json, int depth = 0) {
  if (depth > deepest_tree) throw Error(cat("a value is nested more than ", deepest_tree, " deep"));
  const auto* kind = std::ranges::find(kinds, json.at("kind").text(), &Spelling::second);
  if (kind == std::end(kinds)) throw Error("a value is of an unknown kind");
  TreeSpec tree{.kind = kind->first,
                .ordered = optional_flag(json, "ordered"),
                .exact_dtype = optional_flag(json, "exact_dtype"),
                .on_host = optional_flag(json, "on_host"),
                .same_as = json.find("same_as") ? natural<int>(json.at("same_as")) : -1};
  for (const Json& axis : optional_list(json, "axes")) tree.axes.push_back(natural<int>(axis));
  const auto in_order = std::views::iota(0, static_cast<int>(tree.axes.size()));
  if (tree.axes.size() > max_rank || !std::ranges::is_permutation(tree.axes, in_order)) {
    throw Error("an order of axes does not name each once");
  }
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
  if (parameter.in_order) json["in_order"] = true;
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
  Json::List updates;
  for (const TreeSpec& update : method.signature.updates) updates.push_back(write_tree(update));
  put_list(json, "updates", std::move(updates));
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
    parameter.in_order = optional_flag(entry, "in_order");
    method.signature.parameters.push_back(std::move(parameter));
  }
  for (const Json& update : optional_list(json, "updates")) {
    method.signature.updates.push_back(read_tree(update));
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

size_t count_leaves(const TreeSpec& tree) { return std::ranges::count_if(nodes_of(tree), is_leaf); }

// Each link leads to an object that there is, and each update fits its container.
void check_links(const Signature& signature) {
  const std::vector<const TreeSpec*> arguments = argument_nodes(signature);
  const int64_t objects = std::ssize(arguments) + count_leaves(signature.results);
  const auto check = [](const TreeSpec& tree, int64_t limit) {
    for (const TreeSpec* node : nodes_of(tree)) {
      if (node->same_as >= limit) throw Error("a value is the same as one that there is not");
    }
  };
  check(signature.results, signature.updates.empty() ? 0 : std::ssize(arguments));
  for (const TreeSpec& update : signature.updates) {
    check(update, objects);
    const bool has_target = update.same_as >= 0 && update.same_as < std::ssize(arguments);
    const Kind target = has_target ? arguments[update.same_as]->kind : Kind::constant;
    if (!(update.kind == Kind::list && target == Kind::list) &&
        !(update.kind == Kind::dict && (target == Kind::dict || target == Kind::record))) {
      throw Error("an update does not fit its argument");
    }
  }
}

// The verifier has seen to it that the other variants take and give as many values.
void check_signature(const Method& method, size_t state_count) {
  const Signature& signature = method.signature;
  const size_t arguments = std::ranges::count_if(argument_nodes(signature), is_leaf);
  size_t results = count_leaves(signature.results);
  for (const TreeSpec& update : signature.updates) results += count_leaves(update);
  const auto& [graph, writes] = method.variants.front();
  if (arguments + state_count != graph.inputs().size() ||
      results + writes.size() != graph.outputs().size()) {
    throw Error("its signature does not fit its graph");
  }
  check_links(signature);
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
