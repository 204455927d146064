#pragma once

namespace nearside {

/// Starts to load a cache line. GCC drops the calls of a function whose only effect is a bare __builtin_prefetch.
inline void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

}  // namespace nearside
