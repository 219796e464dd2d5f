#include "backends/cpu/strided_graph.h"
#include "fusee/error.h"

namespace fusee::detail::testing {
namespace {

DType any_width(StridedGraph& g) { return g.pick({u8, i16, f32, f32, f32, i64, c128}); }

Value indices(StridedGraph& g, const Dims& shape, int low, int high) {
  std::vector<double> values(shape.product());
  for (double& value : values) value = g.between(low, high);
  return g.input(tensor_of(i64, shape, values));
}

TEST(CpuMovement, CopiesAnyView) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    StridedGraph g(seed);
    const Dims shape = g.shape(g.between(1, 5));
    const Value x = broadcast(g.broadcasting(any_width(g), shape), to_shape(shape));
    g.output(
        move_axis(g.dense(f32, shape), g.between(0, x.rank() - 1), g.between(0, x.rank() - 1)));
    ASSERT_TRUE(g.check(x, 0)) << "seed " << seed;
  }
}

TEST(CpuMovement, ConcatenatesPadsAndUpdates) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    StridedGraph g(seed);
    const DType dtype = any_width(g);
    const Dims shape = g.shape(g.between(1, 4), 3000);
    const Value x = g.strided(dtype, shape);
    const int axis = g.between(0, x.rank() - 1);
    Dims other = shape;
    other[axis] = g.between(0, static_cast<int>(shape[axis] + 1) / 2);
    const Value part = g.strided(dtype, other);
    g.output(concat(std::vector{part, x, part}, axis));
    const int64_t step = g.pick({1, 2, -1});
    g.output(emit(op::UpdateSlice{axis, step < 0 ? shape[axis] - 1 : 0, step}, {x, part}));
    op::Pad pad;
    for (int i = 0; i < x.rank(); ++i)
      pad.before.push_back(g.between(0, 2)), pad.after.push_back(g.between(0, 1));
    ASSERT_TRUE(g.check(emit(pad, {part, g.dense(dtype, {})}), 0)) << "seed " << seed;
  }
}

TEST(CpuMovement, TakesAndGathers) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    StridedGraph g(seed);
    Dims shape = g.shape(g.between(1, 3), 3000);
    const Value x = g.strided(any_width(g), shape);
    const int axis = g.between(0, x.rank() - 1), size = static_cast<int>(shape[axis]);
    g.output(
        emit(op::Take{axis, true}, {x, indices(g, g.shape(g.between(0, 2), 20), -size, size - 1)}));
    for (int64_t& length : shape) length = g.between(1, static_cast<int>(length));
    shape[axis] = g.between(1, 20);
    ASSERT_TRUE(g.check(emit(op::Gather{axis}, {x, indices(g, shape, 0, size - 1)}), 0))
        << "seed " << seed;
  }
}

TEST(CpuMovement, RefusesIndicesOutOfRange) {
  for (const auto& [op, index] : std::vector<std::pair<Op, int>>{{op::Take{0, false}, -1},
                                                                 {op::Take{0, true}, -5},
                                                                 {op::Take{1, true}, 4},
                                                                 {op::Gather{1}, 4}}) {
    StridedGraph g;
    g.output(emit(op, {g.dense(f32, {4, 4}), indices(g, {2, 3}, index, index)}));
    EXPECT_THROW(run_on_cpu(g.graph, g.inputs, cpu::best_isa()), InputError);
  }
}

TEST(CpuMovement, CountsUpToASizeKnownAtTheCall) {
  Graph graph;
  const Size n = graph.add_symbol({});
  const Value x = input(graph, "x", {i64, {n}});
  graph.add_output((x + iota(graph, n) * size_value(graph, n)).id);
  std::mt19937 random;
  for (int64_t length : {0, 1, 50000})
    EXPECT_TRUE(matches_reference(graph, {random_tensor(i64, {length}, random)}));
}

}  // namespace
}  // namespace fusee::detail::testing
