#include "fuzz/graph_mutator.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>

#include "core/text.h"
#include "ir/attribute_names.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace fusee::detail::fuzz {
namespace {

// Nodes to put after the value X. The last defines Y, and T is a name in between. V stands for any
// earlier value, A an axis, N a size, S a shape, P a permutation, D a dtype and F a function.
constexpr std::string_view insertions[] = {
    "Y = F(X)",
    "Y = add(X, V)",
    "Y = select(V, X, V)",
    "T = constant() value=float32S{1}\nY = mul(X, T)",
    "T = input() label=\"t\" type=DS\nY = add(X, T)",
    "T = convert(X) dtype=D\nY = convert(T) dtype=float32",
    "Y = bitcast(X) dtype=D",
    "Y = reshape(X) shape=S",
    "Y = broadcast(X) shape=S",
    "Y = transpose(X) order=P",
    "Y = slice(X) axis=A start=N length=N step=N",
    "Y = slice(X) axis=A start=0 length=N step=1",
    "Y = slice(X) axis=A start=N length=N step=-1",
    "Y = concat(X, X) axis=A",
    "Y = update_slice(X, V) axis=A start=N step=N",
    "T = constant() value=float32[]{0}\nY = pad(X, T) before=P after=P",
    "T = iota() length=N\nY = take(X, T) axis=A wrap=true",
    "T = constant() value=int64S{0}\nY = gather(X, T) axis=A",
    "Y = reduce(X) kind=sum axes=[A]",
    "Y = scan(X) kind=max axis=A",
    "Y = softmax(X) axis=A",
    "Y = argsort(X) axis=A descending=true count=N",
    "Y = round_blocks(X) total=N",
    "Y = quantise(X, V, V) dtype=uint8 low=0 high=N",
    "Y = dequantise(X, V, V) per_byte=1 group=N",
    "T = convert(X) dtype=uint8\nY = dequantise(T, V, V) per_byte=2 group=0",
    "T = constant() value=float32[N, N]{1}\nY = matmul(X, T)",
    "T = size() value=N\nY = random(T) dtype=float32 shape=S",
    "T = less(X, V)\nY = count(T)",
    "Y = repeat(X) length=N",
    "T = assert(V) message=\"m\"\nY = neg(X)",
    "check N <= N \"c\"\nY = abs(X)",
};

constexpr std::string_view expressions[] = {"(N + N)",
                                            "(N - N)",
                                            "(N * N)",
                                            "(N // N)",
                                            "(N % N)",
                                            "min(N, N)",
                                            "max(N, N)",
                                            "scale(N, 0.5)",
                                            "(N if N < N else N)",
                                            "(N == N or not N)",
                                            "(N ** 2)",
                                            "abs(N)",
                                            "(-N)",
                                            "scale(N, 1e18)"};

class Mutator {
 public:
  Mutator(std::string_view text, Dice& dice) : tokens_(tokens_of(text)), dice_(dice) {}

  std::string text() const { return join(tokens_, ""); }

  void mutate() {
    using M = Mutator;
    constexpr void (M::* changes[])() = {
        &M::change_number, &M::change_number, &M::change_number,  &M::change_size,
        &M::change_size,   &M::change_size,   &M::change_operand, &M::change_word,
        &M::change_word,   &M::change_dtype,  &M::insert_nodes,   &M::insert_nodes,
        &M::remove_line,   &M::change_source, &M::change_rank,    &M::change_bytes};
    (this->*dice_.pick(changes))();
  }

  void splice(std::string_view donor_text) {
    Mutator donor(donor_text, dice_);
    const auto at = any([&](size_t i) { return defines(i); });
    const auto first = donor.any([&](size_t i) { return donor.defines(i); });
    if (!at || !first) return;
    std::map<std::string, std::string> names;
    std::string nodes, last;
    for (size_t i = *first, lines = 1 + dice_.below(8); lines > 0 && i < donor.size(); ++i) {
      const std::string& token = donor.tokens_[i];
      if (token == "return") break;
      if (donor.defines(i)) last = names[token] = fresh("%n");
      if (donor.is_value(i) && !names.contains(token)) {
        names[token] = dice_.one_in(2) ? tokens_[*at] : value_before(*at);
      }
      nodes += donor.is_value(i) ? names[token] : token;
      if (token == "\n") --lines;
    }
    put_after(*at, nodes, last);
  }

 private:
  size_t size() const { return tokens_.size(); }
  bool is_value(size_t i) const { return tokens_[i].size() > 1 && tokens_[i][0] == '%'; }
  bool defines(size_t i) const { return is_value(i) && i + 2 < size() && tokens_[i + 2] == "="; }
  bool follows(size_t i, std::string_view word) const { return i > 1 && tokens_[i - 2] == word; }

  size_t next(size_t i, std::string_view token) const {
    return std::find(tokens_.begin() + static_cast<int64_t>(i), tokens_.end(), token) -
           tokens_.begin();
  }

  void replace(size_t first, size_t end, std::string text) {
    for (size_t i = first; i < std::min(end, size()); ++i) tokens_[i].clear();
    tokens_[first] = std::move(text);
  }

