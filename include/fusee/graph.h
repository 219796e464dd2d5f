#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fusee/error.h"
#include "fusee/tensor.h"

namespace fusee {

namespace detail {
struct Builder;
struct DimRule;
struct Handles;
}  // namespace detail

/// The size of one axis: a number, a name, unknown, or arithmetic on those.
class Dim {
 public:
  template <std::integral T>
  Dim(T size) : Dim(fixed_at(static_cast<int64_t>(size))) {}  // NOLINT(*-explicit-*)

  /// A size that each call chooses. Inputs that use one name must agree on it.
  explicit Dim(std::string name);
  // Were this explicit, the shape {"n", "m"} would compile as a range of characters.
  Dim(const char* name);  // NOLINT(*-explicit-*)

  /// A size of an input that each call chooses, tied to no other.
  static Dim any();

  /// The size, if it is the same in every call.
  std::optional<int64_t> fixed() const;

 private:
  friend struct detail::Handles;

  explicit Dim(std::shared_ptr<const detail::DimRule> rule) : rule_(std::move(rule)) {}
  static Dim fixed_at(int64_t size);

  std::shared_ptr<const detail::DimRule> rule_;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim operator/(const Dim& a, const Dim& b);  ///< Rounds down.

/// A tensor in a graph. It is a cheap handle, which keeps its graph alive.
class Value {
 public:
  DType dtype() const;
  int rank() const;
  Dim dim(int axis) const;  ///< A negative axis counts from the end, here and everywhere.
  std::vector<Dim> shape() const;

 private:
  friend struct detail::Handles;

  Value(std::shared_ptr<detail::Builder> builder, int id) : builder_(std::move(builder)), id_(id) {}

  std::shared_ptr<detail::Builder> builder_;
  int id_;
};

/// A computation in the making; fusee/operators.h has what goes between its inputs and outputs.
/// Copies refer to the same graph, which one thread at a time may build.
class Graph {
 public:
  Graph();

  Value input(const std::string& name, DType dtype, const std::vector<Dim>& shape);
  void output(const std::string& name, const Value& value);

  /// A copy of the tensor as it is now.
  Value constant(const Tensor& value);

  /// A size as a 0-d int64.
  Value size(const Dim& size);

  /// 0, 1, ..., length - 1 as int64.
  Value iota(const Dim& length);

  /// New values in each call: float32 or float64 that are uniform in [0, 1), or int64 bits.
  Value random(DType dtype, const std::vector<Dim>& shape);

  /// The graph in the IR's text form.
  std::string text() const;

 private:
  friend struct detail::Handles;

  std::shared_ptr<detail::Builder> builder_;
};

}  // namespace fusee
