// Streams, events and graphs. A graph runs the latest node that is ready, which is as far from the
// order of capture as its dependencies allow.

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <set>

#include "calls.h"

namespace simulator {
namespace {

struct Node {
  Work work;
  std::vector<const Node*> dependencies;
  size_t position;
};

struct Graph {
  void* origin;
  std::vector<const Node*> nodes;
};

// A place in a capture.
struct Frontier {
  Graph* graph = nullptr;
  std::vector<const Node*> nodes;
};

struct Event {
  bool timed;
  std::optional<std::chrono::steady_clock::time_point> time;
  Frontier captured;
};

struct GraphExec {
  std::vector<Work> work;
  std::vector<size_t> order;
};

struct KernelNode {
  const Function* function;
  Geometry geometry;
  void** arguments;
};

auto& capturing = *new std::map<void*, Frontier>;
auto& live_nodes = *new std::set<const Node*>;

void merge(std::vector<const Node*>& into, const Node* const* nodes, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (std::ranges::count(into, nodes[i]) == 0) into.push_back(nodes[i]);
  }
}

bool all_lead_to(const Frontier& frontier) {
  std::set<const Node*> reached(frontier.nodes.begin(), frontier.nodes.end());
  const auto& nodes = frontier.graph->nodes;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!reached.contains(*node)) return false;
    reached.insert((*node)->dependencies.begin(), (*node)->dependencies.end());
  }
  return true;
}

std::vector<size_t> latest_first(const Graph& graph) {
  const size_t count = graph.nodes.size();
  std::vector<size_t> waits(count);
  std::vector<std::vector<size_t>> followers(count);
  std::set<size_t> ready;
  for (const Node* node : graph.nodes) {
    waits[node->position] = node->dependencies.size();
    for (const Node* earlier : node->dependencies) {
      followers[earlier->position].push_back(node->position);
    }
    if (node->dependencies.empty()) ready.insert(node->position);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(*ready.rbegin()).value());
    for (size_t follower : followers[order.back()]) {
      if (--waits[follower] == 0) ready.insert(follower);
    }
  }
  return order;
}

void record(Event* event, void* stream, bool external) {
  const auto found = capturing.find(stream);
  expect(!external || found != capturing.end(), "an external record outside a capture",
         Result::illegal_state);
  if (found != capturing.end() && !external) {
    event->captured = found->second;
    return;
  }
  event->captured = {};
  enqueue(stream, {[event] { event->time = std::chrono::steady_clock::now(); }});
}

void wait_for(const Event& event, void* stream, bool external) {
  const Frontier& captured = event.captured;
  if (!captured.graph) {
    expect(external || !event.time || !capturing.contains(stream),
           "a capture waits for work outside it", Result::capture_isolation);
    return;
  }
  expect(captured.graph->origin, "a wait for an event of a capture that has ended");
  Frontier& frontier = capturing.try_emplace(stream, Frontier{captured.graph, {}}).first->second;
  expect(frontier.graph == captured.graph, "a wait joins two captures", Result::capture_isolation);
  merge(frontier.nodes, captured.nodes.data(), captured.nodes.size());
}

}  // namespace

void enqueue(void* stream, Work work) {
  const auto found = capturing.find(stream);
  if (found == capturing.end()) return work.run();
  Frontier& frontier = found->second;
  const Node* node = new Node{std::move(work), frontier.nodes, frontier.graph->nodes.size()};
  live_nodes.insert(node);
  frontier.graph->nodes.push_back(node);
  frontier.nodes = {node};
}

