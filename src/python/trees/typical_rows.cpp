#include "python/trees/typical_rows.h"

#include <set>

#include "core/extent.h"
#include "core/strides.h"

namespace fusee::detail::python::trees {
namespace {

// The view as a tensor of bytes, whose last axis runs through an element.
Tensor bytes_of(const dlpack::View& view) {
  const int64_t element = view.bits / 8 * view.lanes;
  Dims shape(std::span<const int64_t>(view.shape, view.rank));
  Dims strides = view.strides != nullptr ? Dims(std::span<const int64_t>(view.strides, view.rank))
                                         : dense_strides(shape);
  for (int64_t& stride : strides) stride *= element;
  shape.push_back(element);
  strides.push_back(1);
  return {u8, shape, strides, static_cast<std::byte*>(view.data) + view.byte_offset};
}

bool repeats_elements(const Tensor& tensor) {
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides()[axis] == 0 && tensor.shape()[axis] > 1) return true;
  }
  return false;
}

bool extents_meet(const Tensor& a, const Tensor& b) {
  const std::span<const std::byte> x = extent(a);
  const std::span<const std::byte> y = extent(b);
  return x.data() < y.data() + y.size() && y.data() < x.data() + x.size();
}

// Whether the row is a plain one, whose kind is then left in `kind`.
bool classify(Table& table, size_t row, bool broadcasts, std::vector<int>& kind) {
  kind.clear();
  Tensor target;
  for (size_t column = 0; column < table.columns(); ++column) {
    const nb::handle leaf = table.object(row, column);
    dlpack::View view{};
    if (!table.torch().is_unrestricted(leaf, column == 0) || !view_tensor(leaf, view) ||
        static_cast<size_t>(view.rank) >= max_rank) {
      return false;
    }
    kind.insert(kind.end(), {static_cast<int>(view.code), view.bits, view.lanes, view.device_type,
                             view.device_id, std::min(view.rank, 1)});
    const Tensor tensor = bytes_of(view);
    if (column == 0) {
      target = tensor;
      if (repeats_elements(target)) return false;
    } else if (broadcasts && leaf.is(table.object(row, 0))) {
      continue;  // Each element is read just before it is written.
    } else if (extents_meet(target, tensor) ||
               (broadcasts && !broadcasts_to({tensor.shape().data(), tensor.rank() - 1},
                                             {target.shape().data(), target.rank() - 1}))) {
      return false;
    }
  }
  return true;
}

}  // namespace

nb::object typical_rows(LeafCall& call, Table& table, bool broadcasts) {
  nb::list rows;
  std::set<std::vector<int>> seen;
  std::vector<int> kind;
  for (size_t row = 0; row < table.rows(); ++row) {
    if (!classify(table, row, broadcasts, kind)) return nb::none();
    if (seen.insert(kind).second) rows.append(call(table, row));
  }
  return rows;
}

}  // namespace fusee::detail::python::trees
