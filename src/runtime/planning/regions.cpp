#include "runtime/planning/regions.h"

#include <numeric>
#include <ranges>
#include <set>

#include "core/checked.h"
#include "ir/size_limits.h"

namespace fusee::detail {
namespace {

// A smaller value stays in the outer caches anyway. A larger one would take hours in tiles, and
// is better refused for want of memory.
constexpr double least_tiled_bytes = 0x1p22;
constexpr double most_tiled_bytes = 0x1p42;

// A mask of this size is computed again by each of its readers, rather than kept.
constexpr double least_recomputed_bytes = 0x1p24;

constexpr size_t most_entries = 32;
constexpr double fewest_tiles = 8;

// Shorter sides would leave a product waiting for its other operand. Where that is narrow or
// shallow, fewer rows will do.
constexpr int64_t least_rows = 96;
constexpr int64_t least_rows_if_thin = 24;
constexpr int64_t least_columns = 256;
constexpr int64_t least_queries = 256;

bool is_cheap(const Node& node) {
  const auto* elementwise = node.as<op::Elementwise>();
  if (elementwise == nullptr) return node.is<op::Convert>() || node.is<op::Take>();
  constexpr Fn cheap[] = {Fn::neg, Fn::abs, Fn::bit_not, Fn::add,    Fn::sub,     Fn::mul,
                          Fn::max, Fn::min, Fn::bit_and, Fn::bit_or, Fn::bit_xor, Fn::select};
  return is_comparison(elementwise->fn) || std::ranges::count(cheap, elementwise->fn) > 0;
}

class Finder {
 public:
  Finder(const Schedule& schedule, Bindings symbols)
      : schedule_(schedule), graph_(schedule.graph), symbols_(symbols) {}

  std::vector<Job> jobs() {
    const auto count = static_cast<int>(schedule_.entries.size());
    std::vector<Job> jobs;
    if (std::ranges::none_of(schedule_.entries, [&](const Schedule::Entry& entry) {
          return bytes(entry.group.result()) >= least_tiled_bytes ||
                 (entry.is_reference && weight(entry) >= least_tiled_bytes);
        })) {
      for (int entry = 0; entry < count; ++entry) jobs.push_back({entry});
      return jobs;
    }
    survey();
    std::vector<bool> needed(graph_.size());
    for (ValueId output : graph_.outputs()) needed[schedule_.owners[output]] = true;
    for (int entry = count; entry-- > 0;) {
      if (!needed[result_of(entry)]) continue;
      jobs.push_back({entry, region_ending_in(entry)});
      for (ValueId value : jobs.back().reads(schedule_)) needed[schedule_.owners[value]] = true;
    }
    std::ranges::reverse(jobs);
    return jobs;
  }

 private:
  ValueId result_of(int entry) const { return schedule_.entries[entry].group.result(); }
  int producer_of(ValueId value) const { return schedule_.producers[schedule_.owners[value]]; }
  Dims shape(ValueId value) const { return evaluate(graph_[value].type.shape, symbols_); }

  double bytes(ValueId value) const {
    auto total = static_cast<double>(element_size(graph_[value].type.dtype));
    for (const Size& size : graph_[value].type.shape) {
      total *= static_cast<double>(size.evaluate(symbols_));
    }
    return total;
  }

  double bytes(const Region::Operand& operand) const {
    return operand.value < 0 ? 0 : bytes(operand.value);
  }

  // The largest value that an entry reads or writes.
  ValueId heaviest(const Schedule::Entry& entry) const {
    ValueId found = entry.group.result();
    for (ValueId value : entry.step.reads) {
      if (bytes(value) > bytes(found)) found = value;
    }
    return found;
  }
  double weight(const Schedule::Entry& entry) const { return bytes(heaviest(entry)); }

  void survey() {
    readers_.resize(schedule_.entries.size());
    const auto note = [&](int reader, ValueId value) {
      if (const int producer = producer_of(value); producer >= 0) {
        readers_[producer].push_back(reader);
      }
    };
    for (const Schedule::Entry& entry : schedule_.entries) {
      for (ValueId value : entry.step.reads) note(static_cast<int>(recomputed_.size()), value);
      recomputed_.push_back(is_worth_recomputing(entry));
    }
    for (ValueId output : graph_.outputs()) note(-1, output);
  }

