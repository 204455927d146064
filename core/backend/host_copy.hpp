// Reading callers' arrays on the host, wherever they are, a bounded piece at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/backend/backend.hpp"
#include "core/base/chunks.hpp"

namespace nearside {

/// A caller's array itself if the host can read it, and otherwise a copy.
template <typename T>
class HostCopy {
 public:
  HostCopy(Backend& backend, const T* data, int64_t count, const CallOptions& options = {})
      : view_(data, static_cast<size_t>(count)) {
    if (count == 0 || !backend.on_device(data)) return;
    copy_.resize(view_.size());
    backend.copy(copy_.data(), data, view_.size_bytes(), options);
    view_ = copy_;
  }
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;

  std::span<const T> span() const { return view_; }
  const T& operator[](int64_t i) const { return view_[static_cast<size_t>(i)]; }

 private:
  std::vector<T> copy_;
  std::span<const T> view_;
};

/// Where the host writes a caller's output: the array itself if it can, and otherwise a stand-in until deliver().
template <typename T>
class HostTarget {
 public:
  HostTarget(Backend& backend, T* data, int64_t count)
      : backend_(backend),
        target_(data),
        stand_in_(backend.on_device(data) ? count : 0),
        data_(stand_in_.empty() ? data : stand_in_.data()) {}
  HostTarget(const HostTarget&) = delete;
  HostTarget& operator=(const HostTarget&) = delete;

  T* data() const { return data_; }
  void deliver(const CallOptions& options) const {
    if (!stand_in_.empty()) backend_.copy(target_, data_, sizeof(T) * stand_in_.size(), options);
  }

 private:
  Backend& backend_;
  T* target_;
  std::vector<T> stand_in_;
  T* data_;
};

}  // namespace nearside
