// Norms and softmax. The threads of a row hold it in registers, so it is read once.

#include <bit>

#include "plan/tuning.h"
#include "steps/steps.h"

namespace fusee::detail::cuda {
namespace {

// Neighbours that one thread holds.
struct Run {
  std::vector<Position> positions;
  std::vector<std::string> values;
  Condition is_in_row;
};

class Row {
 public:
  Row(Writer& out, std::string_view type, int sharers, int threads)
      : out_(out), type_(type), sharers_(sharers), threads_(threads) {}

  void map(const std::function<std::string(const std::string&, const Position&)>& formula) {
    for (Run& run : runs) {
      for (size_t lane = 0; lane < run.values.size(); ++lane) {
        run.values[lane] = out_.let(type_, formula(run.values[lane], run.positions[lane]));
      }
    }
  }

  std::string reduce(std::string_view name, bool squares = false) {
    const std::string kind = cat(name, '<', type_, '>');
    const auto joined = [&](const std::string& total, const std::string& next) {
      return total.empty() ? next : out_.let(type_, cat(kind, "::join(", total, ", ", next, ')'));
    };
    std::string total;
    for (const Run& run : runs) {
      std::string part;
      for (const std::string& x : run.values) {
        part = squares ? out_.let(type_, cat("multiply_add(", x, ", ", x, ", ",
                                             part.empty() ? cat(type_, "(0)") : part, ')'))
                       : joined(part, x);
      }
      if (!run.is_in_row.empty())
        part = cat('(', run.is_in_row, " ? ", part, " : ", kind, "::start())");
      total = joined(total, part);
    }
    return out_.let(
        type_, cat("across_threads<", kind, ", ", sharers_, ", 1, ", threads_, ">(", total, ')'));
  }

  std::vector<Run> runs;

 private:
  Writer& out_;
  std::string_view type_;
  int sharers_;
  int threads_;
};

void normalise(Writer& out, Row& row, const Node& node) {
  const auto& norm = *node.as<op::Norm>();
  const std::string_view type = held_type(node.type.dtype);
  const Size& length = node.type.shape.back();
  // The second round takes out the first mean's rounding error, as `centred` does.
  for (int round = 0; norm.centre && round < 2; ++round) {
    const std::string mean = out.let(type, cat("mean_of<", length, ">(", row.reduce("Sum"), ')'));
    row.map([&](const std::string& x, const Position&) { return cat(x, " - ", mean); });
  }
  const std::string scale =
      out.let(type, cat("inverse_root(mean_of<", length, ">(", row.reduce("Sum", true), ") + ",
                        type, '(', double_literal(norm.epsilon), "))"));
  row.map([&](const std::string& x, const Position& position) {
    const std::string weight = out.element(node.inputs[1], {position.back()});
    return cat("multiply_add(", x, " * ", scale, ", ", weight, ", ",
               out.element(node.inputs[2], {position.back()}), ')');
  });
}

void softmax(Writer& out, Row& row, const Node& node) {
  const std::string peak = row.reduce("Max");
  row.map(
      [&](const std::string& x, const Position&) { return cat("fn_exp(", x, " - ", peak, ')'); });
  const std::string scale = out.let(held_type(node.type.dtype), cat("1 / ", row.reduce("Sum")));
  row.map([&](const std::string& x, const Position&) { return cat(x, " * ", scale); });
}

}  // namespace

Step row_step(const Setting& setting, const Unit& unit) {
  const Graph& graph = setting.graph;
  const Node& node = graph[unit.anchor];
  const Shape& shape = node.type.shape;
  const Size rows = product(std::span(shape).first(shape.size() - 1));
  const int64_t lanes = lanes_for(graph[unit.root].type.dtype, shape.back());
  const int64_t runs = least(shape.back()) / lanes;
  // Few rows wait on latency alone, and take a warp each. Many want no lane left idle.
  const bool is_few = guess(rows, 512) <= 16L * setting.target.processors;
  const int64_t wanted =
      std::max(ceil_div(runs * lanes, 32),
               is_few ? std::min<int64_t>(runs, tuned("row_sharers", 32)) : ceil_div(runs, 4));
  const auto sharers =
      static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(wanted, 512))));
  const int threads = std::max(sharers, is_few ? 32 : 128);
  const int rows_in_block = threads / sharers;

  Writer out = setting.writer(unit);
  out.include("reduce.cuh");
  out.line("await_earlier_kernels();");
  out.line("const idx row = idx(blockIdx.x) * ", rows_in_block, " + idx(threadIdx.x / ", sharers,
           ");");
  const Index part = out.variable(cat("threadIdx.x % ", sharers), sharers);
  Position position =
      out.unflatten(out.variable(cat("lesser<idx>(row, ", out.size(rows), " - 1)"), rows),
                    std::span(shape).first(shape.size() - 1));
  position.emplace_back();
  Row row(out, held_type(node.type.dtype), sharers, threads);
  for (int64_t first = 0; first < runs; first += sharers) {
    Run run{.is_in_row = out.below(part + first, runs)};
    const Index column =
        run.is_in_row.empty()
            ? part + first
            : out.variable(cat("lesser<idx>(", part + first, ", ", runs - 1, ')'), runs);
    for (int64_t lane = 0; lane < lanes; ++lane) {
      position.back() = column * lanes + lane;
      run.positions.push_back(position);
      run.values.push_back(out.element(node.inputs[0], position));
      if (!is_few) continue;
      for (const ValueId parameter : std::span(node.inputs).subspan(1))
        out.element(parameter, {position.back()});
      out.fetch_epilogue(position);
    }
    row.runs.push_back(std::move(run));
  }

  (node.is<op::Norm>() ? normalise : softmax)(out, row, node);
  out.line("if (row >= ", out.size(rows), ") return;");
  for (const Run& run : row.runs) {
    for (int64_t lane = 0; lane < lanes; ++lane)
      out.bind(unit.anchor, run.positions[lane], run.values[lane]);
    out.store(run.positions, run.is_in_row);
  }
  return step_of(out.finish(
      node.is<op::Norm>() ? "norm_rows" : "softmax_rows",
      {.blocks = floor_div(rows + rows_in_block - 1, rows_in_block), .threads = threads}));
}

}  // namespace fusee::detail::cuda
