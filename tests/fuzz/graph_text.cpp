#include "fuzz/graph_text.h"

#include <cctype>
#include <charconv>

#include "core/text.h"
#include "ir/text_form.h"

namespace fusee::detail::fuzz {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr double most_elements = 20000;

bool in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '.'; }

std::optional<Literal> literal_before(std::string_view text, size_t end) {
  const size_t open = text.rfind('[', end);
  if (open == npos) return std::nullopt;
  size_t start = open;
  while (start > 0 && in_word(text[start - 1])) --start;
  const std::optional<DType> dtype = dtype_named(text.substr(start, open - start));
  if (!dtype) return std::nullopt;
  Literal literal{*dtype, {}, end};
  double elements = 1;
  for (const char* at = &text[open + 1]; *at != ']';) {
    int64_t size = -1;
    at = std::from_chars(at, &text[end], size).ptr;
    if (size < 0 || literal.shape.size() == max_rank) return std::nullopt;
    literal.shape.push_back(size);
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
    while (*at == ',' || *at == ' ') ++at;
  }
  return elements <= most_elements ? std::optional(literal) : std::nullopt;
}

std::string in_braces(std::string_view old, int64_t count) {
  std::vector<std::string> numbers;
  for (const std::string& token : tokens_of(old)) {
    if (is_number(token) || token == "nan" || token == "inf") numbers.push_back(token);
  }
  numbers.resize(count, numbers.empty() ? "1" : numbers.back());
  return cat('{', join(numbers), '}');
}

}  // namespace

bool is_number(std::string_view token) {
  if (token.starts_with('-')) token.remove_prefix(1);
  return !token.empty() && token[0] >= '0' && token[0] <= '9';
}

Tokens tokens_of(std::string_view text) {
  Tokens tokens;
  tokens.reserve(text.size());
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = at + 1;
    if (text[at] == '"') {
      end = std::min(text.find('"', end), text.size() - 1) + 1;
    } else if (in_word(text[at]) || text[at] == '%' || text[at] == '-') {
      while (end < text.size() && (in_word(text[end]) || text.substr(end - 1, 2) == "e-")) ++end;
    }
    tokens.emplace_back(text.substr(at, end - at));
  }
  return tokens;
}

std::vector<Literal> literals_in(std::string_view text) {
  std::vector<Literal> literals;
  for (size_t at = text.find(']'); at != npos && at + 1 < text.size();
       at = text.find(']', at + 1)) {
    if (text[at + 1] != '@' && text[at + 1] != '{') continue;
    if (const auto literal = literal_before(text, at + 1)) literals.push_back(*literal);
  }
  return literals;
}

std::string refit_constants(std::string text, size_t first_weight, std::vector<Literal>& weights) {
  std::string out;
  size_t done = 0;
  for (const Literal& literal : literals_in(text)) {
    if (literal.end < done) continue;
    out.append(text, done, literal.end - done);
    done = std::min(text.find('\n', literal.end), text.size());
    const int64_t count = literal.shape.product();
    if (count > largest_inline_constant || text[literal.end] == '@') {
      out += cat('@', first_weight++);
      weights.push_back(literal);
    } else {
      out += in_braces(std::string_view(text).substr(literal.end, done - literal.end),
                       is_complex(literal.dtype) ? 2 * count : count);
    }
  }
  return out + text.substr(done);
}

std::vector<Tensor> weights_for(std::string_view text, Dice& dice) {
  std::vector<Tensor> weights;
  for (const Literal& literal : literals_in(text)) {
    if (text[literal.end] == '@') weights.push_back(dice.tensor(literal.dtype, literal.shape));
  }
  return weights;
}

std::string without_annotations(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    out += cat(line.substr(0, std::min(line.find(" : "), line.find(" at \""))), '\n');
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return out;
}

}  // namespace fusee::detail::fuzz