  bool is_worth_recomputing(const Schedule::Entry& entry) const {
    const double size = bytes(entry.group.result());
    const auto is_at_hand = [&](ValueId value) {
      const int producer = producer_of(value);
      return bytes(schedule_.owners[value]) * 64 <= size ||
             (producer >= 0 && recomputed_[producer]);
    };
    return size >= least_recomputed_bytes && std::ranges::all_of(entry.step.reads, is_at_hand) &&
           std::ranges::all_of(entry.group.nodes, [&](ValueId at) { return is_cheap(graph_[at]); });
  }

  // Each tile of a product reads an operand again, which only a far larger value makes up for.
  bool suits_tiles(const Schedule::Entry& entry) const {
    if (entry.is_joined) return false;
    const Node& node = graph_[entry.group.first()];
    if (entry.is_reference || !(node.is<op::Matmul>() || node.is<op::Attention>())) return true;
    if (node.is<op::Attention>()) {
      return node.inputs.size() > 3 && bytes(node.inputs[3]) >= least_recomputed_bytes;
    }
    double sizes[] = {bytes(node.inputs[0]), bytes(node.inputs[1]), bytes(entry.group.first())};
    std::ranges::sort(sizes);
    const bool is_packed = std::ranges::count(entry.step.reads, node.inputs[1]) == 0;
    return sizes[2] >= (sizes[0] + sizes[1]) * (is_packed ? 8 : 2);
  }

  std::shared_ptr<const Region> region_ending_in(int last) const {
    const Schedule::Entry& entry = schedule_.entries[last];
    const ValueId result = entry.group.result();
    if (bytes(result) == 0 || weight(entry) < least_tiled_bytes || !suits_tiles(entry)) return {};
    Region region = start(last);
    if (!add(region, last)) return {};
    // Later entries come first, so that all of an entry's readers have had their turn.
    for (int next = last; region.entries.size() < most_entries;) {
      int candidate = -1;
      for (const Region::Operand& operand : region.operands) {
        const int producer = producer_of(operand.value);
        if (producer < next) candidate = std::max(candidate, producer);
      }
      if (candidate < 0) break;
      next = candidate;
      if (!may_join(region, next)) continue;
      if (Region grown = region; add(grown, next) && is_still_tileable(region, grown, next)) {
        region = std::move(grown);
      }
    }
    const double size = bytes(region.largest);
    if (size < least_tiled_bytes || size > most_tiled_bytes || most_tiles(region) < fewest_tiles) {
      return {};
    }
    std::ranges::reverse(region.entries);
    return std::make_shared<const Region>(std::move(region));
  }

  // The loops are the axes of the result, with those that a reduction could fold in two stages.
  Region start(int last) const {
    const ValueId result = result_of(last);
    const auto* reduce = graph_[result].as<op::Reduce>();
    const bool folds =
        reduce != nullptr && reduce->kind != Reduction::argmax && reduce->kind != Reduction::argmin;
    Region region{.extents = shape(folds ? graph_[result].inputs[0] : result)};
    region.granules = region.least = Dims::filled(region.extents.size(), 1);
    region.loops[result] = loops_along(shape(result));
    region.reduced = set_of(loops_along(region.extents)) & ~set_of(region.loops[result]);
    return region;
  }

  bool may_join(const Region& region, int entry) const {
    const auto is_inside = [&](int reader) {
      return std::ranges::count(region.entries, reader) > 0;
    };
    return bytes(result_of(entry)) > 0 && suits_tiles(schedule_.entries[entry]) &&
           (recomputed_[entry] || std::ranges::all_of(readers_[entry], is_inside));
  }

  // Only an entry that handles the largest values may narrow the choice of tiles.
  bool is_still_tileable(const Region& before, const Region& grown, int entry) const {
    if (grown.pinned == before.pinned && grown.largest.value == before.largest.value) return true;
    const double size = weight(schedule_.entries[entry]);
    if (grown.pinned != before.pinned &&
        (size < least_tiled_bytes || size * 2 < bytes(grown.largest))) {
      return false;
    }
    return bytes(grown.largest) < least_tiled_bytes || most_tiles(grown) >= fewest_tiles;
  }

  static double most_tiles(const Region& region) {
    double tiles = 1;
    for (const int64_t loop : region.largest.loops) {
      if (loop == no_loop || region.pinned[loop]) continue;
      const int64_t length = round_up(region.least[loop], region.granules[loop]);
      tiles *= static_cast<double>(ceil_div(region.extents[loop], length));
    }
    return tiles;
  }

