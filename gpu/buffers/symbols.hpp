// Reading what a cubin or PTX defines, with no GPU. The bytes may be anything.
#pragma once

#include <cstring>

#include "gpu/buffers/program.hpp"

namespace nearside::gpu {

inline void require_within(const std::string& binary, uint64_t offset, uint64_t bytes) {
  require(offset <= binary.size() && bytes <= binary.size() - offset, "binary is cut short: it has ", binary.size(),
          " bytes, and names ", bytes, " at ", offset);
}

template <typename T>
T field_at(const std::string& binary, uint64_t offset) {
  require_within(binary, offset, sizeof(T));
  T value;
  std::memcpy(&value, binary.data() + offset, sizeof value);
  return value;
}

struct Symbols {
  std::set<std::string> kernels;
  std::set<std::string> exported;  ///< Functions and variables that no other linked program may define.
};

/// A fatbin gives none, since its code may be compressed.
Symbols symbols_of(const Program& program);

}  // namespace nearside::gpu
