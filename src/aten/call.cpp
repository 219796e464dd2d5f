#include "aten/call.h"

#include "core/element.h"
#include "fusee/error.h"
#include "ir/control.h"

namespace fusee::detail::aten {

void unsupported(std::string_view what) { throw UnsupportedError(std::string(what)); }

int normalise_axis(int64_t axis, int rank) {
  const int count = std::max(rank, 1);
  if (axis < -count || axis >= count) {
    throw Error(cat("a tensor of ", rank, " dimensions has no dimension ", axis));
  }
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

template <class T>
const T& Arg::get(std::string_view expected) const {
  if (!holds<T>()) unsupported(cat('`', name_, "` other than ", expected));
  return std::get<T>(argument_->value);
}

bool Arg::is_tensor() const {
  return holds<TraceId>() && !(*scope_)[get<TraceId>("").id].is_number;
}

const Alias& Arg::alias() const { return (*scope_)[get<TraceId>("a tensor").id].alias; }

Operand Arg::operand() const {
  Graph& graph = scope_->graph();
  const auto number = [&](DType dtype, auto value) {
    return Operand{constant(graph, scalar_tensor(dtype, value)), true};
  };
  if (holds<bool>()) return number(boolean, get<bool>(""));
  if (holds<int64_t>()) return number(i64, get<int64_t>(""));
  if (holds<double>()) return number(f64, get<double>(""));
  if (holds<std::complex<double>>()) return number(c128, get<std::complex<double>>(""));
  if (holds<Expression>()) {
    return {convert(size_value(graph, size()), get<Expression>("").is_condition ? boolean : i64),
            true};
  }
  return {alias().read(), !is_tensor()};
}

Size Arg::size() const {
  if (holds<bool>()) return get<bool>("");
  if (holds<Expression>()) return scope_->size(get<Expression>("").text);
  if (holds<TraceId>() && alias().read().numel() == 1) {
    const Value value = alias().read();
    if (is_integer(value.dtype()) || value.dtype() == boolean) return size_from(value);
  }
  return get<int64_t>("an integer");
}

int64_t Arg::integer() const {
  const std::optional<int64_t> value = size().constant();
  if (!value) unsupported(cat('`', name_, "` that varies from call to call"));
  return *value;
}

std::optional<double> Arg::known() const {
  if (holds<double>()) return get<double>("");
  if (!holds<bool>() && !holds<int64_t>() && !holds<Expression>()) return std::nullopt;
  const std::optional<int64_t> value = size().constant();
  return value ? std::optional(static_cast<double>(*value)) : std::nullopt;
}

double Arg::real() const {
  const std::optional<double> value = known();
  if (!value) unsupported(cat('`', name_, "` other than a fixed real number"));
  return *value;
}

const std::string& Arg::text() const { return get<std::string>("a string"); }

DType Arg::dtype() const { return get<DType>("a dtype"); }

std::vector<Arg> Arg::list() const {
  if (is_none()) return {};
  if (!is_list()) return {*this};
  std::vector<Arg> items;
  for (const Argument& item : get<std::vector<Argument>>(""))
    items.emplace_back(*scope_, item, name_);
  return items;
}

std::vector<Value> Arg::tensors() const {
  std::vector<Value> values;
  for (const Arg& item : list()) values.push_back(item.tensor());
  return values;
}

Shape Arg::sizes() const {
  Shape values;
  for (const Arg& item : list()) values.push_back(item.size());
  return values;
}

Ints Arg::integers() const {
  Ints values;
  for (const Arg& item : list()) values.push_back(item.integer());
  return values;
}

Axes Arg::axes(int rank) const {
  Axes values;
  for (const Arg& item : list()) values.push_back(item.axis(rank));
  return values;
}

Arg Call::operator[](std::string_view name) const {
  static const Argument none;
  for (size_t i = 0; i < call_.arguments.size(); ++i) {
    if (call_.arguments[i].first == name) return at(i);
  }
  return {scope_, none, name};
}

Arg Call::at(size_t position) const {
  if (position >= read_.size()) unsupported("an overload with so few arguments");
  read_[position] = true;
  return {scope_, call_.arguments[position].second, call_.arguments[position].first};
}

void Call::ignore(std::initializer_list<std::string_view> names) const {
  for (std::string_view name : names) (*this)[name];
}

DType Call::dtype_or(DType otherwise) const {
  return has("dtype") ? (*this)["dtype"].dtype() : otherwise;
}

std::optional<Type> Call::expected(size_t result) const {
  if (result >= call_.results.size() || !call_.results[result].type) return std::nullopt;
  return scope_.type(*call_.results[result].type);
}

DType Call::default_float() const {
  const bool shown =
      !call_.results.empty() && call_.results[0].type && is_floating(call_.results[0].type->dtype);
  return shown ? call_.results[0].type->dtype : f32;
}

void Call::refuse_unread_arguments() const {
  ignore({"layout", "device", "pin_memory", "memory_format", "non_blocking"});
  for (size_t i = 0; i < read_.size(); ++i) {
    const auto& [name, argument] = call_.arguments[i];
    if (!read_[i] && !Arg(scope_, argument, name).is_none()) {
      unsupported(cat("its argument `", name, '`'));
    }
  }
}

}  // namespace fusee::detail::aten
