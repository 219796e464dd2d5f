#include "runtime/planning/tiling.h"

#include <numeric>

#include "core/checked.h"
#include "core/memory.h"

namespace fusee::detail {
namespace {

using Kind = Plan::Place::Kind;

// Of a tile's largest value. A few of these stay in any L2 cache. Products block for it themselves.
constexpr int64_t tile_bytes = 96 << 10;
constexpr int64_t tile_bytes_with_products = 1 << 20;

// Along memory, shorter runs waste cache lines and vector lanes, unless all of it is in the cache.
constexpr int64_t least_run_bytes = 1024;

// Or else the partial results of a reduction would be nearly as large as its operand.
constexpr int64_t least_reduced = 32;

// Each loop whose last tile is shorter doubles the number of plans.
constexpr size_t most_ragged_loops = 3;

// Calls are interrupted between tasks.
constexpr int64_t most_tiles_in_task = 1 << 16;

// The shape of a value's part in a tile with these lengths.
Dims part_of(Dims shape, const Loops& loops, const Dims& extents, const Dims& lengths) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t loop = loops[axis];
    if (loop == no_loop) continue;
    const int64_t common = std::gcd(shape[axis], extents[loop]);
    shape[axis] = shape[axis] / common * (lengths[loop] / (extents[loop] / common));
  }
  return shape;
}

// A view outside the region, of which each tile takes a part.
struct Operand {
  View view;
  Loops loops;
};

class TileChoice {
 public:
  TileChoice(const Region& region, std::span<const Operand> operands, const Operand& largest)
      : region_(region), operands_(operands), largest_(largest), least_(region.least) {
    keep_runs(largest_);
    for (const Operand& operand : operands) keep_runs(operand);
  }

  // Halves one loop after another: the one that makes the tiles read least, or else the outermost.
  Dims lengths() const {
    Dims lengths = region_.extents;
    const int64_t most = region_.has_products ? tile_bytes_with_products : tile_bytes;
    while (bytes(largest_, lengths) > static_cast<double>(most)) {
      std::optional<std::pair<bool, double>> lowest;
      Dims best = lengths;
      for (const int64_t loop : largest_.loops) {
        const std::optional<Dims> cut = loop == no_loop ? std::nullopt : halved(lengths, loop);
        if (!cut) continue;
        const std::pair<bool, double> cost(region_.reduced[loop], traffic(*cut));
        if (lowest && std::pair(cost.first, cost.second * 1.02) >= *lowest) continue;
        lowest = cost;
        best = *cut;
      }
      if (!lowest) break;
      lengths = best;
    }
    return lengths;
  }

 private:
  void keep_runs(const Operand& operand) {
    const auto& [view, loops] = operand;
    for (size_t axis = 0; axis < loops.size(); ++axis) {
      const int64_t loop = loops[axis], stride = std::abs(view.strides[axis]);
      if (loop == no_loop || stride == 0 || view.bytes() < 2 * tile_bytes) continue;
      const int64_t run = ceil_div(least_run_bytes / element_size(view.dtype), stride);
      const int64_t tiles = std::max<int64_t>(view.shape[axis] / run, 1);
      least_[loop] = std::max(least_[loop], region_.extents[loop] / tiles);
    }
  }

  std::optional<Dims> halved(Dims lengths, int64_t loop) const {
    const int64_t length = std::max(ceil_div(lengths[loop], 2), least_[loop]);
    const int64_t granule = region_.granules[loop];
    if (region_.pinned[loop] || round_up(length, granule) >= lengths[loop]) return std::nullopt;
    lengths[loop] = round_up(length, granule);
    size_t ragged = 0;
    int64_t reduced = 1;
    for (size_t i = 0; i < lengths.size(); ++i) {
      if (region_.extents[i] % lengths[i] != 0) ++ragged;
      if (region_.reduced[i]) reduced *= lengths[i];
    }
    if (ragged > most_ragged_loops || (region_.reduced[loop] && reduced < least_reduced)) {
      return std::nullopt;
    }
    return lengths;
  }

