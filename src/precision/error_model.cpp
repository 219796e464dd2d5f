#include "precision/error_model.h"

namespace fusee::detail {
namespace {

double typical_error(Precision precision) {
  return precision == Precision::int16 ? 1e-4 : precision == Precision::bfloat16 ? 3e-3 : 1e-2;
}

// A step of one layer from its present precision to a faster one.
struct Upgrade {
  size_t layer;
  Precision precision;
  double square;  // That it adds.
  double saving;

  double price() const { return square / saving; }
};

// Always the best bargain next, so that the prices rise.
void add_upgrades(size_t layer, std::span<const Option> options, std::span<const double> squares,
                  std::vector<Upgrade>& upgrades) {
  for (double square = 0, saving = 0;;) {
    std::optional<Upgrade> best;
    size_t chosen = 0;
    for (size_t i = 0; i < options.size(); ++i) {
      const Upgrade upgrade{layer, options[i].precision, std::max(squares[i] - square, 0.0),
                            options[i].saving - saving};
      if (upgrade.saving > 0 && (!best || upgrade.price() < best->price())) {
        best = upgrade, chosen = i;
      }
    }
    if (!best) return;
    upgrades.push_back(*best);
    square = squares[chosen], saving = options[chosen].saving;
  }
}

}  // namespace

ErrorModel::ErrorModel(std::vector<std::vector<Option>> options)
    : options_(std::move(options)), is_ruled_out_(options_.size()) {}

const Option* ErrorModel::option(size_t layer, Precision precision) const {
  const auto found = std::ranges::find(options_[layer], precision, &Option::precision);
  return found == options_[layer].end() ? nullptr : &*found;
}

void ErrorModel::observe(const Choices& choices, double error) {
  // Beyond these bounds an error says no more, and the fit stays finite.
  error = std::clamp(error, 1e-12, 1.0);
  Observation observation{.square = error * error};
  for (size_t layer = 0; layer < choices.size(); ++layer) {
    if (const Option* taken = option(layer, choices[layer])) {
      observation.taken.emplace_back(layer, taken - options_[layer].data());
    }
  }
  observations_.push_back(std::move(observation));
}

// An own error far below the typical one mostly means that a few huge elements hide the errors of
// the others, so it is not believed.
ErrorModel::Squares ErrorModel::prior_squares() const {
  Squares squares(options_.size());
  for (size_t layer = 0; layer < options_.size(); ++layer) {
    for (const Option& each : options_[layer]) {
      const double error = std::max(each.own_error.value_or(0), typical_error(each.precision));
      squares[layer].push_back(error * error);
    }
  }
  return squares;
}

// Richardson and Lucy's iteration: each square is scaled by how far the sums that hold it are off,
// and a sum counts by the square's share of it.
ErrorModel::Squares ErrorModel::fitted_squares() const {
  constexpr int rounds = 40;
  Squares squares = prior_squares(), zeros = squares;
  for (std::vector<double>& each : zeros) std::ranges::fill(each, 0);
  for (int round = 0; round < rounds; ++round) {
    Squares factors = zeros, shares = zeros;
    for (const auto& [taken, measured] : observations_) {
      double expected = 0;
      for (const auto& [layer, i] : taken) expected += squares[layer][i];
      for (const auto& [layer, i] : taken) {
        shares[layer][i] += 1 / expected;
        factors[layer][i] += measured / expected / expected;
      }
    }
    for (size_t layer = 0; layer < squares.size(); ++layer) {
      for (size_t i = 0; i < squares[layer].size(); ++i) {
        if (shares[layer][i] == 0) continue;
        squares[layer][i] =
            std::max(squares[layer][i] * factors[layer][i] / shares[layer][i], 1e-30);
      }
    }
  }
  return squares;
}

Choices ErrorModel::best_within(double limit) const {
  const Squares squares = fitted_squares();
  std::vector<Upgrade> upgrades;
  for (size_t layer = 0; layer < options_.size(); ++layer) {
    if (!is_ruled_out_[layer]) add_upgrades(layer, options_[layer], squares[layer], upgrades);
  }
  std::ranges::stable_sort(upgrades, {}, &Upgrade::price);
  Choices choices(options_.size(), Precision::exact);
  std::vector<bool> is_settled(options_.size());
  double left = limit * limit;
  for (const Upgrade& upgrade : upgrades) {
    if (upgrade.square > left) is_settled[upgrade.layer] = true;
    if (is_settled[upgrade.layer]) continue;
    choices[upgrade.layer] = upgrade.precision;
    left -= upgrade.square;
  }
  return choices;
}

std::optional<double> ErrorModel::saving(const Choices& choices) const {
  double total = 0;
  for (size_t layer = 0; layer < choices.size(); ++layer) {
    const Option* taken = option(layer, choices[layer]);
    if (taken == nullptr) continue;
    if (is_ruled_out_[layer]) return std::nullopt;
    total += taken->saving;
  }
  return total;
}

}  // namespace fusee::detail
