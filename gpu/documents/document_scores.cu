// Chooses the documents to score, scores them in float32, and keeps the best. A query is a row of each grid.
#include <algorithm>

#include "gpu/device/grid.cuh"
#include "gpu/device/read_row.cuh"
#include "gpu/documents/document_kernels.hpp"
#include "gpu/documents/stored_row.cuh"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu {
namespace {

constexpr unsigned kScoringWarps = 4;
constexpr int kOctetVectors = kUnitVectors / (kWarpSize / kOctetLanes);
constexpr size_t kPlacesPerThread = 16;
static_assert(kStagedRows == kWarpSize / kOctetLanes && 2 * kOctetVectors == kOctetLanes);

LaunchShape threads_for_each_query(const DocumentBatch& batch, size_t threads) {
  LaunchShape shape = thread_each(threads);
  shape.blocks_y = batch.count;
  return shape;
}

__global__ void gather_bundles_kernel(const __grid_constant__ BundleGather job) {
  const size_t item = item_of_thread() / kOctetLanes;
  if (item >= job.count) return;
  const size_t slot = job.first + item * job.step;
  const TileMarks marks = job.bundles.marks[slot / kTileRows];
  const uint32_t row = slot % kGroupRows;
  const uint32_t ended = marks.ends & ((1U << row / 2) - 1);
  const uint32_t place = (marks.bundle + __popc(ended)) * kGroupsPerTile + slot % kTileRows / kGroupRows;
  const uint32_t offset = ended != 0 ? row - 2 * (32 - __clz(static_cast<int>(ended))) : marks.done + row;
  const uint32_t document = job.bundles.document_at(min(place, job.bundles.count - 1));
  const uint32_t first = job.table.starts[document];
  const uint32_t length = job.table.starts[document + 1] - first;
  decode_stored_row(job.rows, job.table.key_at(first + min(offset, length - 1)),
                    job.out + item * job.rows.geometry.pitch);
}

struct Locating {
  DocumentRows rows;
  uint32_t* slots;
};

__global__ void locate_in_tiles_kernel(const __grid_constant__ Locating job) {
  const StoreView& store = job.rows.store;
  if (item_of_thread() >= store.rows) return;
  const auto slot = static_cast<uint32_t>(item_of_thread());
  if (store.live == nullptr || (store.live[slot / 32] >> slot % 32 & 1) != 0) job.slots[store.key(slot)] = slot;
}

/// A list is a column of the grid.
__global__ void locate_in_lists_kernel(const __grid_constant__ Locating job) {
  const ListsView& lists = job.rows.lists;
  const ListHead head = lists.heads[blockIdx.x];
  for (size_t row = blockIdx.y * blockDim.x + threadIdx.x; row < head.rows; row += gridDim.y * blockDim.x) {
    const DirectoryEntry entry = lists.directory[head.first + row / kPageRows];
    const uint32_t slot = entry.page * kPageRows + row % kPageRows;
    if ((entry.live >> row % kPageRows & 1) != 0) job.slots[lists.keys[slot]] = slot;
  }
}

__global__ void pad_vectors_kernel(const __grid_constant__ DocumentBatch batch) {
  const auto vector = static_cast<uint32_t>(item_of_warp());
  if (vector >= batch.units * kUnitVectors) return;
  const uint32_t number = batch.unit_queries[vector / kUnitVectors];
  const BatchQuery& query = batch.queries[number];
  const Geometry& geometry = batch.rows.geometry;
  const uint32_t own = vector - query.first;
  const bool finite = convert_row<8>(query.source + size_t{own} * geometry.dim, own < query.count ? geometry.dim : 0,
                                     batch.vectors + size_t{vector} * geometry.pitch, geometry.pitch);
  if (!finite && lane_id() == 0) batch.spoilt[number] = 1;
}

/// A place's class is its remainder by the number of leads, which divides the number of threads.
__global__ void pick_leads_kernel(const __grid_constant__ DocumentBatch batch) {
  const uint32_t query = blockIdx.y;
  if (batch.spoilt[query] != 0) return;
  const float* bounds = batch.bounds + query * batch.bundles.pitch();
  const uint32_t* mask = batch.queries[query].mask;
  Key least = kNoKey;
  for (size_t place = item_of_thread(); place < batch.bundles.count; place += size_t{gridDim.x} * blockDim.x) {
    const Key key = make_key(Metric::l2, bounds[place], 0);
    if (key >= least) continue;
    const uint32_t document = batch.bundles.document_at(place);
    if (batch.table.allows(mask, document)) least = key | document;
  }
  Key* lead = batch.leads.keys + query * batch.leads.capacity + (item_of_thread() & (batch.leads.capacity - 1));
  if (least < __ldcg(lead)) atomicMin(reinterpret_cast<unsigned long long*>(lead), least);
}

__global__ __launch_bounds__(kPlainThreads) void find_ceilings_kernel(const __grid_constant__ DocumentBatch batch) {
  const Key* leads = batch.leads.keys + blockIdx.x * batch.leads.capacity;
  const uint32_t ceiling = block_select(static_cast<uint32_t>(batch.leads.capacity), batch.key_space.k,
                                        [&](uint32_t i) { return static_cast<uint32_t>(leads[i] >> 32); });
  if (threadIdx.x == 0) batch.ceilings[blockIdx.x] = ceiling;
}

__device__ void list_document(const DocumentLists& lists, uint32_t query, uint32_t document) {
  lists.keys[query * lists.capacity + atomicAdd(lists.counts + query, 1)] = document;
}

__global__ void list_documents_kernel(const __grid_constant__ DocumentBatch batch) {
  const uint32_t query = blockIdx.y;
  if (batch.spoilt[query] != 0) return;
  const float* bounds = batch.bounds != nullptr ? batch.bounds + query * batch.bundles.pitch() : nullptr;
  // With fewer than k leads it is NaN, which rules out nothing.
  const float ceiling = bounds != nullptr ? from_ordered_bits(batch.ceilings[query]) : 0;
  for (size_t place = item_of_thread(); place < batch.bundles.count; place += size_t{gridDim.x} * blockDim.x) {
    if (bounds != nullptr && bounds[place] > ceiling) continue;
    const uint32_t document = batch.bundles.document_at(place);
    if (batch.table.allows(batch.queries[query].mask, document)) list_document(batch.lists, query, document);
  }
}

__global__ void list_candidates_kernel(const __grid_constant__ DocumentBatch batch) {
  const uint32_t number = blockIdx.y;
  const BatchQuery& query = batch.queries[number];
  if (batch.spoilt[number] != 0 || static_cast<size_t>(item_of_thread()) >= query.candidate_count) return;
  const uint32_t document = batch.table.find(query.candidates[item_of_thread()]);
  if (document == batch.table.count || !batch.table.allows(query.mask, document)) return;
  uint32_t* seen = batch.seen + number * (round_up(size_t{batch.table.count}, 128) / 32);
  const uint32_t bit = 1U << document % 32;
  if ((atomicOr(seen + document / 32, bit) & bit) == 0) list_document(batch.lists, number, document);
}

struct StagedRow {
  const float* values;
  __device__ float4 four(int i) const { return *reinterpret_cast<const float4*>(values + i); }
};

/// With a warp: the least cost of each of one or two units of vectors among a document's rows. Each octet scores
/// kOctetVectors of a unit, and its lanes keep those of the first unit and then those of the second.
__device__ uint32_t best_costs(const DocumentBatch& batch, uint32_t document, const float* vectors, int units,
                               float* staged) {
  const int pitch = batch.rows.geometry.pitch;
  const int octet = lane_id() / kOctetLanes;
  const uint32_t end = batch.table.starts[document + 1];
  const float sign = batch.rows.metric == Metric::l2 ? 1 : -1;
  float best = kInfinity;
  for (uint32_t place = batch.table.starts[document]; place < end; place += kStagedRows) {
    __syncwarp();
    decode_stored_row(batch.rows, batch.table.key_at(min(place + octet, end - 1)), staged + octet * pitch);
    __syncwarp();
#pragma unroll 1
    for (int unit = 0; unit < units; ++unit) {
      StagedRow rows[kStagedRows];
      const float* own[kOctetVectors];
#pragma unroll
      for (int r = 0; r < kStagedRows; ++r) rows[r] = {staged + r * pitch};
#pragma unroll
      for (int c = 0; c < kOctetVectors; ++c)
        own[c] = vectors + (unit * kUnitVectors + octet * kOctetVectors + c) * pitch;
      float distances[kStagedRows][kOctetVectors];
      octet_distances<1>(batch.rows.metric, rows, own, pitch, distances);
#pragma unroll
      for (int c = 0; c < kOctetVectors; ++c) {
        float least = best;  // NaN, which ranks as infinity, lowers nothing.
#pragma unroll
        for (int r = 0; r < kStagedRows; ++r) least = fminf(least, sign * distances[r][c]);
        best = lane_id() % kOctetLanes == unit * kOctetVectors + c ? least : best;
      }
    }
  }
  return static_cast<uint32_t>(make_key(Metric::l2, best, 0) >> 32);
}

struct Scoring {
  DocumentBatch batch;
  DocumentLists lists;
};

/// A warp takes a document.
__global__ __launch_bounds__(kScoringWarps* kWarpSize,
                             4) void score_documents_kernel(const __grid_constant__ Scoring job) {
  extern __shared__ float4 staged_rows[];
  const DocumentBatch& batch = job.batch;
  const BatchQuery& query = batch.queries[blockIdx.y];
  const int pitch = batch.rows.geometry.pitch;
  const size_t count = job.lists.counts != nullptr ? job.lists.counts[blockIdx.y] : job.lists.capacity;
  const uint32_t warps = blockDim.x / kWarpSize;
  for (size_t entry = blockIdx.x * warps + warp_id(); entry < count; entry += gridDim.x * warps) {
    Key* key = job.lists.keys + blockIdx.y * job.lists.capacity + entry;
    if (*key == kNoKey) continue;
    const uint32_t document = position_of(*key);
    float score = 0;
    for (uint32_t done = 0; done < query.count; done += 2 * kUnitVectors) {
      const uint32_t vectors = min(query.count - done, 2 * kUnitVectors);
      const uint32_t best = best_costs(batch, document, batch.vectors + size_t{query.first + done} * pitch,
                                       ceil_div(vectors, kUnitVectors),
                                       reinterpret_cast<float*>(staged_rows) + warp_id() * kStagedRows * pitch);
      for (uint32_t i = 0; i < vectors; ++i) {
        const uint32_t lane =
            i % kUnitVectors / kOctetVectors * kOctetLanes + i / kUnitVectors * kOctetVectors + i % kOctetVectors;
        score = add_match(batch.rows.metric, score, batch.weights[query.first + done + i],
                          __shfl_sync(kAllLanes, best, static_cast<int>(lane)));
      }
    }
    __syncwarp();
    if (lane_id() != 0) continue;
    *key = make_key(batch.rows.metric, score, document);
    add_now(batch.statistics, kSurvivors, batch.table.starts[document + 1] - batch.table.starts[document]);
  }
}

__global__ __launch_bounds__(kPlainThreads) void keep_best_kernel(const __grid_constant__ DocumentBatch batch) {
  __shared__ BestKeys::State state;
  const Key* keys = batch.lists.keys + blockIdx.x * batch.lists.capacity;
  const size_t count = batch.lists.counts[blockIdx.x];
  BestKeys best(batch.key_space, state);
  best.reset();
  for (size_t first = 0; first < count; first += kBestBurst) {
    best.make_room(kBestBurst);
    for (size_t i = first + threadIdx.x; i < min(count, first + kBestBurst); i += blockDim.x) best.offer(keys[i]);
  }
  best.save(batch.best + size_t{blockIdx.x} * batch.key_space.k);
}

}  // namespace

