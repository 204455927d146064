// Call options and argument checks.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>

#include "mpi/failure.hpp"
#include "mpi/owned.hpp"

namespace nearside::mpi {

inline constexpr idx_t kMaxVectors = 4'000'000'000;

inline bool is_device_memory(const void* array, int device) {
  const auto resources = make<OwnedResources>(faiss_StandardGpuResources_new);
  nearside_buffer_options options{};
  options.size = sizeof options;
  options.device = device;  // Pinned memory would otherwise involve GPU 0, which may be another rank's.
  const auto buffer = make<OwnedBuffer>(nearside_buffer_wrap, resources.get(), const_cast<void*>(array), size_t{1},
                                        &options, nullptr, nullptr);
  nearside_buffer_facts facts{};
  facts.size = sizeof facts;
  check(nearside_buffer_describe(buffer.get(), &facts));
  return facts.kind == NEARSIDE_BUFFER_DEVICE;
}

/// The options of one collective call. Its deadline spans all the libnearside calls that it makes.
class Options {
 public:
  Options() = default;

  explicit Options(const nearside_call_options* options) {
    constexpr size_t kMinSize = offsetof(nearside_call_options, filter_count) + sizeof(size_t);
    constexpr size_t kMaxSize = 4'096;
    if (options != nullptr) {
      const size_t size = options->size;
      require(size >= kMinSize && size <= kMaxSize, "options.size is ", size,
              "; it must be sizeof(nearside_call_options)");
      const auto* bytes = reinterpret_cast<const char*>(options);
      const size_t known = std::min(size, sizeof given_);
      if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
        fail(NEARSIDE_UNSUPPORTED, "options sets a field that this version lacks");
      }
      std::memcpy(&given_, bytes, known);
    }
    require(given_.reduction == nullptr, "options.reduction is for nearside_clustering_train");
    given_.size = sizeof given_;
  }

  /// Parses `options`, or returns the defaults if they are invalid. Governs the vote that reports invalid options.
  static Options or_defaults(const nearside_call_options* options) noexcept {
    try {
      return Options(options);
    } catch (...) {
      return {};
    }
  }

  /// A copy whose timeout counts from the construction of `earlier`.
  Options since(const Options& earlier) const {
    Options copy = *this;
    copy.start_ = earlier.start_;
    return copy;
  }

  const nearside_call_options& given() const { return given_; }

  /// The caller's options, with timeout_ns reduced to the time left (negative once it has run out).
  nearside_call_options remaining() const {
    nearside_call_options options = given_;
    if (given_.timeout_ns > 0) {
      const int64_t left = given_.timeout_ns - std::chrono::nanoseconds(Clock::now() - start_).count();
      options.timeout_ns = left > 0 ? left : -1;
    }
    return options;
  }

  /// Only the time left and the callbacks, for a libnearside call on internal arrays.
  nearside_call_options for_step() const {
    nearside_call_options options{};
    options.size = sizeof options;
    options.timeout_ns = remaining().timeout_ns;
    options.progress = given_.progress;
    options.progress_context = given_.progress_context;
    options.interrupt = given_.interrupt;
    options.interrupt_context = given_.interrupt_context;
    return options;
  }

  /// Whether the call has a deadline or an interrupt.
  bool may_stop() const { return given_.timeout_ns != 0 || given_.interrupt != nullptr; }

  /// NEARSIDE_DEADLINE_PASSED, NEARSIDE_CANCELLED for an interrupt, or NEARSIDE_OK to go on.
  nearside_status reason_to_stop() const noexcept {
    if (remaining().timeout_ns < 0) return NEARSIDE_DEADLINE_PASSED;
    try {
      interrupted_ = interrupted_ || (given_.interrupt != nullptr && given_.interrupt(given_.interrupt_context) != 0);
    } catch (...) {
      interrupted_ = true;
    }
    return interrupted_ ? NEARSIDE_CANCELLED : NEARSIDE_OK;
  }

  /// Throws if the deadline has passed or the call is interrupted.
  void require_time() const {
    const nearside_status reason = reason_to_stop();
    if (reason == NEARSIDE_OK) return;
    fail(reason, reason == NEARSIDE_CANCELLED ? "the call was interrupted" : "the call's deadline passed");
  }

 private:
  using Clock = std::chrono::steady_clock;

  nearside_call_options given_{};
  Clock::time_point start_ = Clock::now();
  mutable bool interrupted_ = false;
};

inline int64_t element_bytes(int32_t element) {
  if (element == NEARSIDE_ELEMENT_F32) return 4;
  return element == NEARSIDE_ELEMENT_F16 || element == NEARSIDE_ELEMENT_BF16 ? 2 : 1;
}

inline void require_count(idx_t n) {
  require(n >= 0 && n <= kMaxVectors, "n is ", n, "; it must be from 0 to ", kMaxVectors);
}

/// Unless `count` is 0, refuses an array that is NULL, misaligned or, where `device` is a GPU, device memory.
inline void require_host_array(const void* array, int64_t count, size_t alignment, const char* name, int device) {
  if (count == 0) return;
  require(array != nullptr, name, " is NULL");
  require(reinterpret_cast<uintptr_t>(array) % alignment == 0, name, " must be aligned to ", alignment, " bytes");
  require(device == NEARSIDE_DEVICE_CPU || !is_device_memory(array, device), name,
          " is device memory; it must be host memory");
}

}  // namespace nearside::mpi
