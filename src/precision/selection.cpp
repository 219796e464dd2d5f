#include "precision/selection.h"

#include <cmath>
#include <cstdio>

namespace fusee::detail {
namespace {

using enum Precision;
using Members = std::vector<size_t>;  // Layers, in the order in which they run.

// With fewer elements, the results' error says little of what other arguments will give.
constexpr int64_t fewest_telling_elements = 32;

// Limits on the runs over the batches.
constexpr int most_blocks = 8;
constexpr int most_splits = 7;
constexpr int most_trials = 6;

// Ordinary layers have about 1% in int8 and 10% in int4.
double ruinous_error(Precision precision) { return precision == int4 ? 0.3 : 0.1; }

// All but these layers are exact.
Choices only(const Choices& choices, const Members& members) {
  Choices some(choices.size(), exact);
  for (const size_t layer : members) some[layer] = choices[layer];
  return some;
}

std::array<Members, 2> halves(const Members& members) {
  const auto middle = members.begin() + std::ssize(members) / 2;
  return {Members(members.begin(), middle), Members(middle, members.end())};
}

Members lossy_layers(const Choices& choices) {
  Members members;
  for (size_t layer = 0; layer < choices.size(); ++layer) {
    if (choices[layer] != exact) members.push_back(layer);
  }
  return members;
}

class RuinSearch {
 public:
  RuinSearch(Layers& layers, Meter& meter, Precision asked, double floor)
      : layers_(layers),
        meter_(meter),
        limit_(ruinous_error(asked) + floor),
        result_{layers.nearest(asked), {}, std::vector<std::string>(layers.size())} {}

  Selection run(bool is_integer) && {
    // A layer that leaves int4 is tried again in int8.
    for (Members suspects = lossy_layers(result_.choices); is_integer && !suspects.empty();) {
      const auto errors = meter_.own_errors(layers_, only(result_.choices, suspects));
      std::erase_if(suspects, [&](size_t layer) {
        if (errors[layer].value_or(0) <= ruinous_error(result_.choices[layer])) return true;
        demote(layer, *errors[layer], "its own result");
        return result_.choices[layer] == exact;
      });
    }
    result_.measured = meter_.measure(layers_.rewrite(result_.choices));
    // An infinite error is a result whose size has changed, for which no one layer is to blame.
    if (is_integer && result_.measured.elements >= fewest_telling_elements &&
        std::isfinite(result_.measured.error) &&
        blame(lossy_layers(result_.choices), result_.measured.error)) {
      result_.measured = meter_.measure(layers_.rewrite(result_.choices));
    }
    return std::move(result_);
  }

 private:
  void demote(size_t layer, double error, std::string_view where) {
    Precision& choice = result_.choices[layer];
    result_.notes[layer] = cat(name(choice), " would cost ", format_error(error), " in ", where);
    choice = choice == int4 ? int8 : exact;
  }

  // Finds by bisection a layer whose error later layers amplify, or which lies in a branch or a
  // loop. Gives whether there was one.
  bool blame(const Members& members, double error) {
    if (error <= limit_ || members.empty()) return false;
    if (members.size() == 1) {
      demote(members[0], error, "the results");
      return true;
    }
    bool found = false;
    for (const Members& half : halves(members)) {
      if (runs_left_-- <= 0) break;
      found |= blame(half, meter_.measure(layers_.rewrite(only(result_.choices, half))).error);
    }
    return found;
  }

  Layers& layers_;
  Meter& meter_;
  double limit_;
  Selection result_;
  int runs_left_ = 20;
};

// The errors of different layers are about independent, so their squares add up in the results. A
// probe gives every layer's own error at once, and runs of a few groups of layers tell how much of
// that reaches the results. Upgrades are then ranked by the error that they add for the time that
// they save, and measurements decide how many to take.
class SpeedSearch {
 public:
  SpeedSearch(Layers& layers, Meter& meter, const Backend& backend, double tolerance)
      : layers_(layers),
        meter_(meter),
        backend_(backend),
        tolerance_(tolerance),
        options_(layers.size()),
        fastest_(layers.size(), exact),
        notes_(layers.size(), "nothing is faster") {}

  Selection run() && {
    add_options(int16, Accuracy::int16, 1e-4);
    add_options(bfloat16, Accuracy::bfloat16, 3e-3);
    add_options(int8, Accuracy::int8, 1e-2);
    measure_blocks();
    split_groups();
    Selection result = take_upgrades(rank_upgrades());
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      for (const Option& option : options_[layer]) {
        if (option.precision == result.choices[layer]) {
          notes_[layer] = option.is_measured ? cat("own error ", format_error(option.error)) : "";
        }
      }
    }
    result.notes = std::move(notes_);
    return result;
  }

 private:
  struct Option {
    Precision precision;
    double saving;  // Of time.
    double error;   // Of the layer's own result.
    bool is_measured;
  };