void launch_gather_bundles(const KernelQueue& queue, const BundleGather& gather) {
  queue.launch(gather_bundles_kernel, thread_each(gather.count * kOctetLanes), gather);
}

void launch_locate_rows(const KernelQueue& queue, const DocumentRows& rows, uint32_t* slots) {
  constexpr uint32_t kBlocks = 2048;
  if (rows.list_count == 0) return queue.launch(locate_in_tiles_kernel, thread_each(rows.store.rows), {rows, slots});
  queue.launch(locate_in_lists_kernel, {rows.list_count, ceil_div(kBlocks, rows.list_count), kPlainThreads},
               {rows, slots});
}

void launch_pad_vectors(const KernelQueue& queue, const DocumentBatch& batch) {
  queue.launch(pad_vectors_kernel, warp_each(size_t{batch.units} * kUnitVectors), batch);
}

void launch_pick_leads(const KernelQueue& queue, const DocumentBatch& batch) {
  const size_t threads = round_up(ceil_div(size_t{batch.bundles.count}, kPlacesPerThread), batch.leads.capacity);
  queue.launch(pick_leads_kernel, threads_for_each_query(batch, threads), batch);
}

void launch_find_ceilings(const KernelQueue& queue, const DocumentBatch& batch) {
  queue.launch(find_ceilings_kernel, {batch.count, 1, kPlainThreads}, batch);
}

