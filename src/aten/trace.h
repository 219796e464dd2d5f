#pragma once

// What capture hands over: a list of ATen calls, in-place ones and views included, as they ran.

#include <complex>
#include <optional>
#include <variant>

#include "ir/program.h"

namespace fusee::detail::aten {

// Names a tensor or a run-time number within one trace. Any distinct integers will do.
struct TraceId {
  int id = 0;
};

// A symbolic integer, or a condition, in the syntax of `parse_size`.
struct Expression {
  std::string text;
  bool is_condition = false;
};

// Devices, layouts and memory formats mean nothing here, and cross as strings or as None.
struct Argument {
  std::variant<std::monostate, bool, int64_t, double, std::complex<double>, std::string, DType,
               Expression, TraceId, std::vector<Argument>>
      value;
};

struct TraceType {
  DType dtype = f32;
  std::vector<std::string> shape;  // An expression for each size.
};

struct TraceResult {
  int id = -1;  // -1 for a result that is None or is never read.

  // What PyTorch inferred. Lowering must arrive at the same, and checks that it does.
  std::optional<TraceType> type;

  // Whether the result shares memory with the call's first argument. It decides for the operators
  // that may or may not return a view: reshape, flatten, contiguous, to and their like.
  bool aliases = false;
};

struct TraceCall;

struct TraceBlock {
  std::vector<TraceResult> parameters;
  std::vector<TraceCall> calls;  // They may read and write the tensors around the block.
  std::vector<Argument> outputs;
};

// `op` is an ATen name without its namespace, such as "add_", and `overload` is such as "Tensor".
//
// Python's arithmetic on run-time floats has the names "number.float", "number.add",
// "number.sub", "number.mul", "number.truediv", "number.pow", "number.neg" and "number.sqrt", with
// arguments "a" and "b". Its results promote as Python numbers do, not as tensors.
//
// A size in a result's type that is a name with no meaning yet comes to mean the size that
// lowering finds. That, and these calls, bring in what depends on data:
//   "control.name"   gives the integer "a" the "name" by which expressions know it.
//   "control.check"  refuses a call with the "message" unless the "condition" holds.
//   "control.if"     gives the outputs of its first block if the "condition" holds, or else those
//                    of its second.
//   "control.while"  starts from the list "initial", and while the output of its first block is
//                    true, goes on with the outputs of its second. Outputs beyond those are joined
//                    along their first axis over the rounds, and are the last results.
struct TraceCall {
  std::string op;
  std::string overload;
  std::vector<std::pair<std::string, Argument>> arguments;  // All of the schema's, by name.
  std::vector<TraceResult> results;                         // Lists and tuples are flattened.
  Origin origin;
  std::vector<TraceBlock> blocks;
};

// Each symbol has to be a size of an input (or that size times and plus constants), or else the
// value of the 0-d input at position `scalar_input`. Its range is enforced at each call.
struct TraceSymbol {
  std::string name;
  Range range;
  int scalar_input = -1;
};

struct TraceInput {
  int id = 0;
  std::string label;  // As errors name it, such as input_ids or extra['style'].
  TraceType type;
  bool is_number = false;  // A Python number, passed as a 0-d tensor.
};

// A parameter, buffer or constant, whose memory Fusee now owns. Variants and tied weights should
// pass the same `Tensor`. One that the trace writes to becomes state, under its name.
struct TraceWeight {
  int id = 0;
  std::string name;
  Tensor value;
};

struct TraceGuard {
  std::string condition;
  Origin origin;
};

struct Trace {
  std::vector<TraceSymbol> symbols;
  std::vector<TraceInput> inputs;
  std::vector<TraceWeight> weights;
  std::vector<TraceGuard> guards;
  std::vector<TraceCall> calls;
  std::vector<Argument> outputs;  // Tensors, or numbers, which come out as 0-d tensors.
};

// Whether the table has an operator. It may still refuse some arguments.
bool is_supported(std::string_view op, std::string_view overload);

// A call that cannot be lowered.
struct Refusal {
  std::string op;      // Such as "aten.add.Tensor".
  std::string reason;  // Empty if the table lacks the operator.
  Origin origin;
};

struct Lowered {
  std::vector<Variant> variants;  // One for each trace.
  std::vector<State> state;
  std::vector<Refusal> refusals;  // If there are any, the rest is of no use.
};

// Goes on past a refusal, so that the user learns of them all at once.
Lowered lower(std::span<const Trace> traces);

}  // namespace fusee::detail::aten
