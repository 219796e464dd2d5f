// cuBLASLt's matrices are column-major, so it is asked for the transpose: result' = b' a'.

#include "libraries/cublas.h"

#include <algorithm>
#include <numeric>

#include "core/text.h"
#include "driver/releases.h"
#include "libraries/request.h"

namespace fusee::detail::cuda {

lt::Api::Api() {
  const NvidiaLibrary library(cublas_files(driver_release()));
  library.bind(create, "cublasLtCreate");
  library.bind(status_name, "cublasLtGetStatusName");
  library.bind(create_layout, "cublasLtMatrixLayoutCreate");
  library.bind(set_layout, "cublasLtMatrixLayoutSetAttribute");
  library.bind(destroy_layout, "cublasLtMatrixLayoutDestroy");
  library.bind(create_product, "cublasLtMatmulDescCreate");
  library.bind(set_product, "cublasLtMatmulDescSetAttribute");
  library.bind(destroy_product, "cublasLtMatmulDescDestroy");
  library.bind(create_preferences, "cublasLtMatmulPreferenceCreate");
  library.bind(set_preference, "cublasLtMatmulPreferenceSetAttribute");
  library.bind(destroy_preferences, "cublasLtMatmulPreferenceDestroy");
  library.bind(suggest, "cublasLtMatmulAlgoGetHeuristic");
  library.bind(multiply, "cublasLtMatmul");
}

const lt::Api& lt::api() {
  static const Api loaded;
  return loaded;
}

void lt::check(Status status, const char* call) {
  if (status != 0) throw LibraryError(cat(call, " failed: ", api().status_name(status)));
}

namespace {

using lt::api;
using lt::check;
using Activation = LibraryEpilogue::Activation;
using Object = std::shared_ptr<void>;

// What NVIDIA advises for Hopper. A task takes only what its algorithm needs.
constexpr uint64_t workspace_limit = 32 << 20;

// The transpose of a view [B, rows, columns], as the library sees it.
struct Matrix {
  bool transposed = false;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t column_stride = 0;
  int64_t batch_stride = 0;
  uint32_t alignment = 0;
};

struct Problem {
  DType dtype;
  bool tf32;
  int32_t batch;
  Matrix b, a, result;
  bool has_bias;
  bool has_residual;
  Activation activation;
};

std::optional<Matrix> as_matrix(const View& view) {
  const int64_t rows = view.shape[2];
  const int64_t columns = view.shape[1];
  int64_t down = view.strides[2];
  int64_t across = view.strides[1];
  if (rows == 1) down = columns > 1 && across == 1 ? columns : 1;
  if (columns == 1) across = down == 1 ? rows : 1;
  const int64_t batch_stride = view.shape[0] > 1 ? view.strides[0] : 0;
  if (batch_stride < 0 || std::max({view.shape[0], rows, columns, down, across}) > INT32_MAX) {
    return std::nullopt;
  }
  const uint32_t aligned = std::gcd(alignment(view), batch_stride * element_size(view.dtype));
  if (down == 1 && across >= rows)
    return Matrix{false, rows, columns, across, batch_stride, aligned};
  if (across == 1 && down >= columns)
    return Matrix{true, columns, rows, down, batch_stride, aligned};
  return std::nullopt;
}

// A batch that shares b is one taller product, if a's rows are evenly spaced.
void merge_batch(View& a, View& b, View& result) {
  const int64_t batch = a.shape[0];
  const int64_t rows = a.shape[1];
  if (batch == 1 || b.strides[0] != 0) return;
  if (rows > 1 && a.strides[0] != rows * a.strides[1]) return;
  View tall = a;
  tall.shape = {1, batch * rows, a.shape[2]};
  if (rows == 1) tall.strides[1] = a.strides[0];
  if (!as_matrix(tall)) return;
  a = tall;
  b.shape[0] = 1;
  result.shape = {1, batch * rows, result.shape[2]};
}

lt::DataType data_type(DType dtype) {
  if (dtype == f16) return lt::DataType::f16;
  if (dtype == bf16) return lt::DataType::bf16;
  return dtype == f32 ? lt::DataType::f32 : lt::DataType::f64;
}

template <class Attribute, class T>
void set(lt::Status (*setter)(void*, Attribute, const void*, size_t), const Object& object,
         Attribute attribute, T value) {
  check(setter(object.get(), attribute, &value, sizeof(T)), "Setting a cuBLASLt attribute");
}

Object make_layout(const Problem& problem, const Matrix& matrix) {
  void* raw = nullptr;
  check(api().create_layout(&raw, data_type(problem.dtype), matrix.rows, matrix.columns,
                            matrix.column_stride),
        "cublasLtMatrixLayoutCreate");
  Object layout(raw, api().destroy_layout);
  if (problem.batch > 1) {
    set(api().set_layout, layout, lt::LayoutAttribute::batch_count, problem.batch);
    set(api().set_layout, layout, lt::LayoutAttribute::batch_stride, matrix.batch_stride);
  }
  return layout;
}

// It holds the bias's address, so each call makes its own.
Object make_product(const Problem& problem, const void* bias_address) {
  using enum lt::ProductAttribute;
  const bool wide = problem.dtype == f64;
  const auto narrow = problem.tf32 ? lt::ComputeType::tf32 : lt::ComputeType::f32;
  void* raw = nullptr;
  check(api().create_product(&raw, wide ? lt::ComputeType::f64 : narrow,
                             wide ? lt::DataType::f64 : lt::DataType::f32),
        "cublasLtMatmulDescCreate");
  Object product(raw, api().destroy_product);
  set(api().set_product, product, transpose_a, int32_t{problem.b.transposed});
  set(api().set_product, product, transpose_b, int32_t{problem.a.transposed});
  uint32_t steps = problem.has_bias ? lt::bias_epilogue : 0;
  if (problem.activation == Activation::relu) steps |= lt::relu_epilogue;
  if (problem.activation == Activation::gelu_tanh) steps |= lt::gelu_epilogue;
  set(api().set_product, product, epilogue, steps == 0 ? lt::no_epilogue : steps);
  if (problem.has_bias) set(api().set_product, product, bias, bias_address);
  return product;
}

Object make_preferences(const Problem& problem) {
  using enum lt::Preference;
  void* raw = nullptr;
  check(api().create_preferences(&raw), "cublasLtMatmulPreferenceCreate");
  Object preferences(raw, api().destroy_preferences);
  const auto prefer = [&](lt::Preference preference, auto value) {
    set(api().set_preference, preferences, preference, value);
  };
  prefer(most_workspace_bytes, workspace_limit);
  prefer(reduction_schemes, lt::reduction_in_compute_type);
  prefer(alignment_a, problem.b.alignment);
  prefer(alignment_b, problem.a.alignment);
  prefer(alignment_c, problem.result.alignment);
  prefer(alignment_d, problem.result.alignment);
  return preferences;
}

const void* scalar(DType dtype, bool one) {
  static constexpr float floats[] = {0, 1};
  static constexpr double doubles[] = {0, 1};
  return dtype == f64 ? static_cast<const void*>(&doubles[one]) : &floats[one];
}

// The inputs are a, b, and then the bias and the residual if there are any.
void search(void* handle, const Problem& problem, const Offer& offer) {
  const Object b = make_layout(problem, problem.b);
  const Object a = make_layout(problem, problem.a);
  const Object result = make_layout(problem, problem.result);

  // The search looks only at the alignment of the bias's address.
  const auto* some_bias = reinterpret_cast<const void*>(uintptr_t{4096} + problem.result.alignment);
  std::vector<lt::Suggestion> suggestions(std::max(candidates_to_time(), 4));
  int found = 0;
  check(api().suggest(handle, make_product(problem, some_bias).get(), b.get(), a.get(),
                      result.get(), result.get(), make_preferences(problem).get(),
                      suggestions.size(), suggestions.data(), &found),
        "cublasLtMatmulAlgoGetHeuristic");

  for (int i = 0; i < found; ++i) {
    const lt::Suggestion suggestion = suggestions[i];
    if (suggestion.status != 0) continue;
    const auto run = [=](const Addresses& at, void* stream) {
      const Object product = make_product(problem, problem.has_bias ? at.inputs[2] : nullptr);
      const void* added = problem.has_residual ? at.inputs.back() : at.result;
      check(
          api().multiply(handle, product.get(), scalar(problem.dtype, true), at.inputs[1], b.get(),
                         at.inputs[0], a.get(), scalar(problem.dtype, problem.has_residual), added,
                         result.get(), at.result, result.get(), &suggestion.algorithm, at.workspace,
                         suggestion.workspace_bytes, stream),
          "cublasLtMatmul");
    };
    const auto workspace_bytes = static_cast<int64_t>(suggestion.workspace_bytes);
    if (!offer({cat("algorithm ", i), workspace_bytes, run})) return;
  }
}

}  // namespace

bool plan_cublas_product(const LibraryContext& context, const View& a, const View& b,
                         const View& result, const LibraryEpilogue& epilogue) {
  Request request{.name = "cublaslt",
                  .details = describe(epilogue),
                  .inputs = {a, b},
                  .result = result,
                  .flops = 2.0 * result.numel() * a.shape[2],
                  .has_relu = epilogue.activation == Activation::relu};
  request.result.strides = dense_strides(result.shape);
  merge_batch(request.inputs[0], request.inputs[1], request.result);
  const auto left = as_matrix(request.inputs[0]);
  const auto right = as_matrix(request.inputs[1]);
  auto out = as_matrix(request.result);
  if (!is_floating(a.dtype) || !left || !right || !out) {
    return decline(request, cat("a has strides ", a.strides, " and b has ", b.strides));
  }
  // One column has the same bytes either way, and the library cannot transpose its result.
  if (out->transposed) {
    *out = {false, 1, out->rows, 1, out->batch_stride, out->alignment};
  }
  for (const auto& operand : {epilogue.bias, epilogue.residual}) {
    if (!operand) continue;
    request.inputs.push_back(*operand);
    out->alignment = std::min<int64_t>(out->alignment, alignment(*operand));
  }
  const Problem problem{.dtype = a.dtype,
                        .tf32 = context.tf32 && a.dtype == f32,
                        .batch = static_cast<int32_t>(request.result.shape[0]),
                        .b = *right,
                        .a = *left,
                        .result = *out,
                        .has_bias = epilogue.bias.has_value(),
                        .has_residual = epilogue.residual.has_value(),
                        .activation = epilogue.activation};
  // The search is not told of a residual, and for unaligned matrices it may suggest what then
  // fails.
  request.needs_trial =
      problem.has_residual || std::min({left->alignment, right->alignment, out->alignment}) < 16;
  void* handle = handle_of<lt::Handle>(context.gpu).raw;
  return plan_request(context, request,
                      [&](const Offer& offer) { search(handle, problem, offer); });
}

}  // namespace fusee::detail::cuda
