#include "ir/control.h"

#include "api/handles.h"

namespace fusee {
namespace {

namespace op = detail::op;
using detail::Builder;
using detail::Handles;

// Builds the nodes that frame one branch or loop.
class Block {
 public:
  explicit Block(const Value& member) : builder_(Handles::builder(member)) {}

  void mark(const detail::Op& op, const Values& operands) {
    std::vector<detail::ValueId> ids;
    for (const Value& operand : operands) {
      if (Handles::builder(operand) != builder_) throw Error("A block mixes values of two graphs.");
      ids.push_back(Handles::inner(operand).id);
    }
    builder_->graph.add(op, std::move(ids));
  }

  // A value for each pair, with a new size wherever the two differ.
  Values receive(const Values& these, const Values& those) {
    detail::Graph& graph = builder_->graph;
    Values received;
    for (size_t i = 0; i < these.size(); ++i) {
      detail::Type type = Handles::inner(these[i]).node().type;
      for (int axis = 0; axis < type.rank(); ++axis) {
        if (type.shape[axis] == Handles::inner(those[i]).size(axis)) continue;
        type.shape[axis] = graph.add_symbol({.from_data = true});
      }
      received.push_back(Handles::outer(builder_, {&graph, graph.add(op::Receive{{}, type})}));
    }
    return received;
  }

 private:
  std::shared_ptr<Builder> builder_;
};

}  // namespace

void require(const Value& condition, const std::string& message) {
  assert_all(Handles::inner(condition), message);
}

Values cond(const Value& condition, const std::function<Values()>& then,
            const std::function<Values()>& otherwise) {
  if (!then || !otherwise) throw Error("cond needs a function for each branch.");
  Block block(condition);
  block.mark(op::If{}, {condition});
  const Values first = then();
  block.mark(op::Else{}, first);
  const Values second = otherwise();
  if (first.size() != second.size()) {
    throw Error(detail::cat("One branch of cond gives ", first.size(), " values, and the other ",
                            second.size(), '.'));
  }
  block.mark(op::End{}, second);
  return block.receive(first, second);
}

Values while_loop(const Values& initial, const std::function<Value(const Values&)>& test,
                  const std::function<Values(const Values&)>& body) {
  if (initial.empty()) throw Error("A loop needs a value to carry.");
  if (!test || !body) throw Error("while_loop needs a test and a body.");
  Block block(initial[0]);
  block.mark(op::Loop{}, initial);
  Values carried = block.receive(initial, initial);
  block.mark(op::While{}, {test(carried)});
  const Values next = body(carried);
  if (next.size() != initial.size())
    throw Error("A loop's body must give as many values as it takes.");
  block.mark(op::End{}, next);
  return carried;
}

}  // namespace fusee
