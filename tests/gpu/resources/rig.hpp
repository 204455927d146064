// What the tests of resources share.
#pragma once

#include <gmock/gmock.h>

#include <latch>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "gpu/resources/device_memory.hpp"
#include "gpu/resources/memory.hpp"
#include "gpu/resources/scratch.hpp"
#include "gpu/runtime/device.hpp"
#include "tests/gpu/resources/failing_runtime.hpp"
#include "tests/gpu/resources/fake_runtime.hpp"

namespace nearside::gpu {

using Bytes = std::vector<uint8_t>;

inline Bytes noise(size_t count, unsigned seed) {
  Bytes bytes(count);
  std::minstd_rand random(seed + 1);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random() >> 8);
  return bytes;
}

template <typename Body>
Error error_of(const Body& body) {
  try {
    body();
    return {Status::ok, ""};
  } catch (const Error& error) {
    return error;
  }
}

template <typename Body>
Status status_of(const Body& body) {
  return error_of(body).status();
}

/// Runs body(0) to body(count - 1), on threads that are released together.
template <typename Body>
void in_threads(int count, const Body& body) {
  std::latch start(count);
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) {
    threads[i] = std::jthread([&, i] {
      start.arrive_and_wait();
      EXPECT_STREQ(error_of([&] { body(i); }).what(), "");
    });
  }
}

inline CallOptions on(Stream stream) { return {.stream = stream, .deadline = {}}; }
inline CallOptions soon() { return {.stream = {}, .deadline = Clock::now() + std::chrono::milliseconds(20)}; }

/// Resources over a counted runtime. It checks at its end that they gave everything back.
class Rig {
 public:
  explicit Rig(std::shared_ptr<Runtime> inner)
      : counted(std::make_shared<FailingRuntime>(std::move(inner))),
        resources(std::make_shared<Resources>(counted)),
        accounts(resources->accounts()) {}
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() {
    resources.reset();
    streams_.clear();
    EXPECT_EQ(counted->live_objects(), 0);
    EXPECT_EQ(live(Pool::device) + live(Pool::pinned), 0);
  }

  Lease lease(int device = 0) const { return {*resources, device, false, {}}; }
  Lease lease_on(Stream stream) const { return {*resources, 0, true, on(stream)}; }
  DeviceMemory memory(size_t bytes, int device = 0) const { return {resources, device, bytes, Purpose::rows}; }
  size_t live(Pool pool) const { return accounts->usage(pool).live; }
  Stream callers_stream() {
    const DeviceScope scope(*counted, 0);
    return streams_.emplace_back(make_stream(*counted)).get();
  }

  /// Sends the bytes to scratch, across it by a copy on the call's stream, and back.
  Bytes round_trip(const Bytes& bytes, int device = 0) const {
    Bytes back(bytes.size());
    Lease call = lease(device);
    const Scratch scratch(call, 2 * bytes.size());
    call.upload(scratch.data(), bytes.data(), bytes.size(), bytes.size(), 1);
    call.runtime().copy(scratch.data() + bytes.size(), scratch.data(), bytes.size(), call.stream());
    call.download(back.data(), scratch.data() + bytes.size(), bytes.size());
    call.finish();
    return back;
  }
  bool survives_round_trip(size_t count, unsigned seed = 0) const {
    const Bytes bytes = noise(count, seed);
    return round_trip(bytes) == bytes;
  }

  /// What device memory holds after the work on `stream`.
  Bytes read(const void* device, size_t count, Stream stream) const {
    Bytes bytes(count);
    const DeviceScope scope(*counted, 0);
    copy_and_wait(*counted, bytes.data(), device, count, stream);
    return bytes;
  }

  std::shared_ptr<FailingRuntime> counted;
  std::shared_ptr<Resources> resources;
  std::shared_ptr<Accounts> accounts;

 private:
  std::vector<Owned> streams_;
};

}  // namespace nearside::gpu
