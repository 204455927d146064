#include "gpu/runtime/device.hpp"

#include <utility>

#include "gpu/runtime/interop.hpp"

namespace nearside::gpu {

/// Runs the step under the lock, with the device current.
template <typename Step>
decltype(auto) Device::locked(const Step& step) {
  return watch([&] {
    const std::lock_guard lock(mutex_);
    const DeviceScope scope(runtime_, number_);
    return step();
  });
}

Device::~Device() {
  if (!parts_) return;
  const DeviceScope scope(runtime_, number_, std::nothrow);
  parts_.reset();
}

const DeviceFacts& Device::facts() {
  if (has_facts_) return facts_;
  const std::lock_guard lock(mutex_);
  if (!has_facts_) facts_ = runtime_.facts(number_);
  has_facts_ = true;
  return facts_;
}

void Device::prepare() {
  if (faulted_) fail(Status::device_fault, "device ", number_, " is unusable after an earlier fault: ", fault_);
  if (prepared_) return;
  facts();
  locked([&] {
    if (!prepared_) set_up();
  });
}

void Device::set_up() {
  Parts parts{make_stream(runtime_), make_stream(runtime_),
              Owned(runtime_.allocate(sizeof(Counts)), {&runtime_, &Runtime::free})};
  runtime_.fill(parts.counters.get(), 0, sizeof(Counts), parts.counters_stream.get());
  drain(runtime_, parts.counters_stream.get());
  if (!borrows_stream_) default_stream_ = parts.stream.get();
  parts_ = std::move(parts);
  prepared_ = true;
}

void Device::note_fault(const Error& error) {
  {
    const std::lock_guard lock(mutex_);
    if (faulted_) return;
    fault_ = error.what();
    faulted_ = true;
  }
  accounts_.log(LogLevel::error, join("device ", number_, " faulted: ", fault_));
}

void Device::adopt(void* context) {
  const std::lock_guard lock(mutex_);
  if (!prepared_) return runtime_.interop().adopt(number_, context);
  const DeviceScope scope(runtime_, number_);
  const void* used = runtime_.interop().context();
  if (used == context) return;
  fail(Status::unsupported, "context is ", context, ", but the resources already use ", used, " on device ", number_);
}

void Device::set_default_stream(Stream stream) {
  watch([&] {
    const std::lock_guard lock(mutex_);
    if (prepared_ && stream != default_stream_) {
      const DeviceScope scope(runtime_, number_);
      const Owned switched = make_event(runtime_);
      runtime_.record(switched.get(), default_stream_);
      runtime_.order_after(stream, switched.get());
      if (parts_->blas) runtime_.bind_blas(parts_->blas.get(), stream);
    }
    default_stream_ = stream;
    borrows_stream_ = true;
  });
}

void Device::order_with_legacy_stream(bool legacy_first) {
  locked([&] {
    if (borrows_stream_) return;
    Stream legacy = nullptr;
    if (runtime_.is_capturing(legacy)) {  // To touch the legacy stream now would ruin that capture.
      fail(Status::unsupported,
           "a blocking stream is being captured into a CUDA graph, so this call cannot be ordered ",
           "against the legacy stream; name a stream for the call or for the resources");
    }
    if (!parts_->legacy_fence) parts_->legacy_fence = make_event(runtime_);
    runtime_.record(parts_->legacy_fence.get(), legacy_first ? legacy : default_stream_.load());
    runtime_.order_after(legacy_first ? default_stream_.load() : legacy, parts_->legacy_fence.get());
  });
}

Stream Device::copy_stream() {
  return locked([&] {
    if (!parts_->copy_stream) parts_->copy_stream = make_stream(runtime_);
    return parts_->copy_stream.get();
  });
}

Blas Device::blas() {
  return locked([&] {
    if (!parts_->blas) {
      Owned made = make_blas(runtime_);
      runtime_.bind_blas(made.get(), default_stream_);
      parts_->blas = std::move(made);
    }
    return parts_->blas.get();
  });
}

void Device::collect_counters() {
  if (!prepared_ || faulted_) return;
  try {
    locked([&] {
      Counts now{};
      copy_and_wait(runtime_, now.data(), counters(), sizeof now, parts_->counters_stream.get());
      accounts_.count(Counter::survivors, now[0] - collected_[0]);
      accounts_.count(Counter::slow_path_queries, now[1] - collected_[1]);
      collected_ = now;
    });
  } catch (const Error&) {
    if (!faulted_) throw;
  }
}

}  // namespace nearside::gpu