void launch_list_documents(const KernelQueue& queue, const DocumentBatch& batch) {
  queue.launch(list_documents_kernel,
               threads_for_each_query(batch, ceil_div(size_t{batch.bundles.count}, kPlacesPerThread)), batch);
}

void launch_list_candidates(const KernelQueue& queue, const DocumentBatch& batch, size_t most) {
  queue.launch(list_candidates_kernel, threads_for_each_query(batch, most), batch);
}

void launch_score_documents(const KernelQueue& queue, const Card& card, const DocumentBatch& batch,
                            const DocumentLists& lists) {
  // A few waves in all, and enough for each query that one with a long list does not hold up its batch for long.
  constexpr size_t kBlocksPerMultiprocessor = 16;
  constexpr size_t kMinBlocks = 32;
  const size_t warp_bytes = kStagedRows * batch.rows.geometry.row_bytes();
  const size_t warps = std::min<size_t>(kScoringWarps, kMaxStagedBytes / warp_bytes);
  const size_t blocks = std::min(std::max(kBlocksPerMultiprocessor * card.multiprocessors / batch.count, kMinBlocks),
                                 ceil_div(lists.capacity, warps));
  queue.launch(
      score_documents_kernel,
      {static_cast<unsigned>(blocks), batch.count, static_cast<unsigned>(warps * kWarpSize), warps * warp_bytes},
      {batch, lists});
}

void launch_keep_best(const KernelQueue& queue, const DocumentBatch& batch) {
  queue.launch(keep_best_kernel, {batch.count, 1, kPlainThreads, batch.key_space.shared_bytes()}, batch);
}

}  // namespace nearside::gpu
