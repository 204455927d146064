// Memory that is charged to Pool::host.
#pragma once

#include <sys/sysinfo.h>

#include <condition_variable>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "core/backend/backend.hpp"
#include "core/base/accounts.hpp"

namespace nearside::cpu {

inline constexpr size_t kCacheLine = 64;

/// Uninitialised bytes that start on a cache line.
class HostMemory {
 public:
  /// Throws over_budget or out_of_memory.
  HostMemory(std::shared_ptr<Accounts> accounts, Purpose purpose, size_t bytes)
      : charge_(std::move(accounts), Pool::host, purpose, bytes),
        bytes_(static_cast<std::byte*>(::operator new (bytes, std::align_val_t{kCacheLine}, std::nothrow))) {
    if (!bytes_) fail(Status::out_of_memory, "the host could not allocate ", bytes, " bytes");
  }

  template <typename T>
  T* at(size_t offset) const {
    return reinterpret_cast<T*>(bytes_.get() + offset);
  }

 private:
  struct Free {
    void operator()(std::byte* bytes) const { ::operator delete (bytes, std::align_val_t{kCacheLine}); }
  };
  Charge charge_;
  std::unique_ptr<std::byte, Free> bytes_;
};

/// Refuses at once a total that the budget or the machine cannot hold. Linux would grant it piece by piece.
inline void require_room(const std::shared_ptr<Accounts>& accounts, Purpose purpose, size_t bytes) {
  if (bytes > accounts->room(Pool::host)) {
    const Charge refusal(accounts, Pool::host, purpose, bytes);
  }
  struct sysinfo machine {};
  sysinfo(&machine);
  const size_t total = (machine.totalram + machine.totalswap) * machine.mem_unit;
  if (bytes > total) fail(Status::out_of_memory, bytes, " bytes are more than the host's ", total, " bytes of memory");
}

inline void apply_patches(std::span<const Patch> patches) {
  for (const Patch& patch : patches) std::memcpy(patch.at, &patch.value, sizeof patch.value);
}

/// Makes a search that finds the budget taken by other searches wait for one of them, instead of failing.
class ScratchGate {
 public:
  class Lease {
   public:
    ~Lease() {
      memory_.reset();
      const std::lock_guard lock(gate_.mutex_);
      --gate_.leases_;
      gate_.returned_.notify_all();
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    std::byte* data() const { return memory_->at<std::byte>(0); }

   private:
    friend class ScratchGate;
    Lease(ScratchGate& gate, size_t bytes)
        : gate_(gate), memory_(std::in_place, gate.accounts_, Purpose::scratch, bytes) {
      ++gate_.leases_;
    }
    ScratchGate& gate_;
    std::optional<HostMemory> memory_;
  };

  explicit ScratchGate(std::shared_ptr<Accounts> accounts) : accounts_(std::move(accounts)) {}

  /// Leases `fit(room)` bytes. `fit` returns more than the room only if it cannot do with less.
  Lease lease(const std::function<size_t(size_t)>& fit, const CallOptions& options) {
    for (;;) {
      options.check_deadline();
      std::unique_lock lock(mutex_);
      const size_t room = accounts_->room(Pool::host);
      const size_t bytes = fit(room);
      if (bytes <= room || leases_ == 0) return {*this, bytes};
      if (const Deadline wake = options.next_poll(options.deadline)) {
        returned_.wait_until(lock, *wake);
      } else {
        returned_.wait(lock);
      }
    }
  }

 private:
  std::shared_ptr<Accounts> accounts_;
  std::mutex mutex_;
  std::condition_variable returned_;
  int leases_ = 0;
};

}  // namespace nearside::cpu
