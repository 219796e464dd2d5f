// Sorts, whole or partial, and searches. Both compare unsigned keys that order as the values do.

#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "backends/cpu/steps/families.h"
#include "fusee/error.h"

namespace fusee::detail::cpu {
namespace {

template <class T>
using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
Key<T> key_of(T x) {
  constexpr Key<T> kTop = Key<T>{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Key<T>>(x) ^ kTop;
  } else {
    const auto bits = std::bit_cast<Key<T>>(x + T(0));  // The sum turns -0 into 0.
    const Key<T> flip = (Key<T>{0} - (bits >> (8 * sizeof(T) - 1))) | kTop;
    return std::isnan(x) ? ~Key<T>{0} : bits ^ flip;
  }
}

template <class K>
struct Item {
  K key;
  K position;

  bool operator<(const Item& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

// Stable, a byte at a time. The result is in `items` or in `spare`.
template <class K>
Item<K>* radix_sort(Item<K>* items, Item<K>* spare, int64_t count) {
  std::array<std::array<K, 256>, sizeof(K)> starts{};
  for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 8
    for (size_t byte = 0; byte < sizeof(K); ++byte) ++starts[byte][items[i].key >> 8 * byte & 255];
  }
  for (size_t byte = 0; byte < sizeof(K); ++byte) {
    std::array<K, 256>& next = starts[byte];
    if (next[items[0].key >> 8 * byte & 255] == static_cast<K>(count)) continue;
    K total = 0;
    for (K& start : next) total += std::exchange(start, total);
    for (int64_t i = 0; i < count; ++i) spare[next[items[i].key >> 8 * byte & 255]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

struct Sorting {
  AroundAxis around;
  int64_t count;
  bool descending;

  bool is_selection() const { return count * 16 <= around.length; }
  int64_t room() const { return is_selection() ? 2 * count + 16 : 2 * around.length; }
};

template <class T>
void sort_lane(const Sorting& sorting, const T* in, int64_t* out, Item<Key<T>>* items) {
  using K = Key<T>;
  const int64_t length = sorting.around.length, step = sorting.around.inner, count = sorting.count;
  const K flip = sorting.descending ? ~K{0} : 0;
  const auto item = [&](int64_t i) {
    return Item<K>{key_of(in[i * step]) ^ flip, static_cast<K>(i)};
  };
  int64_t held = sorting.is_selection() ? count : length;
  for (int64_t i = 0; i < held; ++i) items[i] = item(i);
  if (sorting.is_selection()) {
    // Most elements only meet the bar, which is the worst of the best so far.
    K bar = std::max_element(items, items + held)->key;
    for (int64_t i = count, room = sorting.room(); i < length; ++i) {
      if (item(i).key >= bar) continue;
      items[held++] = item(i);
      if (held < room) continue;
      std::nth_element(items, items + count - 1, items + held);
      held = count;
      bar = items[count - 1].key;
    }
  }
  if (sorting.is_selection() || length < 64) {
    std::sort(items, items + held);
  } else {
    items = radix_sort(items, items + length, length);
  }
  for (int64_t i = 0; i < count; ++i) out[i * step] = static_cast<int64_t>(items[i].position);
}

template <class T>
void emit_sort(Planner& planner, const View& x, const Sorting& sorting) {
  const AroundAxis a = sorting.around;
  const Task task{.kernel = "sort",
                  .scratch_bytes = sorting.room() * static_cast<int64_t>(sizeof(Item<Key<T>>)),
                  .bytes = static_cast<double>(x.bytes() + planner.result().bytes())};
  emit_ranges(planner, task, a.outer * a.inner, 8.0 * x.numel(),
              [=, in = x.ref, out = planner.result().ref](const Frame& frame, int64_t begin,
                                                          int64_t end, std::byte* scratch) {
                for (int64_t lane = begin; lane < end; ++lane) {
                  const int64_t block = lane / a.inner * a.inner, column = lane % a.inner;
                  sort_lane(sorting, frame.at<T>(in) + block * a.length + column,
                            frame.at<int64_t>(out) + block * sorting.count + column,
                            reinterpret_cast<Item<Key<T>>*>(scratch));
                }
              });
}

// Without a branch on the elements, so that several searches overlap.
template <class T>
int64_t count_before(const T* sorted, int64_t length, T value, bool right) {
  const Key<T> key = key_of(value);
  if (length == 0 || (right && key == ~Key<T>{0})) return length;
  const Key<T> limit = key + (right ? 1 : 0);
  int64_t first = 0;
  for (; length > 1; length -= length / 2) {
    first += (length / 2) & -int64_t{key_of(sorted[first + length / 2 - 1]) < limit};
  }
  return first + int64_t{key_of(sorted[first]) < limit};
}

template <class T>
void emit_search(Planner& planner, const View& sorted, const View& values, bool right) {
  emit_ranges(
      planner, {.kernel = "binary search", .bytes = 3.0 * values.bytes()}, values.numel(),
      40.0 * values.numel(),
      [=, out = planner.result().ref](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
        const int64_t length = sorted.shape[1], each = values.shape[1];
        for (int64_t i = begin; i < end;) {
          const T* row = frame.at<T>(sorted.ref) + i / each * length;
          for (const int64_t stop = std::min(end, (i / each + 1) * each); i < stop; ++i) {
            frame.at<int64_t>(out)[i] =
                count_before(row, length, frame.at<T>(values.ref)[i], right);
          }
        }
      });
}

bool has_keys(DType dtype) { return dtype == f32 || dtype == f64 || dtype == i32 || dtype == i64; }

template <class F>
void with_keyed_type(DType dtype, F f) {
  if (dtype == f32) return f(float{});
  if (dtype == f64) return f(double{});
  return dtype == i32 ? f(int32_t{}) : f(int64_t{});
}

}  // namespace

PlanFunction plan_argsort(const Context& context, const Node& node, const op::Argsort& op) {
  if (!has_keys(context.graph[node.inputs[0]].type.dtype)) return {};
  return [&node, &op](Planner& planner) {
    const View x = planner.dense(planner.read(node.inputs[0]));
    const Sorting sorting{{x.shape, static_cast<size_t>(op.axis)},
                          op.count.evaluate(planner.symbols()),
                          op.descending};
    if (element_size(x.dtype) == 4 && sorting.around.length > UINT32_MAX) {
      throw InputError(cat("A sort takes fewer than 2^32 elements", located(node.origin), '.'));
    }
    with_keyed_type(x.dtype, [&]<class T>(T) { emit_sort<T>(planner, x, sorting); });
  };
}

PlanFunction plan_search(const Context& context, const Node& node, const op::Search& op) {
  if (!has_keys(context.graph[node.inputs[0]].type.dtype)) return {};
  return [&node, &op](Planner& planner) {
    const View sorted = planner.dense(planner.read(node.inputs[0]));
    const View values = planner.dense(planner.read(node.inputs[1]));
    with_keyed_type(values.dtype,
                    [&]<class T>(T) { emit_search<T>(planner, sorted, values, op.right); });
  };
}

}  // namespace fusee::detail::cpu