  // Follows the loops from the entry's result to its operands. False if they cannot be followed.
  bool add(Region& region, int at) const {
    const Schedule::Entry& entry = schedule_.entries[at];
    const ValueId result = entry.group.result();
    const bool is_last = region.entries.empty();
    region.entries.push_back(at);

    // The views between this entry and its readers are now inside too.
    std::set<ValueId> inside(entry.group.nodes.begin(), entry.group.nodes.end());
    std::erase_if(region.operands, [&](const Region::Operand& operand) {
      if (schedule_.owners[operand.value] != result) return false;
      assign(region, region.loops, operand.value, operand.loops);
      for (ValueId view = operand.value; view != result; view = graph_[view].inputs[0]) {
        inside.insert(view);
      }
      return true;
    });
    std::map<ValueId, Loops> outside;
    for (ValueId value : std::views::reverse(inside)) {
      const std::optional<std::vector<Loops>> operands = follow(region, value, is_last);
      if (!operands) return false;
      for (size_t i = 0; i < operands->size(); ++i) {
        const ValueId operand = graph_[value].inputs[i];
        if (bytes(operand) == 0) return false;
        assign(region, inside.contains(operand) ? region.loops : outside, operand, (*operands)[i]);
      }
    }
    const std::vector<ValueId>& reads = entry.step.reads;
    if (!std::ranges::all_of(reads, [&](ValueId read) { return outside.contains(read); })) {
      return false;
    }
    for (const auto& [value, loops] : outside) {
      if (std::ranges::count(reads, value) > 0) {
        region.operands.push_back({at, value, loops});
      } else {
        region.pinned |= set_of(loops);  // A step cannot take a part of what it has packed.
      }
    }
    // Cutting a loop that misses this entry would repeat its work.
    if (!is_last && !recomputed_[at]) {
      region.pinned |= set_of(loops_along(region.extents)) & ~set_of(region.loops.at(result));
    }
    // A reference kernel works on copies of its operands and its result.
    const ValueId held = entry.is_reference ? heaviest(entry) : result;
    if ((entry.is_reference || !is_last) && bytes(held) > bytes(region.largest)) {
      region.largest = {at, held, (held == result ? region.loops : outside).at(held)};
    }
    return true;
  }

  std::optional<std::vector<Loops>> follow(Region& region, ValueId value, bool is_last) const {
    const Node& node = graph_[value];
    auto operands = operand_loops(graph_, node, symbols_, region.loops.at(value), region.pinned);
    if (operands && is_last && region.reduced.any())
      operands->front() = loops_along(region.extents);
    if (node.is<op::Matmul>()) {
      const size_t last = node.type.rank() - 1;
      const int64_t thinnest = std::min(shape(node.inputs[0]).back(), shape(value).back());
      require_length(region, value, last - 1, std::clamp(thinnest, least_rows_if_thin, least_rows));
      require_length(region, value, last, least_columns);
    }
    if (node.is<op::Attention>()) require_length(region, value, 1, least_queries);
    region.has_products |= node.is<op::Matmul>() || node.is<op::Attention>();
    return operands;
  }

  // Readers that want different parts of a value all get the whole.
  void assign(Region& region, std::map<ValueId, Loops>& all, ValueId value,
              const Loops& loops) const {
    const Loops& known = all.try_emplace(value, loops).first->second;
    const Dims sizes = shape(value);
    require_countable(sizes);
    for (size_t axis = 0; axis < loops.size(); ++axis) {
      const int64_t loop = loops[axis];
      if (known[axis] != loop) region.pinned |= set_of({known[axis], loop});
      if (loop == no_loop) continue;
      const int64_t extent = region.extents[loop];
      region.granules[loop] =
          std::lcm(region.granules[loop], extent / std::gcd(extent, sizes[axis]));
    }
  }

  void require_length(Region& region, ValueId value, size_t axis, int64_t length) const {
    const int64_t loop = region.loops.at(value)[axis];
    if (loop == no_loop) return;
    const int64_t tiles = std::max<int64_t>(shape(value)[axis] / length, 1);
    region.least[loop] = std::max(region.least[loop], region.extents[loop] / tiles);
  }

  const Schedule& schedule_;
  const Graph& graph_;
  Bindings symbols_;
  std::vector<std::vector<int>> readers_;  // Of each entry's result. An output is -1.
  std::vector<bool> recomputed_;
};

}  // namespace

std::vector<ValueId> Job::reads(const Schedule& schedule) const {
  if (!region) return schedule.entries[entry].step.reads;
  std::vector<ValueId> values;
  for (const Region::Operand& operand : region->operands) values.push_back(operand.value);
  return values;
}

std::vector<Job> find_jobs(const Schedule& schedule, Bindings symbols) {
  return Finder(schedule, symbols).jobs();
}

}  // namespace fusee::detail
