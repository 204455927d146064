#pragma once

#include <sys/mman.h>

#include "core/io/descriptor.hpp"
#include "core/io/system.hpp"

namespace nearside {

/// A whole file in read-only memory, which processes share.
class Mapping {
 public:
  explicit Mapping(const Descriptor& file) : size_(file.size()) {
    if (size_ > 0) start_ = mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.number(), 0);
    check_io(start_ != MAP_FAILED, "could not map ", file.name().native());
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (size_ > 0) munmap(start_, size_);
  }

  std::span<const uint8_t> bytes() const { return {static_cast<const uint8_t*>(start_), size_}; }

 private:
  size_t size_;
  void* start_ = nullptr;
};

}  // namespace nearside