  double bytes(const Operand& operand, const Dims& lengths) const {
    const Dims shape = part_of(operand.view.shape, operand.loops, region_.extents, lengths);
    auto total = static_cast<double>(element_size(operand.view.dtype));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (operand.view.strides[axis] != 0) total *= static_cast<double>(shape[axis]);
    }
    return total;
  }

  double traffic(const Dims& lengths) const {
    double total = 0;
    for (const Operand& operand : operands_) total += bytes(operand, lengths);
    return total / bytes(largest_, lengths);
  }

  const Region& region_;
  std::span<const Operand> operands_;
  Operand largest_;
  Dims least_;
};

// Plans a region for one tile. Its inputs are the parts of the operands, and last of the result.
class TileBuilder final : public PlanBuilder {
 public:
  TileBuilder(const PlanBuilder& outer, const Region& region, const Dims& lengths, int threads)
      : PlanBuilder(outer.schedule(), outer.symbols(), threads),
        region_(region),
        lengths_(lengths) {}

  Dims shape(ValueId value) const override {
    const Dims whole = PlanBuilder::shape(value);
    const auto found = loops_.find(value);
    return found == loops_.end() ? whole : part_of(whole, found->second, region_.extents, lengths_);
  }

  Plan build(std::span<const Operand> operands) {
    for (const int entry : region_.entries) {
      advance_to(entry);
      loops_ = region_.loops;
      for (size_t i = 0; i < region_.operands.size(); ++i) {
        const Region::Operand& operand = region_.operands[i];
        if (operand.entry != entry) continue;
        loops_[operand.value] = operand.loops;
        place(operand.value, part(operands, i, operand.value));
      }
      const ValueId value = schedule().entries[entry].group.result();
      const bool is_last = entry == region_.entries.back();
      const View target = is_last ? part(operands, operands.size() - 1, value) : View();
      const View result = is_last && target.is_dense()
                              ? target
                              : temporary(graph()[value].type.dtype, shape(value));
      plan_step(entry, result);
      place(value, result);
      if (is_last) copy(result, target);
    }
    return finish();
  }

 private:
  View part(std::span<const Operand> operands, size_t position, ValueId value) {
    const View& whole = operands[position].view;
    View view =
        add_buffer({Kind::input, static_cast<int64_t>(position)}, whole.dtype, shape(value));
    if (!is_dense(view.shape, whole.strides)) view.strides = whole.strides;
    return view;
  }

  const Region& region_;
  Dims lengths_;
  std::map<ValueId, Loops> loops_;  // As the current entry sees them.
};

// A region's plans, and where each tile finds its operands.
struct Tiles {
  struct Cursor {
    Ref first;
    Dims steps;  // In bytes, for each loop.
  };

  Dims counts;
  std::vector<size_t> ragged;  // The loops whose last tile is shorter.
  std::vector<Plan> plans;     // Bit i of the index says that the tile is last in ragged loop i.
  std::vector<Cursor> cursors;
  int64_t arena_bytes = 0;
  int64_t table_bytes = 0;  // For the buffers' addresses.

  Dims position_of(int64_t tile) const {
    Dims position = counts;
    for (size_t loop = counts.size(); loop-- > 0; tile /= counts[loop]) {
      position[loop] = tile % counts[loop];
    }
    return position;
  }

  const Plan& plan_at(const Dims& position) const {
    size_t index = 0;
    for (size_t i = 0; i < ragged.size(); ++i) {
      if (position[ragged[i]] == counts[ragged[i]] - 1) index |= size_t{1} << i;
    }
    return plans[index];
  }

  Frame bind(const Frame& outer, const Dims& position, std::byte* arena, std::byte* table) const {
    auto* const buffers = reinterpret_cast<std::byte**>(table);
    std::byte** next = buffers;
    for (const Plan::Place& place : plan_at(position).buffers) {
      if (place.kind == Kind::arena) {
        *next++ = arena + place.where;
        continue;
      }
      const auto& [first, steps] = cursors[place.where];
      *next++ = outer.at(first) +
                std::inner_product(position.begin(), position.end(), steps.begin(), int64_t{0});
    }
    return {buffers};
  }
};