  std::optional<size_t> any(const std::function<bool(size_t)>& fits) {
    std::vector<size_t> found;
    for (size_t i = 0; i < size(); ++i) {
      if (fits(i)) found.push_back(i);
    }
    return found.empty() ? std::nullopt : std::optional(dice_.pick(found));
  }

  // The numbers and symbols that are sizes, rather than axes, steps, elements or weights' numbers.
  std::vector<size_t> sizes() const {
    constexpr std::string_view attributes[] = {"type",  "value",  "shape", "length",
                                               "count", "points", "groups"};
    std::vector<size_t> found;
    std::vector<std::string_view> symbols;
    bool inside = false;
    for (size_t i = 1; i < size(); ++i) {
      const std::string& token = tokens_[i];
      if (follows(i, "symbol") && tokens_[i - 1] == " ") symbols.push_back(token);
      if (token == "=") inside = std::ranges::count(attributes, tokens_[i - 1]) > 0;
      if (token == "\n" || token == "{" || token == "@") inside = false;
      if (inside && (is_number(token) || std::ranges::count(symbols, token) > 0))
        found.push_back(i);
    }
    return found;
  }

  std::string fresh(std::string_view prefix) { return cat(prefix, dice_.below(100000)); }
  std::string dtype() { return cat(static_cast<DType>(dice_.below(static_cast<int>(c128) + 1))); }

  std::string value_before(size_t end) {
    const auto at = any([&](size_t i) { return i < end && defines(i); });
    return at ? tokens_[*at] : "%0";
  }

  std::string some_size() {
    const std::vector<size_t> known = sizes();
    if (!known.empty() && dice_.one_in(2)) return tokens_[dice_.pick(known)];
    return cat(dice_.one_in(4) ? dice_.edge() : dice_.size());
  }

  std::string some_shape() {
    const auto at =
        any([&](size_t i) { return i > 0 && tokens_[i] == "[" && tokens_[i - 1] != "="; });
    std::string shape;
    for (size_t i = at.value_or(size()); i < size() && !shape.ends_with(']'); ++i) {
      shape += is_number(tokens_[i]) && dice_.one_in(4) ? "1" : tokens_[i];
    }
    return shape;
  }

  std::string permutation() {
    std::vector<int64_t> order;
    for (int64_t axis = std::ranges::count(some_shape(), ','); axis >= 0; --axis) {
      order.insert(order.begin() + dice_.below(order.size() + 1), axis);
    }
    return cat('[', join(order), ']');
  }

  std::string function(size_t operands) {
    while (true) {
      const Function& row =
          describe(static_cast<Fn>(dice_.below(static_cast<int>(Fn::legendre) + 1)));
      if (row.operands == operands) return std::string(row.name);
    }
  }

  std::string fill(std::string_view pattern, size_t at, const std::string& result = {}) {
    const std::map<char, std::function<std::string()>> holes = {
        {'X', [&] { return tokens_[at]; }},
        {'Y', [&] { return result; }},
        {'T', [&] { return result + 't'; }},
        {'V', [&] { return value_before(at + 1); }},
        {'A', [&] { return cat(dice_.below(1 + dice_.below(4))); }},
        {'N', [&] { return some_size(); }},
        {'S', [&] { return some_shape(); }},
        {'P', [&] { return permutation(); }},
        {'D', [&] { return dtype(); }},
        {'F', [&] { return function(1); }}};
    std::string out;
    for (char c : pattern) out += holes.contains(c) ? holes.at(c)() : std::string(1, c);
    return out;
  }

  // The nodes' result takes the place of the value at `at` in later lines, or in the results alone.
  void put_after(size_t at, const std::string& nodes, const std::string& result) {
    const size_t end = next(at, "\n"), results = next(at, "return");
    if (end == size()) return;
    if (results + 2 < size() && dice_.one_in(2)) {
      tokens_[results + 2] = result;
    } else {
      std::replace(tokens_.begin() + static_cast<int64_t>(end), tokens_.end(), tokens_[at], result);
    }
    tokens_[end] += nodes;
  }

  void insert_nodes() {
    const auto at = any([&](size_t i) { return defines(i); });
    const std::string result = fresh("%n");
    if (at) put_after(*at, fill(dice_.pick(insertions), *at, result) + '\n', result);
  }

  void change_number() {
    const auto at = any([&](size_t i) { return is_number(tokens_[i]); });
    if (!at) return;
    const uint64_t old = std::strtoull(tokens_[*at].c_str(), nullptr, 10);
    const int64_t near = static_cast<int64_t>(old + dice_.below(5) - 2);
    const std::string choices[] = {cat(near),         cat(dice_.size()),
                                   cat(dice_.edge()), cat(dice_.edge()),
                                   some_size(),       fill(dice_.pick(expressions), *at)};
    tokens_[*at] = dice_.pick(choices);
    // A huge stride or dilation is legal only beside huge padding.
    for (size_t i = *at, end = next(i, "\n"); dice_.one_in(2) && i < end; ++i) {
      i += dice_.below(std::min<size_t>(end - i, 24));
      if (is_number(tokens_[i])) tokens_[i] = tokens_[*at];
    }
  }

