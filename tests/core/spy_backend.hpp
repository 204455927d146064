// The CPU back end in the guise of a GPU's, with hooks that let a test watch, hold up or fail its calls.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include <cstring>
#include "core/backend/backend.hpp"
#include "core/backend/caller_memory.hpp"
#include "cpu/backend.hpp"

namespace nearside::test {

/// Set the hooks while no call runs. Each comes before the work, and may throw.
class SpyBackend final : private CallerMemory, public Backend {
 public:
  explicit SpyBackend(std::shared_ptr<Backend> real = cpu::make_backend(std::make_shared<Accounts>()))
      : Backend({0, real->traits().accounts, &real->host_math(), this, real}), real_(std::move(real)) {}

  std::function<void(const Search&)> on_search = [](const Search&) {};
  /// Before each change to a store or a buffer.
  std::function<void()> on_change = [] {};
  /// The one array that counts as device memory.
  const void* device_array = nullptr;

  std::unique_ptr<RowStore> make_store(int dim, Metric metric) override {
    return std::make_unique<SpyStore>(std::static_pointer_cast<SpyBackend>(shared_from_this()),
                                      real_->make_store(dim, metric));
  }
  std::unique_ptr<Buffer> make_buffer(size_t bytes, Purpose purpose) override {
    return std::make_unique<SpyBuffer>(std::static_pointer_cast<SpyBackend>(shared_from_this()),
                                       real_->make_buffer(bytes, purpose));
  }

  DenseOperations& dense() override { return real_->dense(); }
  ListOperations& lists() override { return real_->lists(); }
  std::shared_ptr<void> borrow(size_t bytes, const CallOptions& options) override {
    return real_->borrow(bytes, options);
  }

  void require_possible(size_t bytes, Purpose purpose) const override { real_->require_possible(bytes, purpose); }
  size_t store_bytes(int dim, int64_t rows) const override { return real_->store_bytes(dim, rows); }
  bool on_device(const void* pointer) const override { return pointer == device_array; }
  void copy(void* to, const void* from, size_t bytes, const CallOptions& options) override {
    real_->copy(to, from, bytes, options);
  }

 private:
  class NoStreams final : public StreamOrder {
    void hand_over() override {}
    void begin() override {}
    void wait(const CallOptions& /*options*/) override {}
    void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
    void end() override {}
  };

  Location locate(const void* pointer, int /*device*/) const override {
    return on_device(pointer) ? Location{Location::Kind::device, 0} : Location{};
  }
  std::unique_ptr<StreamOrder> order(int /*device*/, std::optional<void*> /*stream*/) const override {
    return std::make_unique<NoStreams>();
  }

  class SpyBuffer final : public Buffer {
   public:
    SpyBuffer(std::shared_ptr<SpyBackend> spy, std::unique_ptr<Buffer> real)
        : spy_(std::move(spy)), real_(std::move(real)) {}
    void* data() const override { return real_->data(); }
    void write(size_t offset, std::span<const std::byte> bytes) override {
      spy_->on_change();
      real_->write(offset, bytes);
    }

   private:
    std::shared_ptr<SpyBackend> spy_;
    std::unique_ptr<Buffer> real_;
  };

  class SpyStore final : public RowStore {
   public:
    SpyStore(std::shared_ptr<SpyBackend> spy, std::unique_ptr<RowStore> real)
        : spy_(std::move(spy)), real_(std::move(real)) {}
    int64_t size() const override { return real_->size(); }
    void write(const Rows& rows, std::span<const int64_t> positions, const CallOptions& options) override {
      spy_->on_change();
      real_->write(rows, positions, options);
    }
    void retain(std::span<const uint32_t> mask) override {
      spy_->on_change();
      real_->retain(mask);
    }
    void truncate(int64_t size) noexcept override { real_->truncate(size); }
    void rerank(const Search& search, const int64_t* candidates, int64_t count) const override {
      real_->rerank(search, candidates, count);
    }
    void clear() override { real_->clear(); }
    void reserve(int64_t rows) override {
      spy_->on_change();
      real_->reserve(rows);
    }
    void trim() override { real_->trim(); }
    void read(int64_t first, int64_t count, float* out) const override { real_->read(first, count, out); }
    void gather(std::span<const int64_t> positions, float* out) const override { real_->gather(positions, out); }
    void search(const Search& search) const override {
      spy_->on_search(search);
      real_->search(search);
    }

   private:
    std::shared_ptr<SpyBackend> spy_;
    std::unique_ptr<RowStore> real_;
  };

  std::shared_ptr<Backend> real_;
};

}  // namespace nearside::test
