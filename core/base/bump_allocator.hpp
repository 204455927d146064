#pragma once

#include <cstddef>

#include "core/base/rows.hpp"

namespace nearside {

/// Allocates aligned arrays from one block. With a null block it only adds up their sizes.
class BumpAllocator {
 public:
  static constexpr size_t kAlignment = 256;

  explicit BumpAllocator(std::byte* block) : block_(block) {}

  template <typename T>
  T* take(size_t count) {
    T* piece = block_ != nullptr && count > 0 ? reinterpret_cast<T*>(block_ + used_) : nullptr;
    used_ += round_up(count * sizeof(T), kAlignment);
    return piece;
  }
  size_t used() const { return used_; }

 private:
  std::byte* block_;
  size_t used_ = 0;
};

}  // namespace nearside
