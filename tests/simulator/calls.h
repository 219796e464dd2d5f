#pragma once

// What the driver's functions share. They run one at a time, and work is done as it is given.

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "grid.h"

namespace simulator {

enum class Result : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  no_device = 100,
  invalid_device = 101,
  invalid_image = 200,
  invalid_context = 201,
  invalid_handle = 400,
  illegal_state = 401,
  not_found = 500,
  launch_failed = 719,
  not_supported = 801,
  capture_unsupported = 900,
  capture_unjoined = 904,
  capture_isolation = 905,
  captured_event = 907,
};

// Ends the call with `result`. The reason, if any, goes to stderr.
[[noreturn]] void refuse(Result result, const std::string& reason = {});

inline void expect(bool condition, const char* reason, Result result = Result::invalid_value) {
  if (!condition) refuse(result, reason);
}

Result call(const std::function<void()>& body);

// For functions that need a current context.
Result call_in_context(const std::function<void()>& body);

// The driver may read pageable memory at any time until its stream is waited for. So the thread's
// next call after an upload from such memory is refused, unless it is that wait.
extern thread_local bool reads_pageable_memory;

long setting(const char* variable, long otherwise);

struct Work {
  std::function<void()> run;
  bool is_kernel = false;
};

// Runs it, or if the stream is capturing, adds it to the graph.
void enqueue(void* stream, Work work);

struct Function;

struct Geometry {
  uint3 blocks;
  uint3 threads;
  unsigned shared_bytes;
};

// Checks the limits, and copies the arguments.
Work kernel_work(const Function* function, const Geometry& geometry, void** arguments,
                 bool overlaps_earlier);

}  // namespace simulator
