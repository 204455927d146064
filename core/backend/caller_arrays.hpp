#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <vector>

#include "core/backend/backend.hpp"
#include "core/backend/caller_memory.hpp"

namespace nearside {

/// The arrays that a caller passes to one call, in any kind of memory. Pass each through input() or output(), and use
/// the pointers that those return inside run().
///
/// | Memory | What the call gets |
/// |---|---|
/// | Ordinary host | The array, at the cost of one pointer query |
/// | Pinned | The array, once the caller's queued work has ended |
/// | The back end's GPU, or managed | The array, in stream order. A managed output is complete on return. |
/// | Any that the back end cannot read | A copy on the host |
class CallerArrays {
 public:
  /// The back end must outlive this.
  explicit CallerArrays(const Backend& backend, const CallOptions& options = {})
      : memory_(backend.caller_memory()), device_(backend.device()), options_(options) {}
  CallerArrays(const CallerArrays&) = delete;
  CallerArrays& operator=(const CallerArrays&) = delete;
  /// After a change or a failed call, orders the caller's streams after whatever it queued.
  ~CallerArrays() {
    if (!begun_) return;
    for (const GpuOrdering& each : gpus_) {
      try {
        each.end();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the call's own outcome is the one to report.
      }
    }
  }

  /// Whether all the arrays so far are in ordinary host memory.
  bool are_ordinary() const { return gpus_.empty(); }

  /// Each returns the pointer that the call should use for `count` elements. Null stays null.
  template <typename T>
  const T* input(const T* data, int64_t count) {
    return static_cast<const T*>(
        register_array(const_cast<T*>(data), sizeof(T) * static_cast<size_t>(count), Use::input));
  }
  template <typename T>
  T* output(T* data, int64_t count) {
    return static_cast<T*>(register_array(data, sizeof(T) * static_cast<size_t>(count), Use::output));
  }
  Rows input(Rows rows) {
    if (rows.count > 0) rows.data = input(rows.row(0), rows.extent());
    return rows;
  }
  /// Registers the queries and both outputs, and returns the search with its pointers and options replaced.
  Search search(Search call) {
    const int64_t results = call.queries.count * call.k;
    call.queries = input(call.queries);
    call.distances = output(call.distances, results);
    call.labels = output(call.labels, results);
    call.options = options();
    if (!is_in_stream()) call.note_host_arrays();
    return call;
  }

  /// Calls call(const CallOptions&) between begin() and finish().
  template <typename Call>
  void run(Call call) {
    begin();
    call(options());
    finish();
  }

  /// The same for a change, which has no outputs and has read its inputs when it returns. It has then taken effect, so
  /// a failure to order the caller's streams must not report it as failed. The destructor does that ordering.
  template <typename Call>
  void run_change(Call call) {
    begin();
    call(options());
  }

  /// Call this after registering the last array, if begin() and finish() will run on another thread.
  void hand_over() {
    for (const GpuOrdering& each : gpus_) each.order->hand_over();
  }
  /// Orders the call after the caller's queued work, and copies staged inputs to the host.
  void begin() {
    for (const GpuOrdering& each : gpus_) {
      each.order->begin();
      if (each.wait_before) each.order->wait(options_);
    }
    for (const StagedArray& each : staged_) {
      for (size_t done = 0; each.use == Use::input && done < each.bytes; done += kStagingChunkBytes) {
        options_.check_deadline();
        each.order->copy(&each.copy[done], static_cast<const std::byte*>(each.array) + done,
                         std::min(kStagingChunkBytes, each.bytes - done));
      }
    }
    begun_ = true;
  }
  /// Copies staged outputs back, and orders the caller's later work after the call.
  void finish() {
    for (const StagedArray& each : staged_) {
      if (each.use == Use::output) each.order->copy(each.array, each.copy.get(), each.bytes);
    }
    for (const GpuOrdering& each : gpus_) each.end();
    begun_ = false;
  }

 private:
  /// A copy to pageable memory moves this much in about 10 ms, after which the deadline is checked.
  static constexpr size_t kStagingChunkBytes = size_t{64} << 20;
  enum class Use { input, output };
  /// The stream synchronisation that the call needs on one GPU.
  struct GpuOrdering {
    int device = 0;
    std::unique_ptr<StreamOrder> order;
    bool wait_before = false;  ///< The host reads or writes an array that queued work may still use.
    bool wait_after = false;   ///< The host may use an array on return that the call's queued work uses.
    bool in_stream = false;    ///< The call's kernels use an array in place.

    void end() const {
      if (wait_after) order->wait({});
      if (in_stream) order->end();
    }
  };
  struct StagedArray {
    void* array = nullptr;
    size_t bytes = 0;
    Use use = Use::input;
    StreamOrder* order = nullptr;
    std::unique_ptr<std::byte[]> copy;
  };

  void* register_array(void* array, size_t bytes, Use use) {
    if (memory_ == nullptr || array == nullptr || bytes == 0) return array;
    const Location location = memory_->locate(array, device_);
    if (location.kind == Location::Kind::host) return array;
    const bool on_gpu = device_ != Backend::kCpu;
    GpuOrdering& owner = ordering_for(on_gpu && location.kind != Location::Kind::device ? device_ : location.device);
    if (location.kind != Location::Kind::pinned && owner.device == device_) {
      owner.in_stream = true;
      // A caller who names no stream has no reason to wait for one before the host overwrites an input.
      owner.wait_after |= location.kind == Location::Kind::managed && (use == Use::output || !options_.stream);
      return array;
    }
    owner.wait_before = true;
    if (location.kind == Location::Kind::pinned) return array;
    staged_.push_back({array, bytes, use, owner.order.get(), std::make_unique_for_overwrite<std::byte[]>(bytes)});
    return staged_.back().copy.get();
  }
  GpuOrdering& ordering_for(int device) {
    const auto known = std::ranges::find(gpus_, device, &GpuOrdering::device);
    return known != gpus_.end() ? *known
                                : gpus_.emplace_back(GpuOrdering{device, memory_->order(device, options_.stream)});
  }
  bool is_in_stream() const { return std::ranges::any_of(gpus_, &GpuOrdering::in_stream); }
  CallOptions options() const {
    CallOptions options = options_;
    // The host has waited for the stream, which may be another GPU's.
    if (!gpus_.empty() && !is_in_stream()) options.stream.reset();
    return options;
  }

  const CallerMemory* memory_;
  int device_;
  CallOptions options_;
  std::vector<GpuOrdering> gpus_;
  std::vector<StagedArray> staged_;
  bool begun_ = false;
};

}  // namespace nearside
