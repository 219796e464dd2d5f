// A device address is the memory's real address with a tag in its upper bits, so the host crashes
// if it reads through one. Launches and copies take the tag off.

#include "device_memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <map>

#include "calls.h"

namespace simulator {
namespace {

constexpr uintptr_t tag = uintptr_t{0x0dec} << 48;

using Allocations = std::map<uintptr_t, size_t>;
auto& on_device = *new Allocations;
auto& on_host = *new Allocations;
size_t used_bytes;

size_t capacity() { return setting("FUSEE_SIMULATOR_MEMORY", 4L << 30); }
size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
char* real(uintptr_t address) { return reinterpret_cast<char*>(address & ~tag); }
bool is_tagged(uintptr_t address) { return address >> 48 == tag >> 48; }

bool holds(const Allocations& allocations, uintptr_t address, size_t bytes) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return false;
  --found;
  return address + bytes <= found->first + found->second;
}

char* device_bytes(uintptr_t address, size_t bytes) {
  expect(holds(on_device, address, bytes) || holds(on_host, address, bytes),
         "a copy reaches outside the device's allocations");
  return real(address);
}

uintptr_t allocate(Allocations& allocations, size_t bytes, uintptr_t address_tag) {
  expect(bytes > 0, "an allocation of no bytes");
  char* memory = map_guarded(round_up(bytes, 256));
  memset(memory, poison, round_up(bytes, 256));
  const uintptr_t address = reinterpret_cast<uintptr_t>(memory) | address_tag;
  allocations[address] = bytes;
  return address;
}

// The addresses stay taken, so that a later use is caught.
size_t release(Allocations& allocations, uintptr_t address) {
  expect(allocations.contains(address), "freeing what is not allocated");
  const size_t bytes = allocations.extract(address).mapped();
  const void* mapped = mmap(real(address - address % page_bytes), round_up(bytes, page_bytes),
                            PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  expect(mapped != MAP_FAILED, "the host cannot unmap memory");
  return bytes;
}

}  // namespace

char* map_guarded(size_t bytes) {
  const size_t inner = round_up(bytes, page_bytes);
  void* outer =
      mmap(nullptr, inner + 2 * page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (outer == MAP_FAILED) refuse(Result::out_of_memory);
  char* start = static_cast<char*>(outer) + page_bytes;
  if (mprotect(start, inner, PROT_READ | PROT_WRITE) != 0) refuse(Result::out_of_memory);
  return start + inner - bytes;
}

void* as_kernels_pointer(void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (is_tagged(address)) return real(address);
  return !pointer || holds(on_host, address, 0) ? pointer : reinterpret_cast<void*>(address | tag);
}

extern "C" {

Result cuMemAlloc_v2(uintptr_t* address, size_t bytes) {
  return call_in_context([&] {
    if (bytes > capacity() || used_bytes + bytes > capacity()) refuse(Result::out_of_memory);
    *address = allocate(on_device, bytes, tag);
    used_bytes += bytes;
  });
}

Result cuMemFree_v2(uintptr_t address) {
  return call_in_context([&] { used_bytes -= address ? release(on_device, address) : 0; });
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call_in_context([&] {
    *total = capacity();
    *free = *total - std::min(*total, used_bytes);
  });
}

Result cuMemHostAlloc(uintptr_t* address, size_t bytes, unsigned) {
  return call_in_context([&] { *address = allocate(on_host, bytes, 0); });
}

Result cuMemHostGetDevicePointer_v2(uintptr_t* mapped, uintptr_t address, unsigned) {
  return call_in_context([&] {
    expect(holds(on_host, address, 1), "the host's memory is not pinned");
    *mapped = address;
  });
}

Result cuMemFreeHost(uintptr_t address) {
  return call_in_context([&] { release(on_host, address); });
}

Result cuMemcpyHtoDAsync_v2(uintptr_t to, const void* from, size_t bytes, void* stream) {
  return call_in_context([&] {
    enqueue(stream, {[=] { memcpy(device_bytes(to, bytes), from, bytes); }});
    reads_pageable_memory = !holds(on_host, reinterpret_cast<uintptr_t>(from), bytes);
  });
}

Result cuMemcpyDtoHAsync_v2(void* to, uintptr_t from, size_t bytes, void* stream) {
  return call_in_context(
      [&] { enqueue(stream, {[=] { memcpy(to, device_bytes(from, bytes), bytes); }}); });
}

Result cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, void* stream) {
  return call_in_context([&] {
    expect(to == from || to + bytes <= from || from + bytes <= to, "a copy overlaps its source");
    enqueue(stream, {[=] { memmove(device_bytes(to, bytes), device_bytes(from, bytes), bytes); }});
  });
}

Result cuMemsetD8Async(uintptr_t to, unsigned char value, size_t bytes, void* stream) {
  return call_in_context(
      [&] { enqueue(stream, {[=] { memset(device_bytes(to, bytes), value, bytes); }}); });
}

}  // extern "C"

}  // namespace simulator
