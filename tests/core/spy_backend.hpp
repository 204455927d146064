// The CPU back end in the guise of a GPU's, with hooks that let a test watch, hold up or fail its calls.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <utility>

#include "core/backend/caller_memory.hpp"
#include "core/backend/operations.hpp"
#include "cpu/backend.hpp"

namespace nearside::test {

/// Set the hooks while no call runs. Each comes before the work, and may throw.
class SpyBackend final : private CallerMemory, public Backend {
 public:
  explicit SpyBackend(std::shared_ptr<Backend> real = cpu::make_backend(std::make_shared<Accounts>()))
      : Backend({0, real->traits().accounts, &real->host_math(), this, real}), real_(std::move(real)) {}

  std::function<void(const Search&)> on_search = [](const Search&) {};
  /// Before each allocation, and each write to a tile or a buffer.
  std::function<void()> on_change = [] {};
  /// Whether searches count as still queued, until something waits for them.
  bool busy = false;
  /// The one array that counts as device memory.
  const void* device_array = nullptr;

  std::unique_ptr<Buffer> make_buffer(size_t bytes, Purpose purpose) override {
    on_change();
    return std::make_unique<SpyBuffer>(std::static_pointer_cast<SpyBackend>(shared_from_this()),
                                       real_->make_buffer(bytes, purpose));
  }

  TileOperations& tiles() override { return tiles_; }
  DenseOperations& dense() override { return real_->dense(); }
  ListOperations& lists() override { return real_->lists(); }
  GraphOperations& graphs() override { return real_->graphs(); }
  std::shared_ptr<void> borrow(size_t bytes, const CallOptions& options) override {
    return real_->borrow(bytes, options);
  }

  void require_possible(size_t bytes, Purpose purpose) const override { real_->require_possible(bytes, purpose); }
  bool settle(bool wait) override {
    if (wait && busy) busy = false;
    return !busy;
  }
  void patch(std::span<const Patch> patches) override {
    on_change();
    real_->patch(patches);
  }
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

  class SpyTiles final : public TileOperations {
   public:
    explicit SpyTiles(SpyBackend& spy) : spy_(spy) {}
    size_t code_bytes(const Geometry& geometry) const override { return real().code_bytes(geometry); }
    std::optional<int64_t> ingest(const Rows& rows, const TileRun& run, const CallOptions& options) override {
      spy_.on_change();
      return real().ingest(rows, run, options);
    }
    void copy(std::span<const float* const> rows, const TileRun& run, float* out) override {
      if (out == nullptr) spy_.on_change();
      real().copy(rows, run, out);
    }
    void place(std::span<const float* const> rows, const CellTable& table, std::span<CellChoice> choices) override {
      real().place(rows, table, choices);
    }
    void encode(const TileEncoding& encoding, const CallOptions& options) override {
      spy_.on_change();
      real().encode(encoding, options);
    }
    void search(const StoreView& store, const Search& search) override {
      spy_.on_search(search);
      real().search(store, search);
    }
    void rerank(const StoreView& store, const Search& search, const int64_t* candidates, int64_t count) override {
      real().rerank(store, search, candidates, count);
    }

   private:
    TileOperations& real() const { return spy_.real_->tiles(); }

    SpyBackend& spy_;
  };

  std::shared_ptr<Backend> real_;
  SpyTiles tiles_{*this};
};

}  // namespace nearside::test
