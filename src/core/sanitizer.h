#pragma once

namespace fusee::detail {

// AddressSanitizer guards only the ends of a block from the heap. So in its builds, what would
// share a block (an arena's buffers, slabs, scratch) gets one of its own, of just its size.
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool guards_each_block = true;
#elif defined(__has_feature)
inline constexpr bool guards_each_block = __has_feature(address_sanitizer);
#else
inline constexpr bool guards_each_block = false;
#endif

}  // namespace fusee::detail
