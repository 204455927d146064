// One batch of queries on a chosen path, whose kernels tests and benchmarks run one at a time.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/store/tile_store.hpp"
#include "cpu/backend.hpp"
#include "gpu/backend.hpp"
#include "gpu/flat/batch_kernels.hpp"

namespace nearside::gpu {

inline std::shared_ptr<Backend> backend_of(const Gpu& gpu) {
  return make_backend(gpu.resources, gpu.device, cpu::make_backend(gpu.resources->accounts()));
}

class OneBatch {
 public:
  /// `queries` are in host memory; `mask`, if there is one, too.
  OneBatch(std::shared_ptr<Gpu> gpu, const TileStore& store, const Rows& queries, uint32_t k, Path path,
           std::span<const uint32_t> mask = {})
      : gpu_(std::move(gpu)),
        pinned_(store.pin(/*outlives_call=*/false)),
        store_(pinned_.view),
        shape_{.geometry = store_.geometry,
               .rows = store_.rows,
               .queries = queries.count,
               .k = k,
               .staged_query_bytes = queries.row_bytes(),
               .staged_result_bytes = k * (sizeof(int64_t) + sizeof(float)),
               .staged_masks = mask.empty() ? 0U : 1U,
               .staged_mask_words = mask.size()},
        plan_(plan_path(shape_, gpu_->card, path)),
        memory_(gpu_->allocate(Workspace(shape_, plan_, nullptr).bytes, Purpose::scratch)),
        space_(shape_, plan_, memory_.data()) {
    require(plan_.batch == queries.count, queries.count, " queries make more than one batch of ", plan_.batch);
    Lease lease = gpu_->lease();
    source_ = upload(lease, space_.staging.sets[0].queries, queries);
    upload(lease, space_.staging.sets[0].masks, mask);
    lease.finish();
  }

  const SearchPlan& plan() const { return plan_; }
  const Workspace& space() const { return space_; }
  const Rows& source() const { return source_; }
  int64_t* labels() const { return reinterpret_cast<int64_t*>(space_.staging.sets[0].results); }
  float* distances() const { return reinterpret_cast<float*>(labels() + shape_.queries * shape_.k); }

  /// Calls work(kernels, lease), and waits for what it queued.
  template <typename Work>
  void run(Work work) const {
    Lease lease = gpu_->lease();
    QueryView queries = space_.queries;
    queries.count = plan_.batch;
    queries.shared_mask = shape_.staged_masks > 0 ? space_.staging.sets[0].masks : store_.live;
    const ResultView results{.distances = {distances(), shape_.k}, .labels = {labels(), shape_.k}, .naming = {}};
    work(BatchKernels(*gpu_, queue_of(lease), plan_, space_, {store_, queries, results, lease.counters()}), lease);
    lease.finish();
  }

  template <typename T>
  std::vector<T> read(const T* device, size_t count) const {
    std::vector<T> host(count);
    Lease lease = gpu_->lease();
    lease.download(host.data(), device, count * sizeof(T));
    lease.finish();
    return host;
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  TileStore::Pinned pinned_;
  StoreView store_;
  SearchShape shape_;
  SearchPlan plan_;
  DeviceMemory memory_;
  Workspace space_;
  Rows source_;
};

}  // namespace nearside::gpu
