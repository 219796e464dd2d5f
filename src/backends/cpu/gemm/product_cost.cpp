#include "backends/cpu/gemm/product_cost.h"

#include "backends/cpu/conv/conv_patches.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/gemm/weights/units.h"
#include "backends/cpu/gemm/weights/weights.h"

namespace fusee::detail::cpu {
namespace {

// Fewer rows wait for their weights, and take about as long as this many.
constexpr double kFewestRows = 4;

// With fewer channels, rounding the activations costs more than integers save.
constexpr int64_t kFewestChannels = 32;

// The time of a product as a share of float32's.
double share_of_float32(Isa isa, Accuracy accuracy, int64_t rows) {
  const bool multiplies_pairs = isa != Isa::baseline && isa != Isa::neon;
  if (accuracy == Accuracy::exact) return 1;
  if (accuracy == Accuracy::int16) return 0.68;
  const WeightFormat format =
      accuracy == Accuracy::int8 ? WeightFormat::int8 : WeightFormat::bfloat16;
  switch (choose_arithmetic(isa, offer_for(isa, format, true), rows).unit) {
    case Unit::amx_int8:
      return 0.15;
    case Unit::amx_bf16:
      return 0.25;
    case Unit::vnni:
      return 0.3;
    case Unit::avx512_bf16:
      return 0.55;
    default:
      return format == WeightFormat::int8 && multiplies_pairs ? 0.45 : 1;
  }
}

}  // namespace

double product_cost(Isa isa, const Graph& graph, const Node& product, Bindings symbols,
                    Accuracy accuracy) {
  const auto resolve = [&](const Size& size) {
    constexpr int64_t kSizeFromData = 32;  // A guess.
    std::vector<int> used;
    size.collect_symbols(used);
    const bool from_data =
        std::ranges::any_of(used, [&](int symbol) { return graph.symbols()[symbol].from_data; });
    return from_data ? kSizeFromData : size.evaluate(symbols);
  };
  const Shape& shape = product.type.shape;
  const int64_t rows = resolve(detail::product(std::span(shape).first(shape.size() - 1)));
  const Dims weight = evaluate(graph[product.inputs[1]].type.shape, {});
  const double work =
      std::max(static_cast<double>(rows), kFewestRows) * static_cast<double>(weight.product());
  const auto* conv = product.as<op::Conv>();
  if (weight[conv != nullptr ? 1 : 0] < kFewestChannels) return work;
  const int64_t columns = weight[conv != nullptr ? 0 : 1];
  const bool declines =
      accuracy == Accuracy::int16 && !takes_int16(isa, weight.product() / columns, columns);
  const double share = declines ? 1 : share_of_float32(isa, accuracy, rows);
  if (conv == nullptr) return work * share;
  if (conv->groups != 1 || weight.size() > 5) return work;

  // Winograd's method saves float32 multiplications, and integers round each tap's pixel again.
  double exact = 1;
  if (weight.size() >= 4) {
    Patches patches = describe_patches(graph, product, resolve);
    patches.pixel_stride = weight[1];
    const int side = choose_winograd_side(isa, resolve(shape[0]), patches, weight[0]);
    exact = side == 4 ? 0.42 : side == 2 ? 0.6 : 1;
  }
  if (accuracy == Accuracy::int8) return work * (share + 0.15);
  return work * (accuracy == Accuracy::int16 && exact == 1 ? share : exact);
}

}  // namespace fusee::detail::cpu
