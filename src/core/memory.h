#pragma once

#include <cstdint>
#include <memory>

namespace fusee::detail {

inline constexpr int64_t cache_line = 64;

// Uninitialised memory that starts on a cache line. Throws `Error` if there is none.
std::shared_ptr<void> allocate(int64_t bytes);

// As `allocate`, for memory that lives long and is streamed through, such as packed weights and
// arenas. It lies in huge pages where the system allows, which spares a TLB miss every 4 KiB.
std::shared_ptr<void> allocate_resident(int64_t bytes);

}  // namespace fusee::detail
