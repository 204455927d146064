#include "core/backend/caller_arrays.hpp"

#include <algorithm>
#include <exception>

namespace nearside {
namespace {

/// A copy to pageable memory moves this much in about 10 ms, after which the deadline is checked.
constexpr size_t kStagingChunkBytes = size_t{64} << 20;

}  // namespace

CallerArrays::~CallerArrays() {
  if (!begun_) return;
  for (const GpuOrdering& each : gpus_) {
    try {
      if (each.wait_after) each.order->wait({});
      if (each.in_stream) each.order->end();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the call's own failure is the one to report.
    }
  }
}

void* CallerArrays::register_array(void* array, size_t bytes, Use use) {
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

CallerArrays::GpuOrdering& CallerArrays::ordering_for(int device) {
  const auto known = std::ranges::find(gpus_, device, &GpuOrdering::device);
  return known != gpus_.end() ? *known
                              : gpus_.emplace_back(GpuOrdering{device, memory_->order(device, options_.stream)});
}

void CallerArrays::begin() {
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

void CallerArrays::finish() {
  for (const StagedArray& each : staged_) {
    if (each.use == Use::output) each.order->copy(each.array, each.copy.get(), each.bytes);
  }
  for (const GpuOrdering& each : gpus_) {
    if (each.wait_after) each.order->wait({});
    if (each.in_stream) each.order->end();
  }
  begun_ = false;
}

}  // namespace nearside
