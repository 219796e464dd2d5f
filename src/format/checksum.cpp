#include "format/checksum.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <system_error>
#include <thread>
#include <vector>

#include "core/mapped_file.h"

namespace fusee::detail::format {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t prime1 = 0x9E3779B185EBCA87;
constexpr uint64_t prime2 = 0xC2B2AE3D27D4EB4F;
constexpr uint64_t prime3 = 0x165667B19E3779F9;
constexpr uint64_t prime4 = 0x85EBCA77C2B2AE63;
constexpr uint64_t prime5 = 0x27D4EB2F165667C5;

template <class T>
uint64_t take(const std::byte*& at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  at += sizeof value;
  return value;
}

uint64_t mix(uint64_t lane, uint64_t word) { return std::rotl(lane + word * prime2, 31) * prime1; }

uint64_t hash_stripes(const std::byte*& at, const std::byte* end) {
  uint64_t a = prime1 + prime2;
  uint64_t b = prime2;
  uint64_t c = 0;
  uint64_t d = -prime1;
  while (end - at >= 32) {
    // The processor's own prefetcher stops at each page's end.
    if (end - at > 2048) __builtin_prefetch(at + 2048);
    a = mix(a, take<uint64_t>(at));
    b = mix(b, take<uint64_t>(at));
    c = mix(c, take<uint64_t>(at));
    d = mix(d, take<uint64_t>(at));
  }
  uint64_t sum = std::rotl(a, 1) + std::rotl(b, 7) + std::rotl(c, 12) + std::rotl(d, 18);
  for (const uint64_t lane : {a, b, c, d}) sum = (sum ^ mix(0, lane)) * prime1 + prime4;
  return sum;
}

}  // namespace

uint64_t hash(std::span<const std::byte> bytes) {
  const std::byte* at = bytes.data();
  const std::byte* end = at + bytes.size();
  uint64_t sum = (bytes.size() >= 32 ? hash_stripes(at, end) : prime5) + bytes.size();
  while (end - at >= 8) sum = std::rotl(sum ^ mix(0, take<uint64_t>(at)), 27) * prime1 + prime4;
  if (end - at >= 4) sum = std::rotl(sum ^ (take<uint32_t>(at) * prime1), 23) * prime2 + prime3;
  while (at != end) sum = std::rotl(sum ^ (take<uint8_t>(at) * prime5), 11) * prime1;
  sum = (sum ^ (sum >> 33)) * prime2;
  sum = (sum ^ (sum >> 29)) * prime3;
  return sum ^ (sum >> 32);
}

std::string checksum_of_blocks(std::span<const uint64_t> hashes) {
  const uint64_t sum = hash(std::as_bytes(hashes));
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(sum >> shift) & 15];
  return digits;
}

std::string checksum(std::span<const std::byte> bytes, const std::shared_ptr<void>& owner,
                     int threads) {
  // A thread takes several blocks at a time, as each eviction interrupts the other threads.
  constexpr size_t run_bytes = 8 * checksum_block;
  const auto part = [&](size_t start, size_t size) {
    return bytes.subspan(start, std::min(size, bytes.size() - start));
  };
  std::vector<uint64_t> hashes((bytes.size() + checksum_block - 1) / checksum_block);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t start = 0; (start = next.fetch_add(run_bytes)) < bytes.size();) {
      const std::span<const std::byte> run = part(start, run_bytes);
      for (size_t at = start; at < start + run.size(); at += checksum_block) {
        hashes[at / checksum_block] = hash(part(at, checksum_block));
      }
      evict(owner, run);
    }
  };
  {
    constexpr int enough_for_memory_bandwidth = 8;
    std::vector<std::jthread> others;
    try {
      for (int i = 1; i < std::min(threads, enough_for_memory_bandwidth); ++i) {
        if (i * run_bytes < bytes.size()) others.emplace_back(work);
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do it all.
    }
    work();
  }
  return checksum_of_blocks(hashes);
}

}  // namespace fusee::detail::format