  // Layers that were measured together, each at its fastest.
  struct Group {
    Members members;
    double error;
  };

  struct Upgrade {
    size_t layer;
    Precision precision;
    double squared_error;  // That it is expected to add to the results'.
    double saving;
  };

  // Over all the batches, or 0 if none reaches the layer.
  double cost(const Layer& layer, Accuracy accuracy) const {
    double total = 0;
    for (const Meter::Call& call : meter_.calls()) {
      for (const Layer::Use& use : layer.uses) {
        if (use.method != call.method || use.variant != call.variant) continue;
        total += backend_.product_cost(layers_.graph_of(use), use.value, call.symbols, accuracy);
      }
    }
    return total;
  }

  // `typical` stands for the error of a layer that cannot be probed.
  void add_options(Precision precision, Accuracy accuracy, double typical) {
    constexpr double least_saving = 0.1;
    Choices choices = layers_.nearest(precision);
    std::vector<double> savings(layers_.size());
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      const double before = layers_[layer].is_table ? 0 : cost(layers_[layer], Accuracy::exact);
      if (before == 0 && !layers_[layer].is_table) notes_[layer] = not_reached;
      if (before > 0) savings[layer] = before - cost(layers_[layer], accuracy);
      if (savings[layer] <= least_saving * before) choices[layer] = exact;
    }
    const auto errors = meter_.own_errors(layers_, choices);
    for (const size_t layer : lossy_layers(choices)) {
      const bool is_probed = !block_of(layer);
      notes_[layer] = errors[layer] || !is_probed ? "needed for the tolerance" : not_reached;
      if ((is_probed && !errors[layer]) || errors[layer] > ruinous_error(precision)) continue;
      std::vector<Option>& options = options_[layer];
      options.push_back(
          {precision, savings[layer], errors[layer].value_or(typical), errors[layer].has_value()});
      fastest_[layer] = std::ranges::max(options, {}, &Option::saving).precision;
    }
  }

  // For a layer that is used only within branches or loops, where its first use's block starts.
  std::optional<std::tuple<size_t, size_t, ValueId>> block_of(size_t layer) const {
    std::optional<std::tuple<size_t, size_t, ValueId>> block;
    for (const Layer::Use& use : layers_[layer].uses) {
      if (std::ranges::none_of(meter_.calls(), [&](const Meter::Call& call) {
            return call.method == use.method && call.variant == use.variant;
          })) {
        continue;
      }
      if (layers_.is_probed(use)) return std::nullopt;
      if (block) continue;
      const Graph& graph = layers_.graph_of(use);
      ValueId start = use.value;
      while (start > 0 && !starts_or_ends_block(graph[start])) --start;
      block = {use.method, use.variant, start};
    }
    return block;
  }

  static bool starts_or_ends_block(const Node& node) {
    return node.is<op::If>() || node.is<op::Else>() || node.is<op::Loop>() ||
           node.is<op::While>() || node.is<op::End>();
  }

  // Layers that change no result, as in a branch that no batch takes, have an unknown error.
  void add_group(Members members) {
    const Choices choices = only(fastest_, members);
    const Measurement measured = measure(choices);
    elements_ = std::min(elements_, measured.elements);
    if (measured.error == 0) return leave_exact(members, not_reached);
    groups_.push_back({std::move(members), std::min(measured.error, 1.0)});
  }

  void leave_exact(const Members& members, std::string_view note) {
    for (const size_t layer : members) options_[layer].clear(), notes_[layer] = note;
  }

  Measurement measure(const Choices& choices) {
    if (const auto found = measured_.find(choices); found != measured_.end()) return found->second;
    return measured_[choices] = meter_.measure(layers_.rewrite(choices));
  }

  void measure_blocks() {
    std::map<std::optional<std::tuple<size_t, size_t, ValueId>>, Members> blocks;
    for (const size_t layer : lossy_layers(fastest_)) blocks[block_of(layer)].push_back(layer);
    int runs_left = most_blocks;
    for (auto& [block, members] : blocks) {
      if (runs_left-- > 0) {
        add_group(std::move(members));
      } else {
        leave_exact(members, "not measured: too many branches and loops");
      }
    }
  }

  // Other arguments give other errors, the more so the fewer elements were seen.
  double target() const { return tolerance_ / (2 + 4 / std::sqrt(static_cast<double>(elements_))); }

  // Splits the group with the most error, to tell sensitive layers from the rest.
  void split_groups() {
    for (int split = 0; split < most_splits && !groups_.empty(); ++split) {
      double total = 0;
      for (const Group& group : groups_) total += group.error * group.error;
      if (std::sqrt(total) <= target() && elements_ >= fewest_telling_elements) return;
      const auto worst = std::ranges::max_element(groups_, {}, [](const Group& group) {
        return group.members.size() > 1 ? group.error : 0;
      });
      if (worst->members.size() == 1) return;
      const std::array<Members, 2> parts = halves(worst->members);
      groups_.erase(worst);
      for (const Members& part : parts) add_group(part);
    }
  }

