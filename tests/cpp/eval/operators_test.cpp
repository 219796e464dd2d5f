#include "eval/evaluated.h"

namespace fusee::detail::eval {
namespace {

Tensor six(DType dtype = f32) { return array(dtype, {2, 3}, {1, 2, 3, 4, 5, 6}); }
Tensor transposed(const Tensor& x) { return evaluated(op::Transpose{{1, 0}}, {x}); }

TEST(EvalMovement, ViewsShareMemoryWhereStridesAllow) {
  const Tensor x = six();
  EXPECT_EQ(transposed(x).data(), x.data());
  EXPECT_EQ(shown(op::Reshape{{6}}, {transposed(x)}), "1 4 2 5 3 6");
  EXPECT_EQ(shown(op::Slice{1, 2, 2, -2}, {x}), "3 1 6 4");
  EXPECT_EQ(shown(op::Broadcast{{2, 2}}, {row(u8, {7, 8})}), "7 8 7 8");
}

TEST(EvalMovement, JoinsPadsAndUpdates) {
  const Tensor column = array(f32, {2, 1}, {8, 9});
  EXPECT_EQ(shown(op::Concat{1}, {column, array(f32, {2, 0}, {}), six()}), "8 1 2 3 9 4 5 6");
  EXPECT_EQ(shown(op::Pad{{1, 0}, {0, 1}}, {column, array(f32, {}, {7})}), "7 7 8 7 9 7");
  EXPECT_EQ(shown(op::UpdateSlice{0, 2, -2}, {row(i16, {1, 2, 3}), row(i16, {8, 9})}), "9 2 8");
  EXPECT_EQ(shown(op::Bitcast{i32}, {row(f32, {1})}), "1065353216");
}

TEST(EvalIndexing, TakesGathersAndScatters) {
  EXPECT_EQ(shown(op::Take{1, true}, {six(), row(i64, {-1, 0})}), "3 1 6 4");
  EXPECT_EQ(shown(op::Gather{0}, {transposed(six()), array(i64, {2, 1}, {2, 0})}), "3 1");
  const std::vector<Tensor> operands = {six(), array(i64, {1, 2}, {2, 2}),
                                        array(f32, {1, 2}, {9, 2})};
  EXPECT_EQ(shown(op::Scatter{1, Combine::replace}, operands), "1 2 2 4 5 6");
  EXPECT_EQ(shown(op::Scatter{1, Combine::add}, operands), "1 2 14 4 5 6");
  EXPECT_EQ(shown(op::Scatter{1, Combine::multiply}, operands), "1 2 54 4 5 6");
  EXPECT_EQ(shown(op::Scatter{1, Combine::max}, operands), "1 2 9 4 5 6");
  EXPECT_EQ(shown(operands[0]), "1 2 3 4 5 6");
}

TEST(EvalIndexing, RefusesAnIndexOutOfRange) {
  EXPECT_THROW(evaluated(op::Take{1, false}, {six(), row(i64, {-1})}), InputError);
  EXPECT_THROW(evaluated(op::Take{1, true}, {six(), row(i64, {-4})}), InputError);
  EXPECT_THROW(evaluated(op::Gather{1}, {six(), array(i64, {1, 1}, {3})}), InputError);
}

TEST(EvalReduction, AccumulatesInDouble) {
  EXPECT_EQ(shown(op::Reduce{Reduction::sum, {0}}, {row(f32, {1e9, 1, -1e9})}), "1");
  EXPECT_EQ(shown(op::Reduce{Reduction::sum, {0}}, {six(f16)}), "5 7 9");
  EXPECT_EQ(shown(op::Reduce{Reduction::product, {0, 1}}, {six(u8)}), "208");
  EXPECT_EQ(shown(op::Reduce{Reduction::product, {1}}, {array(f32, {2, 0}, {})}), "1 1");
  EXPECT_EQ(shown(op::Scan{Reduction::sum, 0}, {six()}), "1 2 3 5 7 9");
}

TEST(EvalReduction, NaNIsTheExtremeAndTiesKeepTheirOrder) {
  const Tensor x = array(f32, {2, 4}, {2, nan, 1, nan, 3, 0, 3, 0});
  EXPECT_EQ(shown(op::Reduce{Reduction::min, {1}}, {x}), "nan 0");
  EXPECT_EQ(shown(op::Reduce{Reduction::argmax, {1}}, {x}), "1 0");
  EXPECT_EQ(shown(op::Reduce{Reduction::argmin, {1}}, {x}), "1 1");
  EXPECT_EQ(shown(op::Scan{Reduction::max, 1}, {x}), "2 nan nan nan 3 3 3 3");
  EXPECT_EQ(shown(op::Argsort{1, false, 4}, {x}), "2 0 1 3 1 3 0 2");
  EXPECT_EQ(shown(op::Argsort{1, true, 4}, {x}), "1 3 0 2 0 2 1 3");
  EXPECT_EQ(shown(op::Argsort{1, true, 1}, {x}), "1 0");
}

TEST(EvalMatmul, BroadcastsBatchesAndTakesEmptySums) {
  EXPECT_EQ(shown(op::Matmul{}, {transposed(six()), six()}), "17 22 27 22 29 36 27 36 45");
  EXPECT_EQ(shown(op::Matmul{}, {array(i32, {2, 1, 2}, {1, 0, 1, 1}), six(i32)}), "1 2 3 5 7 9");
  EXPECT_EQ(shown(op::Matmul{}, {array(f32, {2, 0}, {}), array(f32, {0, 1}, {})}), "0 0");
}

TEST(EvalWindow, ConvolutionAgreesWithItsFormula) {
  const auto filled = [](const Dims& shape) {
    Numbers values;
    for (int64_t i = 0; i < shape.product(); ++i) values.push_back(i * i % 13 - 6);
    return array(f32, shape, values);
  };
  const Tensor x = filled({2, 9, 7, 4});
  const Tensor w = filled({6, 2, 3, 2});
  const Tensor y = evaluated(op::Conv{{{2, 1}, {1, 2}, {1, 0}, {1, 2}}, 2}, {x, w});
  ASSERT_EQ(y.shape(), (Dims{2, 5, 7, 6}));
  for (int i = 0; i < y.numel(); ++i) {
    const int filter = i % 6;
    float sum = 0;
    for (int k = 0; k < 12; ++k) {
      const int down = i / 42 % 5 * 2 - 1 + k / 2 % 3;
      const int across = i / 6 % 7 + k % 2 * 2;
      if (down < 0 || down >= 9 || across >= 7) continue;
      sum += x.data<float>()[((i / 210 * 9 + down) * 7 + across) * 4 + filter / 3 * 2 + k / 6] *
             w.data<float>()[filter * 12 + k];
    }
    ASSERT_EQ(y.data<float>()[i], sum) << i;
  }
}

TEST(EvalWindow, PoolingIgnoresPadding) {
  const auto pooled = [](Reduction kind, DType dtype) {
    return shown(op::Pool{kind, {2}, {{1}, {1}, {2}, {0}}}, {array(dtype, {1, 2, 1}, {-3, -5})});
  };
  EXPECT_EQ(pooled(Reduction::max, f32), "-inf -3 -3");
  EXPECT_EQ(pooled(Reduction::max, i8), "-128 -3 -3");
  EXPECT_EQ(pooled(Reduction::sum, f32), "0 -3 -8");
}

TEST(EvalComposite, FollowsTheExpansion) {
  EXPECT_EQ(shown(op::Softmax{0}, {row(f16, {900, -inf, 900})}), "0.5 0 0.5");
  EXPECT_EQ(shown(op::Norm{0, true}, {row(f32, {1, 5}), row(f32, {2, 3}), row(f32, {1, 1})}),
            "-1 4");
  const Tensor zeros = array(f32, {1, 2, 1, 1}, {0, 0});
  const Tensor values = array(f32, {1, 2, 1, 1}, {2, 4});
  EXPECT_EQ(shown(op::Attention{1, true}, {zeros, zeros, values}), "2 3");
  EXPECT_EQ(shown(op::Attention{}, {zeros, zeros, values, array(boolean, {1, 1, 2, 1}, {0, 1})}),
            "0 3");
}

TEST(EvalRun, FreesAValueAfterItsLastUse) {
  Graph graph;
  const ValueId x = graph.add(op::Input{"x", {f32, {2, 3}}});
  const ValueId negated = graph.add(op::Elementwise{Fn::neg}, {x});
  graph.add_output(graph.add(op::Elementwise{Fn::mul}, {negated, negated}));
  const Tensor input = six();
  std::vector<int64_t> owners;
  const auto count = [&](ValueId) { owners.push_back(input.owner().use_count()); };
  EXPECT_EQ(shown(run(graph, {&input, 1}, {}, count)[0]), "1 4 9 16 25 36");
  EXPECT_EQ(join(owners), "2, 1, 1");
}

}  // namespace
}  // namespace fusee::detail::eval