extern "C" {

Result cuStreamCreate(void** stream, unsigned) {
  return call_in_context([&] { *stream = new char; });
}

Result cuStreamGetId(void* stream, unsigned long long* id) {
  return call([&] { *id = stream ? reinterpret_cast<unsigned long long>(stream) : 1; });
}

Result cuStreamSynchronize(void* stream) {
  reads_pageable_memory = false;
  return call_in_context([&] {
    expect(!capturing.contains(stream), "a wait for a capture", Result::capture_unsupported);
  });
}

Result cuStreamWaitEvent(void* stream, Event* event, unsigned flags) {
  return call_in_context([&] { wait_for(*event, stream, flags & 1); });
}

Result cuEventCreate(Event** event, unsigned flags) {
  return call_in_context([&] { *event = new Event{!(flags & 2), {}, {}}; });
}

Result cuEventDestroy_v2(Event* event) {
  return call([&] { delete event; });
}

Result cuEventRecordWithFlags(Event* event, void* stream, unsigned flags) {
  return call_in_context([&] { record(event, stream, flags & 1); });
}

Result cuEventRecord(Event* event, void* stream) {
  return cuEventRecordWithFlags(event, stream, 0);
}

Result cuEventSynchronize(Event* event) {
  return call([&] {
    expect(!event->captured.graph, "a wait for a captured event", Result::captured_event);
  });
}

Result cuEventQuery(Event* event) { return cuEventSynchronize(event); }

Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return call([&] {
    expect(start->timed && end->timed && start->time && end->time, "an event has no time",
           Result::invalid_handle);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  thread_local int current = 0;
  return call([&] { std::swap(*mode, current); });
}

Result cuStreamBeginCapture_v2(void* stream, int) {
  return call_in_context([&] {
    expect(stream, "a capture of the default stream", Result::capture_unsupported);
    expect(!capturing.contains(stream), "a capture within a capture", Result::illegal_state);
    capturing[stream] = {new Graph{stream, {}}, {}};
  });
}

Result cuStreamEndCapture(void* stream, Graph** graph) {
  return call_in_context([&] {
    *graph = nullptr;
    expect(capturing.contains(stream) && capturing[stream].graph->origin == stream,
           "the stream began no capture", Result::illegal_state);
    const Frontier last = capturing[stream];
    last.graph->origin = nullptr;
    std::erase_if(capturing, [&](const auto& entry) { return entry.second.graph == last.graph; });
    expect(all_lead_to(last), "a capture ends with work that is not joined",
           Result::capture_unjoined);
    *graph = last.graph;
  });
}

Result cuStreamIsCapturing(void* stream, int* status) {
  return call_in_context([&] { *status = capturing.contains(stream); });
}

Result cuStreamGetCaptureInfo_v2(void* stream, int* status, unsigned long long* id, Graph** graph,
                                 const Node* const** nodes, size_t* count) {
  return call_in_context([&] {
    *status = capturing.contains(stream);
    if (*status == 0) return;
    const Frontier& frontier = capturing[stream];
    if (id) *id = reinterpret_cast<unsigned long long>(frontier.graph);
    if (graph) *graph = frontier.graph;
    if (nodes) *nodes = frontier.nodes.data();
    if (count) *count = frontier.nodes.size();
  });
}

Result cuStreamUpdateCaptureDependencies(void* stream, const Node** nodes, size_t count,
                                         unsigned flags) {
  return call_in_context([&] {
    expect(capturing.contains(stream), "the stream is not capturing", Result::illegal_state);
    expect(std::set(nodes, nodes + count).size() == count, "a dependency is given twice");
    auto updated = flags & 1 ? std::vector<const Node*>() : capturing[stream].nodes;
    merge(updated, nodes, count);
    capturing[stream].nodes = updated;
  });
}

Result cuGraphNodeGetType(const Node* node, int* type) {
  return call([&] { *type = node->work.is_kernel ? 0 : 1; });
}

// The emptied graph stays, for events may still name it.
Result cuGraphDestroy(Graph* graph) {
  return call([&] {
    for (const Node* node : graph->nodes) delete live_nodes.extract(node).value();
    graph->nodes = {};
  });
}

Result cuGraphInstantiateWithFlags(GraphExec** exec, Graph* graph, unsigned long long) {
  return call_in_context([&] {
    *exec = new GraphExec{{}, latest_first(*graph)};
    for (const Node* node : graph->nodes) (*exec)->work.push_back(node->work);
  });
}

Result cuGraphExecKernelNodeSetParams_v2(GraphExec* exec, const Node* node,
                                         const KernelNode* kernel) {
  return call_in_context([&] {
    expect(live_nodes.contains(node) && node->work.is_kernel, "not a kernel of a graph that lives");
    exec->work.at(node->position) =
        kernel_work(kernel->function, kernel->geometry, kernel->arguments, false);
  });
}

Result cuGraphLaunch(GraphExec* exec, void* stream) {
  return call_in_context([&] {
    expect(!capturing.contains(stream), "a graph's launch in a capture",
           Result::capture_unsupported);
    for (size_t position : exec->order) exec->work[position].run();
  });
}

Result cuGraphExecDestroy(GraphExec* exec) {
  return call([&] { delete exec; });
}

}  // extern "C"

}  // namespace simulator
