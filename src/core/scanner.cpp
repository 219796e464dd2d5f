#include "core/scanner.h"

#include <algorithm>
#include <charconv>

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail {
namespace {

bool in_name(char c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

}  // namespace

bool Scanner::at_end() {
  at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
  return at_ == text_.size();
}

char Scanner::peek() { return at_end() ? '\0' : text_[at_]; }

bool Scanner::at_line_start() {
  at_end();
  const size_t before = text_.substr(0, at_).find_last_not_of(" \t");
  return before == std::string_view::npos || text_[before] == '\n';
}

bool Scanner::accept(std::string_view token) {
  if (at_end() || !text_.substr(at_).starts_with(token)) return false;
  const size_t end = at_ + token.size();
  if (in_name(token.back()) && end < text_.size() && in_name(text_[end])) return false;
  at_ = end;
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) fail(cat("expected '", token, '\''));
}

std::string_view Scanner::name() {
  if (!in_name(peek())) fail("expected a name");
  const size_t start = at_;
  while (at_ < text_.size() && in_name(text_[at_])) ++at_;
  return text_.substr(start, at_ - start);
}

template <class T>
T Scanner::number() {
  at_end();
  T value{};
  const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
  if (error != std::errc()) fail("expected a number that fits in 64 bits");
  at_ = end - text_.data();
  return value;
}

int64_t Scanner::integer() { return number<int64_t>(); }
uint64_t Scanner::natural() { return number<uint64_t>(); }
double Scanner::real() { return number<double>(); }

std::string Scanner::quoted() {
  expect("\"");
  std::string out;
  const auto next = [&] {
    if (at_ == text_.size()) fail("a string has no closing quote");
    return text_[at_++];
  };
  for (char c = next(); c != '"'; c = next()) {
    if (c != '\\') {
      out += c;
    } else if (c = next(); c != 'x') {
      out += c;
    } else {
      const char digits[] = {next(), next()};
      unsigned char byte = 0;
      if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) fail("a bad escape");
      out += static_cast<char>(byte);
    }
  }
  return out;
}

void Scanner::fail(std::string_view problem) const {
  const auto line = std::ranges::count(text_.substr(0, at_), '\n') + 1;
  std::string_view rest = text_.substr(at_, 40);
  rest = rest.substr(0, rest.find('\n'));
  throw FormatError(cat("Line ", line, ": ", problem, ", at ", quote(rest), '.'));
}

}  // namespace fusee::detail
