// The C interface over the fake runtime or a GPU. The fake gets behind it through a handle that the test makes itself.
#pragma once

#include "c_api/support/resources_handle.hpp"
#include "nearside/nearside.h"
#include "tests/gpu/buffers/fake_interop.hpp"
#include "tests/gpu/resources/rig.hpp"
#include "tests/support/gpu.hpp"

#define ASSERT_OK(call) ASSERT_EQ(call, NEARSIDE_OK) << faiss_get_last_error()
#define EXPECT_OK(call) EXPECT_EQ(call, NEARSIDE_OK) << faiss_get_last_error()
#define EXPECT_REFUSED(call, status, text)                         \
  do {                                                             \
    EXPECT_EQ(call, NEARSIDE_##status);                            \
    EXPECT_THAT(faiss_get_last_error(), testing::HasSubstr(text)); \
  } while (false)

namespace nearside::gpu {

/// Frees a handle, and passes for it and for the pointer that receives it.
template <typename T, void (*release)(T*)>
struct Scoped {
  Scoped() = default;
  Scoped(Scoped&& other) noexcept : handle(std::exchange(other.handle, nullptr)) {}
  ~Scoped() { reset(); }
  void reset() { release(std::exchange(handle, nullptr)); }
  operator T*() const { return handle; }
  operator T**() { return &handle; }
  T* handle = nullptr;
};
using ScopedBuffer = Scoped<nearside_buffer, nearside_buffer_free>;
using ScopedEvent = Scoped<nearside_event, nearside_event_free>;
using ScopedIndex = Scoped<FaissIndex, faiss_Index_free>;

template <typename Struct>
Struct sized() {
  Struct made{};
  made.size = sizeof made;
  return made;
}

/// The parameter says whether the GPU is real.
class Pipeline : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) NEARSIDE_NEED_GPU(Resources().device_count() > 0);
    rig.emplace(GetParam() ? system_runtime() : fake);
    resources = c_api::wrap<FaissStandardGpuResources>(&provider.emplace(rig->resources));
  }
  void TearDown() override { EXPECT_EQ(interop.open_objects, 0); }

  ScopedBuffer make(size_t bytes, int kind = NEARSIDE_BUFFER_DEVICE, Stream stream = nullptr, int device = 0) {
    const nearside_buffer_options options{sizeof options, kind, device, stream != nullptr, 0, stream};
    ScopedBuffer buffer;
    EXPECT_OK(nearside_buffer_new(buffer, resources, bytes, &options));
    return buffer;
  }
  ScopedBuffer holding(const Bytes& bytes, int kind = NEARSIDE_BUFFER_DEVICE) {
    ScopedBuffer buffer = make(bytes.size(), kind);
    EXPECT_OK(nearside_buffer_write(buffer, 0, bytes.data(), bytes.size(), nullptr));
    return buffer;
  }
  static nearside_buffer_facts facts(const nearside_buffer* buffer) {
    auto found = sized<nearside_buffer_facts>();
    EXPECT_OK(nearside_buffer_describe(buffer, &found));
    return found;
  }
  static Bytes contents(const nearside_buffer* buffer, const nearside_order* order = nullptr) {
    Bytes bytes(facts(buffer).bytes);
    EXPECT_OK(nearside_buffer_read(buffer, 0, bytes.data(), bytes.size(), order));
    return bytes;
  }
  static nearside_order queued_on(Stream stream, nearside_event** p_done = nullptr) {
    return {sizeof(nearside_order), 1, 0, stream, nullptr, 0, p_done};
  }
  static nearside_order after(const ScopedEvent& event) {
    return {sizeof(nearside_order), 0, 0, nullptr, &event.handle, 1, nullptr};
  }
  size_t live(Pool pool) const { return rig->accounts->usage(pool, Purpose::buffers).live; }

  std::shared_ptr<FakeRuntime> fake = std::make_shared<FakeRuntime>(2);
  FakeInterop interop{*fake};
  std::optional<Rig> rig;
  std::optional<c_api::ProviderHandle> provider;
  FaissStandardGpuResources* resources = nullptr;
};

}  // namespace nearside::gpu