Tiles::Cursor cursor_for(const Operand& operand, const Region& region, const Dims& lengths) {
  const auto& [view, loops] = operand;
  const Dims part = part_of(view.shape, loops, region.extents, lengths);
  Tiles::Cursor cursor{view.ref, Dims::filled(lengths.size(), 0)};
  for (size_t axis = 0; axis < loops.size(); ++axis) {
    if (loops[axis] == no_loop) continue;
    cursor.steps[loops[axis]] = part[axis] * view.strides[axis] * element_size(view.dtype);
  }
  return cursor;
}

void plan_tiles(Tiles& tiles, const PlanBuilder& outer, const Region& region, const Dims& lengths,
                std::span<const Operand> operands, int threads) {
  for (size_t loop = 0; loop < lengths.size(); ++loop) {
    if (region.extents[loop] % lengths[loop] != 0) tiles.ragged.push_back(loop);
  }
  for (size_t index = 0; index < size_t{1} << tiles.ragged.size(); ++index) {
    Dims own = lengths;
    for (size_t i = 0; i < tiles.ragged.size(); ++i) {
      const size_t loop = tiles.ragged[i];
      if ((index >> i & 1) != 0) own[loop] = region.extents[loop] % lengths[loop];
    }
    const Plan& plan =
        tiles.plans.emplace_back(TileBuilder(outer, region, own, threads).build(operands));
    tiles.arena_bytes = std::max(tiles.arena_bytes, plan.arena_bytes);
    tiles.table_bytes = std::max(
        tiles.table_bytes, round_up(std::ssize(plan.buffers) * int64_t{sizeof(void*)}, cache_line));
  }
}

// Each thread takes whole tiles, and has their arena in its scratch memory.
void emit_side_by_side(Planner& planner, const std::shared_ptr<const Tiles>& tiles) {
  Task whole;
  std::vector<std::string_view> kernels;
  for (const Task& task : tiles->plans[0].tasks) {
    if (std::ranges::count(kernels, task.kernel) == 0) kernels.push_back(task.kernel);
    whole.flops += task.flops;
    whole.bytes += task.bytes;
  }
  for (const Plan& plan : tiles->plans) {
    for (const Task& task : plan.tasks) {
      whole.scratch_bytes = std::max(whole.scratch_bytes, task.scratch_bytes);
    }
  }
  const int64_t count = tiles->counts.product();
  for (int64_t first = 0; first < count; first += most_tiles_in_task) {
    const int64_t share = std::min(count - first, most_tiles_in_task);
    planner.emit({.kernel = cat("tiled ", join(kernels, ", ")),
                  .tiles = share,
                  .scratch_bytes = tiles->table_bytes + tiles->arena_bytes + whole.scratch_bytes,
                  .flops = whole.flops * static_cast<double>(share),
                  .bytes = whole.bytes * static_cast<double>(share),
                  .run = [tiles, first](const Frame& outer, int64_t tile, std::byte* scratch) {
                    const Dims position = tiles->position_of(first + tile);
                    std::byte* arena = scratch + tiles->table_bytes;
                    const Frame frame = tiles->bind(outer, position, arena, scratch);
                    for (const Task& task : tiles->plan_at(position).tasks) {
                      for (int64_t part = 0; part < task.tiles; ++part) {
                        task.run(frame, part, arena + tiles->arena_bytes);
                      }
                    }
                  }});
  }
}

// All threads work on one tile after another, in one arena.
void emit_in_turn(Planner& planner, const std::shared_ptr<const Tiles>& tiles) {
  const Ref arena = planner.temporary(u8, {tiles->arena_bytes}).ref;
  for (int64_t tile = 0; tile < tiles->counts.product(); ++tile) {
    const Dims position = tiles->position_of(tile);
    for (const Task& task : tiles->plan_at(position).tasks) {
      planner.emit({.kernel = cat("tiled ", task.kernel),
                    .tiles = task.tiles,
                    .scratch_bytes = tiles->table_bytes + task.scratch_bytes,
                    .flops = task.flops,
                    .bytes = task.bytes,
                    .run = [tiles, position, arena, &task](const Frame& outer, int64_t part,
                                                           std::byte* scratch) {
                      task.run(tiles->bind(outer, position, outer.at(arena), scratch), part,
                               scratch + tiles->table_bytes);
                    }});
    }
  }
}

