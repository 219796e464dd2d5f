#include "precision/selection.h"

#include <cmath>
#include <cstdio>

#include "core/debug.h"
#include "precision/error_model.h"

namespace fusee::detail {
namespace {

using enum Precision;
using Members = std::vector<size_t>;  // Layers, in the order in which they run.

// Other arguments give other errors, so the aim is the tolerance divided by at least this.
constexpr double least_margin = 2;

// Limits on the runs over the batches.
constexpr int most_blocks = 8;
constexpr int most_splits = 6;
constexpr int most_trials = 8;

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

// A probe gives every layer's own error at once, and runs of a few groups of layers tell how much
// of that reaches the results. Then the choices that an `ErrorModel` expects to fit are tried, and
// each trial corrects it.
class SpeedSearch {
 public:
  SpeedSearch(Layers& layers, Meter& meter, const Backend& backend, double tolerance)
      : layers_(layers),
        meter_(meter),
        backend_(backend),
        tolerance_(tolerance),
        fastest_(layers.size(), exact),
        notes_(layers.size(), "nothing is faster"),
        model_(find_options()) {}

  Selection run() && {
    std::vector<Group> groups = measure_blocks();
    if (!groups.empty() && !is_settled_by(groups)) split_at_limit(std::move(groups));
    Selection result = try_choices();
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      if (const Option* option = model_.option(layer, result.choices[layer])) {
        notes_[layer] =
            option->own_error ? cat("own error ", format_error(*option->own_error)) : "";
      }
    }
    result.measured.error = result_errors_[result.choices];
    result.notes = std::move(notes_);
    return result;
  }

 private:
  // Layers that were measured together.
  struct Group {
    Members members;
    double error;
  };

  // The most accurate first.
  static constexpr std::pair<Precision, Accuracy> candidates[] = {
      {int16, Accuracy::int16}, {bfloat16, Accuracy::bfloat16}, {int8, Accuracy::int8}};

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

  std::vector<std::vector<Option>> find_options() {
    constexpr double least_saving = 0.1;
    std::vector<std::vector<Option>> options(layers_.size());
    for (const auto& [precision, accuracy] : candidates) {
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
        const bool is_unknown = !errors[layer] && !block_of(layer);
        notes_[layer] = is_unknown ? not_reached : "needed for the tolerance";
        if (is_unknown || errors[layer] > ruinous_error(precision)) continue;
        options[layer].push_back({precision, savings[layer], errors[layer]});
        fastest_[layer] = std::ranges::max(options[layer], {}, &Option::saving).precision;
      }
    }
    return options;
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

  Measurement measure(const Choices& choices) {
    if (const auto found = measured_.find(choices); found != measured_.end()) return found->second;
    Measurement measured = meter_.measure(layers_.rewrite(choices));
    result_errors_[choices] = measured.error;
    debug("precision", [&] {
      std::string text;
      for (const Precision choice : choices)
        text += choice == exact ? '.' : choice == bfloat16 ? 'b' : name(choice).back();
      return cat(text, ' ', format_error(measured.error), '\n');
    });
    elements_ = std::min(elements_, measured.elements);
    // A few elements may be right by luck, so what they come from has to keep the usual margin.
    const double share = target() / (tolerance_ / least_margin);
    measured.error = std::max(measured.error, share * measured.upstream_error);
    model_.observe(choices, measured.error);
    return measured_[choices] = measured;
  }

  void leave_exact(const Members& members, std::string_view note) {
    for (const size_t layer : members) {
      model_.rule_out(layer);
      fastest_[layer] = exact;
      notes_[layer] = note;
    }
  }

  // Layers that change no result, as in a branch that no batch takes, have an unknown error.
  std::vector<Group> measure_blocks() {
    std::map<std::optional<std::tuple<size_t, size_t, ValueId>>, Members> blocks;
    for (const size_t layer : lossy_layers(fastest_)) blocks[block_of(layer)].push_back(layer);
    std::vector<Group> groups;
    int runs_left = most_blocks;
    for (auto& [block, members] : blocks) {
      if (runs_left-- <= 0) {
        leave_exact(members, "not measured: too many branches and loops");
      } else if (const double error = measure(only(fastest_, members)).error; error == 0) {
        leave_exact(members, not_reached);
      } else {
        groups.push_back({std::move(members), error});
      }
    }
    return groups;
  }

  // The fewer elements were seen, the more the errors of other arguments will differ.
  double target() const {
    return tolerance_ / (least_margin + 4 / std::sqrt(static_cast<double>(elements_)));
  }

  // Whether the groups fit together, so that there is no need to tell their layers apart.
  bool is_settled_by(const std::vector<Group>& groups) const {
    double total = 0;
    for (const Group& group : groups) total += group.error * group.error;
    return std::sqrt(total) <= target() && elements_ >= fewest_telling_elements;
  }

  // Layers have to be told apart in the most accurate precision that not all of them can take.
  void split_at_limit(std::vector<Group> at_fastest) {
    for (const auto& [precision, accuracy] : candidates) {
      Choices choices(layers_.size(), exact);
      for (const size_t layer : lossy_layers(fastest_)) {
        if (model_.option(layer, precision) != nullptr) choices[layer] = precision;
      }
      const Members members = lossy_layers(choices);
      if (members.empty() || choices == only(fastest_, members)) continue;
      const double error = measure(choices).error;
      if (error > target()) return split(choices, {{members, error}});
    }
    split(fastest_, std::move(at_fastest));
  }

  // Always splits the group with the most error.
  void split(const Choices& choices, std::vector<Group> groups) {
    for (int count = 0; count < most_splits; ++count) {
      const auto worst = std::ranges::max_element(groups, {}, [](const Group& group) {
        return group.members.size() > 1 ? group.error : -1;
      });
      if (worst->members.size() == 1) return;
      const std::array<Members, 2> parts = halves(worst->members);
      groups.erase(worst);
      for (const Members& part : parts)
        groups.push_back({part, measure(only(choices, part)).error});
    }
  }

  Selection try_choices() {
    Selection best{Choices(layers_.size(), exact)};
    const auto consider = [&](const Choices& choices, const Measurement& measured) {
      if (measured.error <= target() && model_.saving(choices) > model_.saving(best.choices)) {
        best = {choices, measured};
      }
    };
    double caution = 1;  // Falls with each failure, for the squares add up only roughly.
    for (int trial = 0; trial < most_trials; ++trial) {
      const Choices choices = model_.best_within(caution * target());
      if (model_.saving(choices) <= model_.saving(best.choices)) break;
      const Measurement measured = measure(choices);
      consider(choices, measured);
      if (measured.error > target()) caution *= 0.85;
      // With few elements, the best of many runs would be merely the luckiest.
      if (measured.error <= target() && elements_ < fewest_telling_elements) return best;
    }
    if (elements_ < fewest_telling_elements) return best;
    for (const auto& [choices, measured] : measured_) consider(choices, measured);
    return best;
  }

  static constexpr std::string_view not_reached = "not measured: no batch shows its error";

  Layers& layers_;
  Meter& meter_;
  const Backend& backend_;
  double tolerance_;
  Choices fastest_;
  std::vector<std::string> notes_;
  ErrorModel model_;
  std::map<Choices, Measurement> measured_;  // With what is upstream of small results.
  std::map<Choices, double> result_errors_;  // Without it.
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
