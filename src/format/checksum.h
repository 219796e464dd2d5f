#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace fusee::detail::format {

// A file is hashed in blocks, so that threads can share the work.
inline constexpr size_t checksum_block = size_t{1} << 20;

// XXH64 with the seed 0.
uint64_t hash(std::span<const std::byte> bytes);

// Sixteen hexadecimal digits, from the hashes of the blocks.
std::string checksum_of_blocks(std::span<const uint64_t> hashes);

// The same, from the bytes. If `owner` is that of a mapped file, they do not stay resident.
std::string checksum(std::span<const std::byte> bytes, const std::shared_ptr<void>& owner,
                     int threads);

}  // namespace fusee::detail::format
