#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "core/base/accounts.hpp"
#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

class BlockCache;
class Device;
class LanePool;
class Memory;

/// A caller's source of device memory. Both run on any thread, with the device current.
struct Allocator {
  /// Gives 256-byte aligned memory that any stream may use at once, or null.
  std::function<void*(int device, size_t bytes)> allocate;
  /// No queued work uses the memory any more. Must not throw.
  std::function<void(int device, void* memory, size_t bytes)> free;
};

/// Who holds a lent block. Callers have limits that keep room for the library, which has only the budget.
enum class Borrower { caller, library };

/// The streams, handles and memory of every device, under one set of budgets. Any thread may call any member at any
/// time. It lives in a shared_ptr, and touches no device until one is used.
class Resources {
 public:
  explicit Resources(std::shared_ptr<Runtime> runtime = system_runtime());
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;
  ~Resources();

  const std::shared_ptr<Accounts>& accounts() const { return accounts_; }
  Runtime& runtime() const { return *runtime_; }

  /// 0 with no driver, and in a child forked after a GPU was used.
  int device_count();
  /// The calling thread's current device. Throws no_device if there is none.
  int current_device();
  /// Throws no_device.
  const DeviceFacts& facts(int device);
  /// Where `pointer` lives, for a call on `device`. Records a device fault.
  Location locate(const void* pointer, int device);
  /// Where `pointer` lives, for a CPU call. Reports host memory after a fault or a fork.
  Location locate_for_cpu(const void* pointer) noexcept;
  /// True for the device's own and for managed memory, false for host memory; refuses another device's.
  bool on_device(const void* pointer, int device);
  /// Throws if `bytes` exceeds the budget or the device, so that a chunked allocation fails before it starts.
  void require_possible(int device, size_t bytes, Purpose purpose);
  /// Waits for the work that Lease::detach left queued on the device.
  void await_detached(int device) noexcept;
  /// Whether any of that work is still running.
  bool has_detached_work(int device);

  /// Frees stacks or staging memory if it must, and throws over_budget if more than `bytes` stay live.
  void set_budget(Pool pool, size_t bytes);
  /// Bytes of scratch that each lane's stack may keep.
  void set_stack_limit(size_t bytes);
  /// The most pinned memory that all lanes together keep.
  void set_pinned_limit(size_t bytes);
  /// Null restores CUDA's allocator. Live memory is freed by the allocator that made it.
  void set_allocator(std::shared_ptr<const Allocator> allocator);
  /// Frees the stacks and staging memory that no call and no queued work is using.
  void trim();
  /// Adds to the accounts what kernels have counted since the last time.
  void collect_counters();

  /// The device, set up. Throws no_device, or device_fault once it has faulted.
  Device& device(int number);
  /// Makes another library's context that of its device, and returns the device.
  int adopt_context(void* context);
  /// Makes the legacy stream every device's default stream.
  void use_legacy_streams();
  /// A block of the pinned limit's size for the caller's own use, pinned when first asked for; empty until a device
  /// is set up.
  std::span<std::byte> callers_pinned_memory();

  /// Lends scratch memory for work on `stream`. It holds up no lane.
  std::byte* lend(int device, size_t bytes, Stream stream, Borrower borrower = Borrower::caller);
  /// Takes back a block from lend(), in any order. Work already queued on its stream may still use it.
  void take_back(void* block);

 private:
  friend class Allocation;
  friend class DeviceMemory;
  friend class Lease;
  struct State;

  Memory& memory();
  BlockCache& cache();
  LanePool& lanes();
  std::span<const std::unique_ptr<Device>> devices();
  std::span<const std::unique_ptr<Device>> devices_in_use() const noexcept;
  Device& find(int number);
  void drop_idle_stacks() noexcept;

  std::shared_ptr<Runtime> runtime_;
  std::shared_ptr<Accounts> accounts_;
  std::unique_ptr<State> state_;
};

}  // namespace nearside::gpu
