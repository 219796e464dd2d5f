#include "ir/completion.h"

namespace fusee::detail {

Shape completed(Graph& graph, Shape wanted, Shape source) {
  const auto unknown = std::ranges::find(wanted, Size(-1));
  if (unknown == wanted.end()) return wanted;
  // Cancelling equal sizes first spares a division that the algebra might not see through.
  Size known = 1;
  for (const Size& size : wanted) {
    if (&size == &*unknown) continue;
    graph.require(less(0, size), "a size of -1 has one meaning");
    const auto twin = std::ranges::find(source, size);
    if (twin == source.end()) {
      known = known * size;
    } else {
      source.erase(twin);
    }
  }
  *unknown = floor_div(product(source), known);
  return wanted;
}

}  // namespace fusee::detail
