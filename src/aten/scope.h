#pragma once

#include <unordered_map>

#include "aten/alias.h"
#include "aten/trace.h"

namespace fusee::detail::aten {

// What the names of a trace stand for in the graph that is being built.
class Scope {
 public:
  struct Entry {
    Alias alias;
    bool is_number = false;
  };

  explicit Scope(Graph& graph) : graph_(&graph) {}

  Graph& graph() const { return *graph_; }

  void declare(const TraceSymbol& symbol);
  // Lets expressions know a size by a name, unless the text is no name or already means something.
  void name(const std::string& text, const Size& size);
  Size size(const std::string& expression) const;
  Type type(const TraceType& type) const;

  void define(int id, Entry entry);
  const Entry& operator[](int id) const;

  // `leave` puts every name back as it was at the matching `enter`.
  void enter() { blocks_.emplace_back(); }
  void leave();

 private:
  // What a block has changed.
  struct Changes {
    std::vector<std::string> symbols;
    std::vector<std::string> parsed;
    std::unordered_map<int, std::optional<Entry>> entries;  // As they were.
  };

  Graph* graph_;
  std::unordered_map<std::string, Size> symbols_;
  mutable std::unordered_map<std::string, Size> parsed_;
  std::unordered_map<int, Entry> entries_;
  mutable std::vector<Changes> blocks_;
};

}  // namespace fusee::detail::aten
