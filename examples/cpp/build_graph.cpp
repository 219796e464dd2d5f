// Builds a graph, runs it, and saves it if given a path.
#include <fusee/fusee.h>

#include <iostream>

int main(int argc, char** argv) try {
  fusee::Graph g;
  auto x = g.input("x", fusee::f32, {fusee::Dim("n"), 3});
  auto like = g.input("like", fusee::i32, {fusee::Dim::any()});
  g.output("y", fusee::convert_like(x * 2, like));
  const fusee::Model model = fusee::compile(g, {.device = "cpu"});

  const fusee::Tensor a = fusee::make_tensor<float>({2, 3}, {-0.9F, 0.4F, 1.5F, 2, 3, 4});
  const fusee::Tensor b = fusee::make_tensor<int32_t>({1}, {0});
  const std::vector<fusee::Tensor> y = model.run({a, b});
  for (int32_t element : fusee::to_vector<int32_t>(y[0])) std::cout << element << '\n';

  if (argc > 1) model.save(argv[1]);
  return 0;
} catch (const fusee::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
