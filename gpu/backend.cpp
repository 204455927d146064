#include "gpu/backend.hpp"

#include "gpu/dense/operations.hpp"
#include "gpu/device/card.hpp"
#include "gpu/device/ordered_call.hpp"
#include "gpu/device/waiting_call.hpp"
#include "gpu/documents/documents.hpp"
#include "gpu/graph/graphs.hpp"
#include "gpu/ivf/lists.hpp"
#include "gpu/runtime/device.hpp"
#include "gpu/screen/prepare.hpp"
#include "gpu/select/slot_masks.hpp"
#include "gpu/store/move_rows.hpp"
#include "gpu/store/tiles.hpp"

namespace nearside::gpu {
namespace {

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(std::shared_ptr<Gpu> gpu, size_t bytes, Purpose purpose)
      : gpu_(std::move(gpu)), memory_(gpu_->allocate(bytes, purpose)) {}
  ~DeviceBuffer() override {
    if (searched_) gpu_->await_detached();
  }

  void* data() const override {
    searched_.store(true, std::memory_order_relaxed);
    return memory_.data();
  }

  void write(size_t offset, std::span<const std::byte> bytes) override {
    Lease lease = gpu_->lease();
    upload(lease, memory_.data() + offset, bytes);
    lease.finish();
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  DeviceMemory memory_;
  mutable std::atomic<bool> searched_ = false;  ///< Whether queued work may have its address.
};

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::shared_ptr<Gpu> gpu, const std::shared_ptr<Backend>& host)
      : Backend({gpu->device, gpu->resources->accounts(), &host->host_math(), host->caller_memory(), host}),
        gpu_(std::move(gpu)),
        tiles_(make_tile_operations(*gpu_)),
        dense_(make_dense_operations(*gpu_)),
        lists_(make_list_operations(*gpu_)),
        graphs_(make_graph_operations(*gpu_)),
        documents_(make_document_operations(*gpu_)) {}

  const std::shared_ptr<Resources>& resources() const { return gpu_->resources; }

  TileOperations& tiles() override { return *tiles_; }
  DenseOperations& dense() override { return *dense_; }
  ListOperations& lists() override { return *lists_; }
  GraphOperations& graphs() override { return *graphs_; }
  DocumentOperations* documents() override { return documents_.get(); }

  std::unique_ptr<Buffer> make_buffer(size_t bytes, Purpose purpose) override {
    return std::make_unique<DeviceBuffer>(gpu_, bytes, purpose);
  }
  std::shared_ptr<void> borrow(size_t bytes, const CallOptions& options) override {
    Resources& resources = *gpu_->resources;
    Stream stream = options.stream.value_or(resources.device(gpu_->device).default_stream());
    return {resources.lend(gpu_->device, bytes, stream, Borrower::library),
            [&](void* block) { quietly([&] { resources.take_back(block); }); }};
  }

  void require_possible(size_t bytes, Purpose purpose) const override {
    gpu_->resources->require_possible(gpu_->device, bytes, purpose);
  }
  bool settle(bool wait) override {
    if (wait) gpu_->await_detached();
    return wait || !gpu_->resources->has_detached_work(gpu_->device);
  }

  void patch(std::span<const Patch> patches) override {
    WaitingCall call(*gpu_, /*ordered=*/false, {}, {patches.size_bytes()});
    launch_patch(call.queue(), call.send(patches), patches.size());
    call.finish();
  }

  bool mark(const IdTest& test, const int64_t* ids, int64_t count, uint32_t* words) override {
    const auto word_count = static_cast<size_t>(ceil_div(count, 32));
    // Every thread reads the test, so it must not stay in the mailbox.
    OrderedCall call(*gpu_, {},
                     {test.bitmap_bytes, sizeof(int64_t) * test.listed, sizeof(uint32_t) * test.list.size,
                      sizeof(uint32_t) * word_count},
                     /*ordered=*/false);
    MarkIds job{test, ids, count, call.take<uint32_t>(word_count)};
    job.test.bitmap = call.send(std::span(test.bitmap, test.bitmap_bytes));
    job.test.list.ids = call.send(std::span(test.list.ids, test.listed));
    job.test.list.slots = call.send(std::span(test.list.slots, test.list.size));
    launch_mark_ids(call.queue(), job);
    call->download(words, job.words, sizeof(uint32_t) * word_count);
    call->finish();
    return true;
  }

  bool on_device(const void* pointer) const override { return gpu_->holds(pointer); }
  void copy(void* to, const void* from, size_t bytes, const CallOptions& options) override {
    Lease lease = gpu_->lease(gpu_->holds(to) || gpu_->holds(from), options);
    lease.runtime().copy(to, from, bytes, lease.stream());
    lease.finish();
  }

 private:
  std::shared_ptr<Gpu> gpu_;

  std::unique_ptr<TileOperations> tiles_;
  std::unique_ptr<DenseOperations> dense_;
  std::unique_ptr<ListOperations> lists_;
  std::unique_ptr<GraphOperations> graphs_;
  std::unique_ptr<DocumentOperations> documents_;
};

}  // namespace

std::shared_ptr<Gpu> Gpu::open(std::shared_ptr<Resources> resources, int device) {
  const DeviceFacts& facts = resources->facts(device);
  auto gpu = std::make_shared<Gpu>();
  gpu->device = device;
  gpu->resources = std::move(resources);
  Lease lease = gpu->lease();
  gpu->card = card_for(facts, load_first_kernels(lease.runtime()));
  lease.finish();
  return gpu;
}

std::shared_ptr<Backend> make_backend(std::shared_ptr<Resources> resources, int device,
                                      const std::shared_ptr<Backend>& host) {
  return std::make_shared<GpuBackend>(Gpu::open(std::move(resources), device), host);
}

std::shared_ptr<Resources> resources_of(const Backend& backend) {
  const auto* ours = dynamic_cast<const GpuBackend*>(&backend);
  return ours != nullptr ? ours->resources() : nullptr;
}

}  // namespace nearside::gpu