// Plans the region's last step, a reduction, once more for the results of its tiles.
class PartialsBuilder final : public Planner {
 public:
  PartialsBuilder(PlanBuilder& outer, const View& partials, const View& result)
      : outer_(outer), partials_(partials), result_(result) {}

  const Graph& graph() const override { return outer_.graph(); }
  Bindings symbols() const override { return outer_.symbols(); }
  int threads() const override { return outer_.threads(); }
  View read(ValueId /*value*/) override { return partials_; }
  View result() override { return result_; }
  Dims shape(ValueId /*value*/) const override { return partials_.shape; }
  View temporary(DType dtype, const Dims& shape) override { return outer_.temporary(dtype, shape); }
  void copy(const View& from, const View& to) override { outer_.copy(from, to); }
  void emit(Task task) override { outer_.emit(std::move(task)); }

 private:
  PlanBuilder& outer_;
  View partials_;
  View result_;
};

}  // namespace

void plan_in_tiles(PlanBuilder& builder, const Region& region, const View& result) {
  const Schedule::Entry& last = builder.schedule().entries[region.entries.back()];
  std::vector<Operand> operands;
  for (const auto& [entry, value, loops] : region.operands) {
    const Node& reader = builder.graph()[builder.schedule().entries[entry].group.first()];
    const View view = builder.read(value);
    // Or else each tile would make the same copy.
    const bool is_copied = reader.is<op::Blend>() && reader.inputs[0] == value &&
                           (set_of(loops) & ~region.pinned).none();
    operands.push_back({is_copied ? builder.dense(view) : view, loops});
  }
  operands.push_back({result, region.loops.at(last.group.result())});
  const Dims shape = builder.shape(region.largest.value);
  const Operand largest{
      {{}, builder.graph()[region.largest.value].type.dtype, shape, dense_strides(shape)},
      region.largest.loops};
  const Dims lengths = TileChoice(region, operands, largest).lengths();

  const auto tiles = std::make_shared<Tiles>();
  Dims partial_shape = result.shape;
  for (size_t loop = 0; loop < lengths.size(); ++loop) {
    tiles->counts.push_back(ceil_div(region.extents[loop], lengths[loop]));
    if (region.reduced[loop]) partial_shape[loop] = tiles->counts.back();
  }
  const bool has_partials = partial_shape != result.shape;
  View& target = operands.back().view;
  if (has_partials) {
    const View partials = builder.temporary(result.dtype, partial_shape);
    target = {partials.ref, result.dtype, result.shape, partials.strides};
  }
  for (const Operand& operand : operands) {
    tiles->cursors.push_back(cursor_for(operand, region, lengths));
  }
  for (size_t loop = 0; loop < lengths.size(); ++loop) {
    if (!region.reduced[loop]) continue;
    tiles->cursors.back().steps[loop] = target.strides[loop] * element_size(target.dtype);
  }

  // Tiles that could not be made small would each take too much of a thread's memory.
  constexpr int64_t most_in_turn = 1024, largest_side_by_side = 8 << 20;
  const int64_t count = tiles->counts.product();
  const bool in_turn =
      count < 2 * int64_t{builder.threads()} ||
      (count <= most_in_turn && largest.view.bytes() / count > largest_side_by_side);
  plan_tiles(*tiles, builder, region, lengths, operands, in_turn ? builder.threads() : 1);
  (in_turn ? emit_in_turn : emit_side_by_side)(builder, tiles);
  if (has_partials) {
    PartialsBuilder partials(builder, {target.ref, target.dtype, partial_shape, target.strides},
                             result);
    last.step.plan(partials);
  }
}

}  // namespace fusee::detail
