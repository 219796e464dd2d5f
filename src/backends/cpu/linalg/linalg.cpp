// The routines of linear algebra. Threads share out matrices, and the columns of a
// right-hand side.

#include "backends/cpu/linalg/kernels/linalg.h"

#include "backends/cpu/linalg/routines.h"
#include "backends/cpu/steps/numerics.h"
#include "eval/matrix.h"

namespace fusee::detail::cpu {
namespace {

void plan_factors(Planner& planner, const LinalgKernels& family, const View& a, bool is_lu) {
  const View result = planner.result();
  const int64_t rows = a.shape[a.shape.size() - 2], columns = a.shape.back();
  const int64_t step = (rows + (is_lu ? 1 : 0)) * columns;
  planner.copy(a, {result.ref, f32, a.shape, result.strides});
  const double flops = static_cast<double>(a.numel()) *
                       static_cast<double>(std::min(rows, columns)) * (is_lu ? 2 : 1) / 3;
  emit_ranges(planner,
              {.kernel = is_lu ? "lu" : "cholesky",
               .scratch_bytes = rows * family.lanes * int64_t{sizeof(float)},
               .flops = flops,
               .bytes = 2.0 * result.bytes()},
              result.numel() / step, flops,
              [=, &family, out = result.ref](const Frame& frame, int64_t begin, int64_t end,
                                             std::byte* scratch) {
                for (int64_t i = begin; i < end; ++i) {
                  const FloatMatrix matrix{frame.at<float>(out) + i * step, rows, columns, columns};
                  if (is_lu) {
                    float* swaps = matrix.data + rows * columns;
                    std::fill_n(swaps, columns, 0.0F);
                    family.lu(matrix, swaps, reinterpret_cast<float*>(scratch));
                  } else {
                    family.cholesky(matrix);
                  }
                }
              });
}

void plan_solve(Planner& planner, const LinalgKernels& family, const View& a, const View& b) {
  constexpr int64_t kStrip = 128;
  const View result = planner.result();
  planner.copy(b, result);
  const int64_t n = a.shape.back(), columns = b.shape.back(), strips = pieces(columns, kStrip);
  const double flops = static_cast<double>(result.numel()) * static_cast<double>(n);
  emit_ranges(planner, {.kernel = "solve", .flops = flops, .bytes = 2.0 * result.bytes()},
              result.numel() / n / columns * strips, flops,
              [=, &family, in = a.ref, out = result.ref](const Frame& frame, int64_t begin,
                                                         int64_t end, std::byte*) {
                for (int64_t unit = begin; unit < end; ++unit) {
                  const int64_t i = unit / strips, first = unit % strips * kStrip;
                  family.solve_lower({frame.at<float>(in) + i * n * n, n, n, n},
                                     {frame.at<float>(out) + i * n * columns + first, n,
                                      std::min(+kStrip, columns - first), columns});
                }
              });
}

// Matrices this small fill no vectors, so the reference's doubles cost nothing more.
constexpr int64_t kLargestInDouble = 12;

void run_in_double(Routine routine, std::span<const FloatMatrix> operands, FloatMatrix out) {
  constexpr int64_t kRoom = (2 * kLargestInDouble + 1) * kLargestInDouble;
  double elements[4][kRoom];
  eval::Matrix<double> wide[3];
  for (size_t i = 0; i < operands.size(); ++i) {
    wide[i] = {elements[i], operands[i].rows, operands[i].columns};
    std::copy_n(operands[i].data, operands[i].rows * operands[i].columns, elements[i]);
  }
  eval::run_routine(routine, std::span(wide, operands.size()),
                    {elements[3], out.rows, out.columns});
  std::copy_n(elements[3], out.rows * out.columns, out.data);
}

struct EachMatrix {
  Isa isa;
  const Node& node;
  Routine routine;
  bool with_vectors;

  void run(std::span<const FloatMatrix> in, FloatMatrix out) const {
    const auto is_small = [](FloatMatrix a) {
      return std::max(a.rows, a.columns) <= kLargestInDouble;
    };
    if (std::ranges::all_of(in, is_small)) return run_in_double(routine, in, out);
    if (routine == Routine::qr) return factor_qr(isa, in[0], out);
    if (routine == Routine::reflect) return reflect(isa, in[0], in[1].data, in[2], out);
    if (routine == Routine::exp) return exponential(isa, in[0], out);
    (routine == Routine::eigh ? symmetric_spectrum : singular_spectrum)(isa, in[0], out,
                                                                        with_vectors);
  }

  void operator()(Planner& planner) const {
    std::vector<View> operands;
    for (ValueId input : node.inputs) operands.push_back(planner.dense(planner.read(input)));
    const View result = planner.result();
    const int64_t rows = result.shape[result.shape.size() - 2], columns = result.shape.back();
    const double flops =
        4 * static_cast<double>(result.numel()) * static_cast<double>(std::min(rows, columns));
    constexpr const char* kNames[] = {"qr", "reflect", "eigh", "svd", "matrix exp"};
    emit_ranges(planner,
                {.kernel = kNames[static_cast<int>(routine) - static_cast<int>(Routine::qr)],
                 .flops = flops,
                 .bytes = 2.0 * result.bytes()},
                result.numel() / rows / columns, flops,
                [=, this](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  for (int64_t i = begin; i < end; ++i) {
                    const auto matrix = [&](const View& view) {
                      const int64_t height = view.shape[view.shape.size() - 2];
                      const int64_t width = view.shape.back();
                      return FloatMatrix{frame.at<float>(view.ref) + i * height * width, height,
                                         width, width};
                    };
                    FloatMatrix in[3];
                    std::ranges::transform(operands, in, matrix);
                    run(std::span(in, operands.size()), matrix(result));
                  }
                });
  }
};

// Whether anything reads past the first row of each matrix, which holds a spectrum's values.
bool reads_vectors(const Graph& graph, ValueId value) {
  const auto readers = graph.readers();
  return std::ranges::any_of(readers[value], [&](ValueId reader) {
    const auto* slice = reader < 0 ? nullptr : graph[reader].as<op::Slice>();
    return slice == nullptr || slice->axis != graph[value].type.rank() - 2 || slice->start != 0 ||
           slice->length != 1;
  });
}

}  // namespace

PlanFunction plan_linalg(const Context& context, ValueId value, const op::Linalg& op) {
  const Isa isa = context.isa;
  const Node& node = context.graph[value];
  const LinalgKernels& family = kernels<LinalgKernels>(isa);
  if (op.routine == Routine::solve_lower) {
    return [&node, &family](Planner& planner) {
      plan_solve(planner, family, planner.dense(planner.read(node.inputs[0])),
                 planner.read(node.inputs[1]));
    };
  }
  if (op.routine != Routine::lu && op.routine != Routine::cholesky) {
    const bool is_spectrum = op.routine == Routine::eigh || op.routine == Routine::svd;
    return EachMatrix{isa, node, op.routine, is_spectrum && reads_vectors(context.graph, value)};
  }
  return [&node, &family, is_lu = op.routine == Routine::lu](Planner& planner) {
    plan_factors(planner, family, planner.read(node.inputs[0]), is_lu);
  };
}

}  // namespace fusee::detail::cpu
