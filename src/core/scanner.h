#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fusee::detail {

// Reads tokens from text, passing over white space. Every failure is a `FormatError` that gives
// the line and what stood there.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool at_end();
  char peek();           // Zero at the end.
  bool at_line_start();  // Whether the next token is the first on its line.

  // A token that ends in a letter does not match the start of a longer name.
  bool accept(std::string_view token);
  void expect(std::string_view token);

  std::string_view name();
  int64_t integer();
  uint64_t natural();
  double real();
  std::string quoted();

  [[noreturn]] void fail(std::string_view problem) const;

 private:
  template <class T>
  T number();

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace fusee::detail
