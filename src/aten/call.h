#pragma once

#include "aten/promotion.h"
#include "aten/scope.h"

namespace fusee::detail::aten {

[[noreturn]] void unsupported(std::string_view what);

// An axis of a tensor of this rank, counted from the front. A 0-d tensor has the axes 0 and -1.
int normalise_axis(int64_t axis, int rank);

// One argument of a call, read as whatever the lowering needs. Each reading throws
// `UnsupportedError` if the argument is something else.
class Arg {
 public:
  Arg(const Scope& scope, const Argument& argument, std::string_view name)
      : scope_(&scope), argument_(&argument), name_(name) {}

  bool is_none() const { return holds<std::monostate>(); }
  bool is_tensor() const;
  bool is_text() const { return holds<std::string>(); }
  bool is_list() const { return holds<std::vector<Argument>>(); }

  const Alias& alias() const;
  Operand operand() const;  // A tensor or a number.
  Value tensor() const { return operand().value; }
  Value as(DType dtype) const { return convert(tensor(), dtype); }

  Size size() const;
  int64_t integer() const;
  bool flag() const { return integer() != 0; }
  double real() const;
  std::optional<double> known() const;  // The value of a real number that is not a run-time one.
  const std::string& text() const;
  DType dtype() const;

  std::vector<Arg> list() const;  // One thing counts as a list of it, and None as an empty one.
  std::vector<Value> tensors() const;
  Shape sizes() const;
  Ints integers() const;

  int axis(int rank) const { return normalise_axis(integer(), rank); }
  Axes axes(int rank) const;

 private:
  template <class T>
  bool holds() const {
    return std::holds_alternative<T>(argument_->value);
  }
  template <class T>
  const T& get(std::string_view expected) const;

  const Scope* scope_;
  const Argument* argument_;
  std::string_view name_;
};

// An ATen call as a lowering sees it. One lowering serves every overload of its operator, so the
// call keeps track of what was read: an argument that is given and never read is refused.
class Call {
 public:
  Call(const Scope& scope, const TraceCall& call)
      : scope_(scope), call_(call), read_(call.arguments.size()) {}

  Graph& graph() const { return scope_.graph(); }
  const std::string& overload() const { return call_.overload; }

  // None if this overload has no such argument.
  Arg operator[](std::string_view name) const;
  Arg at(size_t position) const;
  bool has(std::string_view name) const { return !(*this)[name].is_none(); }

  // For arguments that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names) const;

  Value self() const { return at(0).tensor(); }
  DType dtype_or(DType otherwise) const;

  size_t result_count() const { return call_.results.size(); }

  // The type that PyTorch gave a result, where capture recorded it.
  std::optional<Type> expected(size_t result = 0) const;

  // PyTorch's default dtype, as far as the call shows it.
  DType default_float() const;

  void refuse_unread_arguments() const;

 private:
  const Scope& scope_;
  const TraceCall& call_;
  mutable std::vector<bool> read_;
};

}  // namespace fusee::detail::aten
