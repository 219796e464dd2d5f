#pragma once

// The part of cuDNN 9's backend API that Fusee uses: graphs of operations, and plans for them.

#include "libraries/request.h"

namespace fusee::detail::cuda::dnn {

enum class Kind : int {
  pointwise = 0,
  convolution = 1,
  engine = 2,
  configuration = 3,
  heuristics = 4,
  plan = 5,
  convolution_operation = 10,
  pointwise_operation = 13,
  graph = 15,
  addresses = 16,
  tensor = 17,
  attention_operation = 41,
};

enum class Attribute : int {
  pointwise_mode = 0,
  pointwise_type = 1,
  pointwise_nan = 2,
  convolution_type = 100,
  convolution_mode = 101,
  convolution_dilation = 102,
  convolution_stride = 103,
  convolution_after = 104,
  convolution_before = 105,
  convolution_rank = 106,
  heuristics_mode = 200,
  heuristics_graph = 201,
  heuristics_results = 202,
  configuration_engine = 300,
  plan_handle = 400,
  plan_configuration = 401,
  plan_workspace_bytes = 402,
  forward_alpha = 700,
  forward_beta = 701,
  forward_convolution = 702,
  forward_filters = 703,
  forward_x = 704,
  forward_result = 705,
  operation_pointwise = 750,
  operation_x = 751,
  operation_other = 752,
  operation_result = 753,
  operation_x_scale = 754,
  operation_other_scale = 755,
  graph_handle = 800,
  graph_operations = 801,
  tensor_alignment = 900,
  tensor_type = 901,
  tensor_shape = 902,
  tensor_strides = 903,
  tensor_id = 906,
  tensor_is_virtual = 907,
  tensor_is_by_value = 908,
  addresses_ids = 1000,
  addresses_pointers = 1001,
  addresses_workspace = 1003,
  engine_index = 1301,
  engine_numerics = 1303,
  engine_behaviour = 1305,
  attention_q = 2800,
  attention_k = 2801,
  attention_v = 2802,
  attention_result = 2803,
  attention_scale = 2805,
};

// Of an attribute's elements.
enum class Type : int {
  handle = 0,
  data_type = 1,
  boolean = 2,
  int64 = 3,
  float32 = 4,
  float64 = 5,
  pointer = 6,
  convolution_mode = 7,
  heuristics_mode = 8,
  nan_mode = 10,
  numerics = 11,
  pointwise_mode = 14,
  descriptor = 15,
  behaviour = 19,
};

enum class DataType : int { f32 = 0, f64 = 1, f16 = 2, bf16 = 9 };
enum class Pointwise : int { add = 0, relu = 100 };
enum class Heuristics : int { fallback = 2, quick = 3 };
enum class Numerics : int {
  tensor_cores = 0,
  narrows_inputs = 1,
  narrow_sums = 2,
  fft = 3,
  nondeterministic = 4,
  winograd = 5,
  winograd_4x4 = 6,
  winograd_6x6 = 7,
  winograd_13x13 = 8,
};

inline constexpr int cross_correlation = 1;
inline constexpr int propagate_nan = 1;
inline constexpr int compiles_at_run_time = 0;

// One thread may use it at a time.
struct Handle {
  Handle();

  void* raw = nullptr;
  std::mutex mutex;
};

// Such as 91900 for 9.19.0.
size_t version();

// Copies share one descriptor, which keeps alive those that it names. A call that the library
// refuses throws a `LibraryError`.
class Descriptor {
 public:
  explicit Descriptor(Kind kind);

  Descriptor& set(Attribute attribute, Type type, const void* values, int64_t count);
  Descriptor& set(Attribute attribute, Type type, const auto& value) {
    return set(attribute, type, &value, 1);
  }
  Descriptor& set(Attribute attribute, const Dims& values);
  Descriptor& set(Attribute attribute, DType dtype);
  Descriptor& set(Attribute attribute, std::span<const Descriptor> others);
  Descriptor& set(Attribute attribute, const Descriptor& other) {
    return set(attribute, std::span(&other, 1));
  }
  Descriptor& keep(const Descriptor& other);
  Descriptor& finish();

  // Gives how many there are.
  int64_t get(Attribute attribute, Type type, void* values, int64_t most) const;

  void* raw() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// The operations of a request, and where the tensors that they name come from.
class OperationGraph {
 public:
  // Axes are in the library's order.
  Descriptor input(int position, const View& view);
  Descriptor result(const View& view);
  Descriptor constant(float value);

  // Of floats that never reach memory.
  Descriptor intermediate(View view);

  void add(const Descriptor& operation) { operations_.push_back(operation); }

  struct Rules {
    Heuristics heuristics = Heuristics::quick;
    bool tensor_cores = true;
    bool may_compile = false;
    int64_t most_workspace_bytes = INT64_MAX;
  };

  // Offers the plans of the engines that are deterministic and precise. Gives whether more are
  // wanted.
  bool search(Handle& handle, const Rules& rules, const Offer& offer) const;

 private:
  struct Source {
    enum class Kind : uint8_t { input, result, constant };

    int64_t id;
    Kind kind;
    int position = 0;
    alignas(16) float value = 0;
  };

  Descriptor tensor(const View& view);
  Routine routine(Handle& handle, const Descriptor& plan) const;

  int64_t last_id_ = 0;
  std::vector<Source> sources_;
  std::vector<Descriptor> operations_;
};

}  // namespace fusee::detail::cuda::dnn
