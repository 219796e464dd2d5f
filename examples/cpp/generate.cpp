// Continues a sequence of token ids with a saved generator, and prints each new id as it comes.
#include <fusee/generator.h>
#include <fusee/values.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "Usage: generate GENERATOR.fusee NEW_TOKENS TOKEN_ID...\n";
    return 2;
  }
  const fusee::Generator generator = fusee::load_generator(argv[1]);

  fusee::GenerationOptions options = generator.defaults();
  options.max_new_tokens = std::stoll(argv[2]);
  std::vector<int64_t> prompt;
  for (int i = 3; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));

  generator.generate(fusee::make_tensor({1, std::ssize(prompt)}, prompt), options, std::nullopt,
                     [](const fusee::Tensor& tokens) {
                       const bool is_prompt = tokens.rank() == 2;
                       if (!is_prompt) std::cout << *tokens.data<int64_t>() << std::endl;
                       return true;
                     });
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
