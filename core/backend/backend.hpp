// What an index asks of a device. Arguments arrive checked; a back end checks only what needs the data itself.
//
// Any number of calls may run at once. The index never has a call write memory that a search can read.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/backend/search.hpp"
#include "core/base/accounts.hpp"
#include "core/base/error.hpp"
#include "core/base/interrupt.hpp"
#include "core/base/rows.hpp"

namespace nearside {

/// Bytes in the back end's memory. Freeing them waits for the work that is queued.
class Buffer {
 public:
  virtual ~Buffer() = default;
  /// An address for the back end that made the buffer.
  virtual void* data() const = 0;
  template <typename T>
  T* as() const {
    return static_cast<T*>(data());
  }
  /// Copies from host memory; complete on return.
  virtual void write(size_t offset, std::span<const std::byte> bytes) = 0;
};

/// What an index holds against the budgets, in bytes.
struct Footprint {
  size_t backend = 0;  ///< In the back end's memory, which for the CPU is the host's.
  size_t host = 0;

  Footprint operator+(const Footprint& other) const { return {backend + other.backend, host + other.host}; }
};

class CallerMemory;
class DenseOperations;
class DocumentOperations;
class GraphOperations;
class HostMath;
class ListOperations;
class TileOperations;
struct IdTest;

/// A new value for one word of the back end's memory.
struct Patch {
  uint32_t* at;
  uint32_t value;
};

/// One device. Stores and buffers share ownership of whatever they need, so they may outlive their Backend.
class Backend : public std::enable_shared_from_this<Backend> {
 public:
  static constexpr int kCpu = -1;

  /// What never changes in a back end.
  struct Traits {
    int device = kCpu;  ///< The GPU's number, or kCpu.
    std::shared_ptr<Accounts> accounts;
    const HostMath* host_math = nullptr;
    const CallerMemory* caller_memory = nullptr;  ///< Null if all of callers' memory is ordinary host memory.
    std::shared_ptr<Backend> host = nullptr;      ///< A CPU back end on the same accounts; null if this is one.
  };

  explicit Backend(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Backend() = default;

  int device() const { return traits_.device; }
  Accounts& accounts() const { return *traits_.accounts; }
  const HostMath& host_math() const { return *traits_.host_math; }
  const CallerMemory* caller_memory() const { return traits_.caller_memory; }
  std::shared_ptr<Backend> host() { return traits_.host ? traits_.host : shared_from_this(); }
  const Traits& traits() const { return traits_; }
  /// The bytes that the budget still allows in this back end's memory.
  size_t room() const { return accounts().room(device() == kCpu ? Pool::host : Pool::device); }
  /// How many bytes a call should borrow at once: enough to hide the launches, and a small share of the budget.
  size_t chunk_bytes() const {
    if (device() == kCpu) return std::min(size_t{16} << 20, room() / 16);
    return std::min(size_t{64} << 20, room() / 32);
  }

  /// See core/backend/operations.hpp.
  virtual TileOperations& tiles() = 0;
  virtual DenseOperations& dense() = 0;
  virtual ListOperations& lists() = 0;
  /// See core/links/graph_operations.hpp.
  virtual GraphOperations& graphs() = 0;
  /// See core/backend/documents.hpp. Null if the host is to score documents.
  virtual DocumentOperations* documents() { return nullptr; }

  virtual std::unique_ptr<Buffer> make_buffer(size_t bytes, Purpose purpose) = 0;
  /// Scratch for the length of a call, which is ordered on the call's stream.
  virtual std::shared_ptr<void> borrow(size_t bytes, const CallOptions& options) = 0;

  /// Throws if `bytes` exceeds the budget or the device, so that a chunked allocation fails before it starts.
  virtual void require_possible(size_t bytes, Purpose purpose) const = 0;
  /// Whether every search that was left queued on a stream has ended. With `wait` it waits until they have.
  virtual bool settle(bool wait) = 0;
  /// Complete on return, and ordered on none of the callers' streams.
  virtual void patch(std::span<const Patch> patches) = 0;

  /// Sets the bit of each of `count` ids in its memory that passes a test, like patch() but on the host. False if it
  /// leaves that to the caller.
  virtual bool mark(const IdTest& /*test*/, const int64_t* /*ids*/, int64_t /*count*/, uint32_t* /*words*/) {
    return false;
  }

  /// Whether only the device can read or write `pointer`.
  virtual bool on_device(const void* pointer) const = 0;
  /// Copies between any two pointers that the back end accepts, after the call's stream; complete on return.
  virtual void copy(void* to, const void* from, size_t bytes, const CallOptions& options) = 0;

 private:
  Traits traits_;
};

}  // namespace nearside
