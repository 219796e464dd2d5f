#pragma once

#include "ir/graph.h"

namespace fusee::detail {

// `wanted`, with a -1 replaced by what gives it as many elements as `source`.
Shape completed(Graph& graph, Shape wanted, Shape source);

}  // namespace fusee::detail
