#include "python/trees/packed_calls.h"

#include <cstring>
#include <functional>
#include <numeric>

#include "python/torch_tensors.h"
#include "python/trees/copies.h"
#include "python/trees/join.h"

namespace fusee::detail::python::trees {
namespace {

// With fewer leaves, packing costs what it saves.
constexpr size_t fewest_rows = 3;

// The rows of one dtype, whose results share a buffer.
struct Group {
  DType dtype;
  int64_t count = 0;
  std::vector<size_t> rows;
};

// The rows whose leaves are all small, of one dtype, and fit each other.
class Selection {
 public:
  // `result_count(row)` gives 0 for a row that does not fit.
  template <class Count>
  Selection(Table& table, Count result_count) : columns_(table.columns()) {
    if (table.rows() < fewest_rows) return;
    elements_.resize(table.rows() * columns_);
    for (size_t row = 0; row < table.rows(); ++row) {
      const int64_t count = read(table, row) ? result_count((*this)[row]) : 0;
      if (count == 0) continue;
      const DType dtype = (*this)[row][0].dtype;
      auto group = std::ranges::find(groups, dtype, &Group::dtype);
      if (group == groups.end()) {
        group = groups.insert(group, {dtype});
        group->rows.reserve(table.rows() - row);
      }
      group->count += count;
      group->rows.push_back(row);
    }
  }

  std::span<const Elements> operator[](size_t row) const {
    return {elements_.data() + row * columns_, columns_};
  }

  void gather(const Group& group, size_t column, std::byte* to) const {
    for (const size_t row : group.rows) {
      const Elements& leaf = (*this)[row][column];
      std::memcpy(to, leaf.data, leaf.bytes());
      to += leaf.bytes();
    }
  }

  std::vector<Group> groups;

 private:
  bool read(Table& table, size_t row) {
    for (size_t column = 0; column < columns_; ++column) {
      const std::optional<Elements> leaf = table.elements(row, column);
      if (!leaf || (column > 0 && leaf->dtype != (*this)[row][0].dtype)) return false;
      elements_[row * columns_ + column] = *leaf;
    }
    return table.torch().is_plain();
  }

  size_t columns_;
  std::vector<Elements> elements_;
};

// The leaves of a result.
class Results {
 public:
  explicit Results(Table& table)
      : table_(table),
        slots_(table.rows()),
        pack_(std::make_shared<Pack>(table.torch().is_inference(), table.rows())) {}

  std::byte* allocate(DType dtype, int64_t count) {
    const Tensor buffer = Tensor::empty(dtype, {count});
    pack_->keep(buffer.owner());
    return buffer.data<std::byte>();
  }

  // Keeps a torch tensor that nothing else refers to.
  Tensor adopt(nb::object tensor) {
    Tensor view = from_torch(tensor, "A result");
    pack_->keep(std::make_shared<nb::object>(std::move(tensor)));
    return view;
  }

  void set(size_t row, const Elements& leaf) { slots_[row].packed = pack_->add(leaf); }
  void set(size_t row, nb::object leaf) { slots_[row].object = std::move(leaf); }
  bool has(size_t row) const { return slots_[row].packed >= 0 || slots_[row].object.is_valid(); }

  nb::object finish(LeafCall& call) {
    for (size_t row = 0; row < slots_.size(); ++row) {
      if (!has(row)) slots_[row].object = stored(call(table_, row));
    }
    return table_.outline().build(slots_, pack_);
  }