  // Wherever it stands, so that shapes still agree.
  void change_size() {
    const std::vector<size_t> known = sizes();
    if (known.empty()) return;
    const std::string old = tokens_[dice_.pick(known)];
    std::string size = dice_.one_in(6) ? fill(dice_.pick(expressions), 0) : some_size();
    if (dice_.one_in(6)) {
      size = fresh("s");
      tokens_[0].insert(0, cat("symbol ", size, dice_.one_in(2) ? " from 1\n" : "\n"));
    }
    for (size_t i : known) {
      if (tokens_[i] == old) tokens_[i] = size;
    }
  }

  void change_rank() {
    const auto at = any([&](size_t i) { return tokens_[i] == "["; });
    if (!at) return;
    const size_t comma = next(*at, ","), end = next(*at, "]");
    if (dice_.one_in(2)) return replace(*at, std::min(comma + 1, end), "[");
    for (int64_t count = dice_.one_in(4) ? dice_.below(16) : 1; count > 0; --count) {
      tokens_[*at] += (count > 1 ? "1" : some_size()) + (count == 1 && end == *at + 1 ? "" : ", ");
    }
  }

  void change_operand() {
    const auto at = any([&](size_t i) { return is_value(i) && !defines(i); });
    if (at) tokens_[*at] = value_before(*at);
  }

  void change_dtype() {
    const auto at = any([&](size_t i) { return dtype_named(tokens_[i]).has_value(); });
    if (!at) return;
    if (dice_.one_in(3)) return replace(*at, *at + 1, dtype());
    std::ranges::replace(tokens_, std::string(tokens_[*at]), dtype());
  }

  std::optional<std::string> sibling(size_t i) {
    const std::string& word = tokens_[i];
    if (word == "true" || word == "false") return word == "true" ? "false" : "true";
    if (follows(i, "combine")) return cat(dice_.pick(spellings(Combine{})));
    if (follows(i, "routine")) return cat(dice_.pick(spellings(Routine{})));
    if (follows(i, "kind")) {
      return std::ranges::count(spellings(Fourier{}), word) > 0
                 ? cat(dice_.pick(spellings(Fourier{})))
                 : cat(dice_.pick(spellings(Reduction{})));
    }
    if (word == "from") return cat("of ", dice_.below(4));
    const std::optional<Fn> fn = follows(i, "=") ? function_named(word) : std::nullopt;
    return fn ? std::optional(function(describe(*fn).operands)) : std::nullopt;
  }

  void change_word() {
    const auto at = any([&](size_t i) { return sibling(i).has_value(); });
    if (at) replace(*at, *at + (tokens_[*at] == "from" ? 3 : 1), *sibling(*at));
  }

  void remove_line() {
    const auto at = any([&](size_t i) { return i == 0 || tokens_[i - 1] == "\n"; });
    if (!at) return;
    const std::string gone = tokens_[*at], other = value_before(*at);
    const bool was_value = defines(*at);
    replace(*at, next(*at, "\n") + 1, "");
    if (was_value) std::ranges::replace(tokens_, gone, other);
  }

  // Constants are folded and packed, and a broadcast can be huge at no cost.
  void change_source() {
    const auto at = any([&](size_t i) {
      return defines(i) && i + 4 < size() &&
             (tokens_[i + 4] == "input" || tokens_[i + 4] == "constant");
    });
    if (!at) return;
    const size_t open = next(*at, "["), close = next(open, "]"), end = next(*at, "\n");
    if (close >= end) return;
    const std::string &name = tokens_[*at], &dtype = tokens_[open - 1], one = fresh("%n");
    const std::string shape = join(std::span(tokens_).subspan(open, close + 1 - open), "");
    const std::string choices[] = {
        cat(name, " = input() label=\"i\" type=", dtype, shape),
        cat(name, " = constant() value=", dtype, shape, "{1}"),
        cat(one,
            dice_.one_in(2) ? " = input() label=\"i\" type=" + dtype + "[]\n"
                            : " = constant() value=" + dtype + "[]{1}\n",
            name, " = broadcast(", one, ") shape=", shape)};
    replace(*at, end, dice_.pick(choices));
  }

  void change_bytes() { tokens_ = {mutate_bytes(text())}; }

  Tokens tokens_;
  Dice& dice_;
};

}  // namespace

std::string mutate_graph(std::string_view text, Dice& dice) {
  std::string result(text);
  do {
    Mutator mutator(result, dice);
    mutator.mutate();
    result = mutator.text();
  } while (dice.one_in(4));
  return result;
}

std::string splice_graphs(std::string_view text, std::string_view donor, Dice& dice) {
  Mutator mutator(text, dice);
  mutator.splice(donor);
  return mutator.text();
}

std::string mutate_bytes(std::string text) {
  const size_t size = text.size();
  text.resize(size + 64);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

}  // namespace fusee::detail::fuzz
