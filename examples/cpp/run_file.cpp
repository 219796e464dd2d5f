// Runs a saved model on ones, taking 2 for each size that varies, and prints its outputs.
#include <fusee/fusee.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "Usage: run_file MODEL.fusee\n";
    return 2;
  }
  const fusee::Model model = fusee::load(argv[1]);

  std::vector<fusee::Tensor> inputs;
  for (fusee::Port port : model.inputs()) {
    std::ranges::replace(port.shape, -1, 2);
    const std::vector<float> ones(port.shape.product(), 1);
    inputs.push_back(fusee::converted(fusee::make_tensor(port.shape, ones), port.dtype));
  }

  const std::vector<fusee::Tensor> outputs = model.run(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::cout << model.outputs()[i].name << ':';
    for (double element : fusee::to_vector<double>(outputs[i])) std::cout << ' ' << element;
    std::cout << '\n';
  }
  return 0;
} catch (const fusee::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