  // How many times its layers' own squared errors a group gives the results.
  double amplification(const Group& group) const {
    double own = 0;
    for (const size_t layer : group.members) {
      own += std::pow(std::ranges::max(options_[layer], {}, &Option::saving).error, 2);
    }
    return own > 0 ? group.error * group.error / own : 1;
  }

  // The best bargains first. A layer's upgrades keep their order, as each is a worse one.
  std::vector<Upgrade> rank_upgrades() const {
    const auto price = [](const Upgrade& upgrade) {
      return upgrade.squared_error / upgrade.saving;
    };
    std::vector<Upgrade> upgrades;
    for (const Group& group : groups_) {
      const double factor = amplification(group);
      for (const size_t layer : group.members) {
        for (Option present{exact};;) {
          std::optional<Upgrade> best;
          Option next = present;
          for (const Option& option : options_[layer]) {
            const double added = option.error * option.error - present.error * present.error;
            const Upgrade upgrade{layer, option.precision, factor * std::max(added, 0.0),
                                  option.saving - present.saving};
            if (upgrade.saving > 0 && (!best || price(upgrade) < price(*best))) {
              best = upgrade, next = option;
            }
          }
          if (!best) break;
          upgrades.push_back(*best);
          present = next;
        }
      }
    }
    std::ranges::stable_sort(upgrades, {}, price);
    return with_misfits_last(upgrades);
  }

  // One large upgrade that does not fit, such as a head's, must not hold up the small ones after
  // it.
  std::vector<Upgrade> with_misfits_last(const std::vector<Upgrade>& upgrades) const {
    std::vector<Upgrade> fitting, misfits;
    std::vector<bool> is_held_up(layers_.size());
    double left = target() * target();
    for (const Upgrade& upgrade : upgrades) {
      if (upgrade.squared_error > left) is_held_up[upgrade.layer] = true;
      if (!is_held_up[upgrade.layer]) left -= upgrade.squared_error;
      (is_held_up[upgrade.layer] ? misfits : fitting).push_back(upgrade);
    }
    fitting.insert(fitting.end(), misfits.begin(), misfits.end());
    return fitting;
  }

  // Takes as many as are expected to fit, and corrects the expectation by each measurement.
  Selection take_upgrades(const std::vector<Upgrade>& upgrades) {
    std::vector<double> expected = {0};  // The squared error of the first so many.
    for (const Upgrade& each : upgrades) expected.push_back(expected.back() + each.squared_error);
    Selection best{Choices(layers_.size(), exact)};
    size_t passed = 0, failed = upgrades.size() + 1;
    double correction = 1;
    for (int trial = 0; trial < most_trials && passed + 1 < failed; ++trial) {
      const double allowed = target() * target() / correction;
      size_t count = std::ranges::upper_bound(expected, allowed) - expected.begin() - 1;
      // A wrong expectation, as of results that jump, leaves only bisection.
      const bool has_failed = failed <= upgrades.size();
      if (count >= failed || !std::isfinite(correction)) count = (passed + failed) / 2;
      if (count <= passed && (!has_failed || passed > 0)) break;
      if (count <= passed) count = (passed + failed) / 2;
      Choices choices(layers_.size(), exact);
      for (size_t i = 0; i < count; ++i) choices[upgrades[i].layer] = upgrades[i].precision;
      const Measurement measured = measure(choices);
      // A little more than was measured, so that the next trial is likely to pass.
      if (expected[count] > 0) correction = 1.2 * measured.error * measured.error / expected[count];
      if (measured.error > target()) {
        failed = count;
        continue;
      }
      passed = count;
      best = {std::move(choices), measured};
      if (elements_ < fewest_telling_elements || measured.error == 0) break;
    }
    return best;
  }

  static constexpr std::string_view not_reached = "not measured: no batch shows its error";

  Layers& layers_;
  Meter& meter_;
  const Backend& backend_;
  double tolerance_;
  std::vector<std::vector<Option>> options_;  // For each layer, those faster than exact.
  Choices fastest_;
  std::vector<std::string> notes_;
  std::vector<Group> groups_;
  std::map<Choices, Measurement> measured_;
  int64_t elements_ = Measurement().elements;
};

}  // namespace

Selection keep_out_ruined(Layers& layers, Meter& meter, Precision asked, double floor) {
  return RuinSearch(layers, meter, asked, floor).run(asked == int8 || asked == int4);
}

Selection select_fastest(Layers& layers, Meter& meter, const Backend& backend, double tolerance) {
  return SpeedSearch(layers, meter, backend, tolerance).run();
}

std::string format_error(double error) {
  char text[32];
  std::snprintf(text, sizeof text, "%.1e", error);
  return text;
}

}  // namespace fusee::detail