 private:
  Table& table_;
  std::vector<Slot> slots_;
  std::shared_ptr<Pack> pack_;
};

template <class T, class Operation>
void combine(const T* __restrict a, const T* __restrict b, T* __restrict out, int64_t count) {
  // At -O2, GCC vectorises only loops that leave no remainder.
  constexpr int block = 8;
  int64_t i = 0;
  for (; i + block <= count; i += block) {
    for (int j = 0; j < block; ++j) out[i + j] = Operation()(a[i + j], b[i + j]);
  }
  for (; i < count; ++i) out[i] = Operation()(a[i], b[i]);
}

template <class T>
void combine(Arithmetic arithmetic, std::span<const Elements> row, std::byte* out) {
  constexpr decltype(&combine<T, std::plus<>>) kernels[] = {
      nullptr, combine<T, std::plus<>>, combine<T, std::minus<>>, combine<T, std::multiplies<>>,
      combine<T, std::divides<>>};
  kernels[static_cast<int>(arithmetic)](reinterpret_cast<const T*>(row[0].data),
                                        reinterpret_cast<const T*>(row[1].data),
                                        reinterpret_cast<T*>(out), row[0].count);
}

// The memory of one result for all of a group's rows, which PyTorch computes in one call.
Tensor call_once(LeafCall& call, const Selection& selection, const Group& group, Results& results) {
  std::vector<nb::object> vectors;
  std::vector<PyObject*> values;
  for (size_t column = 0; column < call.columns().size(); ++column) {
    Tensor vector = Tensor::empty(group.dtype, {group.count});
    selection.gather(group, column, vector.data<std::byte>());
    values.push_back(vectors.emplace_back(to_torch(std::move(vector))).ptr());
  }
  try {
    nb::object all = call(values);
    dlpack::View view{};
    // A cast may give a dtype that Fusee lacks.
    if (!view_plain_tensor(all, view) || !host_dtype(view)) return {};
    return results.adopt(std::move(all));
  } catch (const nb::python_error& error) {
    // The calls leaf by leaf will raise it again, and name the leaf.
    if (!error.matches(PyExc_Exception)) throw;
    return {};
  }
}

// PyTorch would start and stop its threads once for each piece of each leaf.
void join_large_leaves(const Join& join, Table& table, Results& results) {
  // Up to this many elements PyTorch starts no threads, which a forked process may rely on.
  constexpr int64_t grain = 32768;
  TorchState& torch = table.torch();
  Copies copies;
  std::vector<Elements> pieces;
  for (size_t row = 0; row < table.rows(); ++row) {
    if (results.has(row) || torch.threads() == 1) continue;
    for (pieces.clear(); pieces.size() < table.columns();) {
      const std::optional<Elements> piece = table.elements(row, pieces.size(), INT64_MAX);
      if (!piece || piece->count <= grain) break;
      if (!pieces.empty() && piece->dtype != pieces[0].dtype) break;
      pieces.push_back(*piece);
    }
    if (pieces.size() < table.columns() || !torch.is_plain() || join.count(pieces) == 0 ||
        pieces[0].count <= grain * join.repeats(pieces[0])) {
      continue;
    }
    const Dims shape = join.shape(pieces);
    TorchState::Blank leaf =
        torch.blank(pieces[0].dtype, {shape.data(), shape.size()}, torch.is_inference());
    join.for_each_run(pieces, [&](const std::byte* from, int64_t bytes) {
      copies.add(leaf.data, from, bytes);
      leaf.data += bytes;
    });
    results.set(row, std::move(leaf.tensor));
  }
  copies.make(torch);
}

}  // namespace

nb::object call_pointwise(LeafCall& call, Table& table, const Pointwise& function) {
  const Selection selection(table, [&](std::span<const Elements> row) {
    const DType dtype = row[0].dtype;
    const bool fits = (function.takes_halves || (dtype != f16 && dtype != bf16)) &&
                      !torch_dtype(dtype).is(function.kept_dtype) &&
                      std::ranges::all_of(row.subspan(1), [&](const Elements& leaf) {
                        return std::ranges::equal(leaf.shape, row[0].shape);
                      });
    return fits ? row[0].count : 0;
  });
  Results results(table);
  for (const Group& group : selection.groups) {
    const bool is_native = function.arithmetic != Arithmetic::other && table.columns() == 2 &&
                           (group.dtype == f32 || group.dtype == f64);
    DType dtype = group.dtype;
    std::byte* next = nullptr;
    if (is_native) {
      next = results.allocate(dtype, group.count);
    } else if (group.rows.size() >= fewest_rows) {
      const Tensor all = call_once(call, selection, group, results);
      dtype = all.dtype();
      if (all.numel() == group.count && !is_complex(dtype)) next = all.data<std::byte>();
    }
    if (next == nullptr) continue;
    for (const size_t row : group.rows) {
      const Elements& first = selection[row][0];
      if (is_native) {
        dtype == f32 ? combine<float>(function.arithmetic, selection[row], next)
                     : combine<double>(function.arithmetic, selection[row], next);
      }
      results.set(row, {next, first.shape, first.count, dtype});
      next += first.count * element_size(dtype);
    }
  }
  return results.finish(call);
}

nb::object call_join(LeafCall& call, Table& table, int64_t axis, bool adds_axis) {
  const Join join{axis, adds_axis};
  const Selection selection(table, [&](std::span<const Elements> row) { return join.count(row); });
  Results results(table);
  for (const Group& group : selection.groups) {
    std::byte* next = results.allocate(group.dtype, group.count);
    for (const size_t row : group.rows) {
      const Dims shape = join.shape(selection[row]);
      results.set(row, {next, {shape.data(), shape.size()}, shape.product(), group.dtype});
      join.for_each_run(selection[row], [&](const std::byte* from, int64_t bytes) {
        std::memcpy(next, from, bytes);
        next += bytes;
      });
    }
  }
  join_large_leaves(join, table, results);
  return results.finish(call);
}

bool has_large_leaves_alike(Table& table) {
  constexpr int64_t least_mean_count = 8192;
  std::optional<DType> common;
  int64_t count = 0;
  for (size_t row = 0; row < table.rows(); ++row) {
    dlpack::View view{};
    // Packed leaves are counted too, so that packing does not change the answer.
    const std::optional<Elements> packed = table.packed(row, 0);
    if (!packed && !view_plain_tensor(table.object(row, 0), view)) return false;
    const std::optional<DType> dtype = packed ? packed->dtype : host_dtype(view);
    if (!dtype || *dtype != common.value_or(*dtype)) return false;
    common = dtype;
    count += packed
                 ? packed->count
                 : std::reduce(view.shape, view.shape + view.rank, int64_t{1}, std::multiplies());
  }
  return count > least_mean_count * static_cast<int64_t>(table.rows()) && common != f16 &&
         common != bf16;
}

nb::object gather_all(Table& table) {
  const Selection selection(table, [](std::span<const Elements> row) { return row[0].count; });
  if (selection.groups.size() != 1 || selection.groups[0].rows.size() != table.rows()) {
    return nb::none();
  }
  const Group& group = selection.groups[0];
  Tensor vector = Tensor::empty(group.dtype, {group.count});
  selection.gather(group, 0, vector.data<std::byte>());
  return to_torch(std::move(vector));
}

}  // namespace fusee::detail::python::trees
