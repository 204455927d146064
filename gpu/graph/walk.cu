#include "gpu/graph/walk.hpp"

#include "gpu/device/distance.cuh"
#include "gpu/device/read_row.cuh"
#include "gpu/graph/node_reader.cuh"
#include "gpu/graph/node_rows.hpp"

namespace nearside::gpu {
namespace {

// In the beam, a key's position is twice its node, plus 1 once that has been expanded. In the list of nodes to score,
// it is twice the node, plus 1 if the node may be a copy of its parent.
constexpr Key kExpanded = 1;
constexpr uint32_t kNoCost = ~0U;
constexpr uint32_t kNotVisited = ~0U;

/// The codes are trusted if the costs from the k-th to the last re-ranked span this many of their mean errors.
constexpr float kErrorsPerMargin = 1.5F;
/// Noise has such a span too, above all for a small k. So the errors may be only this share of the gaps to the best.
constexpr float kMaxErrorShare = 0.35F;

__device__ uint32_t cost_bits(Key key) { return static_cast<uint32_t>(key >> 32); }
__device__ int32_t node_of(Key key) { return static_cast<int32_t>(position_of(key) >> 1); }
__device__ uint32_t lanes_below() { return (1U << lane_id()) - 1; }

__device__ void prefetch_lines(const void* start, uint32_t bytes) {
  for (uint32_t at = 0; at < bytes; at += kCodeLineBytes) prefetch_to_l2(static_cast<const char*>(start) + at);
}

/// The block has written it, so it must not come through the read-only cache.
struct OwnQuery {
  const float* values;
  __device__ float4 four(int i) const { return *reinterpret_cast<const float4*>(values + i); }
};

/// In shared memory.
struct WalkState {
  Key parents[kMaxParents];
  uint32_t parent_count;
  uint32_t listed;     ///< Nodes to score.
  uint32_t passed;     ///< Those that are better than the beam's worst.
  uint32_t entering;   ///< Those that are distinct, and not in the beam.
  uint32_t best_copy;  ///< The least cost of a node that was held back.
  uint32_t allowed;    ///< The nodes in the beam that the mask has.
  float query_scale;
  bool finite;
  bool trusted;
};

/// All threads of the block call each member together, unless it says otherwise.
template <bool kCoded>
class Walker {
 public:
  __device__ Walker(const WalkJob& job, WalkState& state, std::byte* memory)
      : job_(job),
        state_(state),
        query_codes_(reinterpret_cast<int8_t*>(memory)),
        beam_(reinterpret_cast<Key*>(memory + int8_bytes())),
        spare_(beam_ + job.plan.width),
        passed_(spare_ + job.plan.width),
        entering_(passed_ + job.plan.step_links),
        visited_(reinterpret_cast<uint32_t*>(entering_ + job.plan.step_links)) {}

  __device__ void run() {
    if (warp_id() == 0) read_query();
    __syncthreads();
    uint32_t found = 0;
    for (exact_ = int8_bytes() == 0; state_.finite; exact_ = true) {
      walk();
      found = rerank();
      if (exact_ || state_.trusted) break;
      if (threadIdx.x == 0 && job_.statistics != nullptr)
        atomicAdd(reinterpret_cast<unsigned long long*>(job_.statistics + kSlowPathQueries), 1);
    }
    write_results(found);
  }

 private:
  __device__ uint32_t int8_bytes() const { return kCoded ? 0 : job_.vectors.codes.stride; }
  __device__ Metric metric() const { return job_.vectors.store.metric; }
  __device__ float* query() const {
    return job_.queries.vectors + size_t{blockIdx.x} * job_.vectors.store.geometry.pitch;
  }
  /// It shares the memory of `entering_`, which is in use only while the list is not.
  __device__ uint32_t* list() const { return reinterpret_cast<uint32_t*>(entering_); }

  /// For one warp. A lane reads back only what it has written.
  __device__ void read_query() {
    const Geometry& geometry = job_.vectors.store.geometry;
    const bool finite = read_row(job_.source, blockIdx.x, query(), geometry.pitch);
    const auto offset = [&](int i) {
      return i >= geometry.dim ? 0.0F : query()[i] - (metric() == Metric::l2 ? job_.vectors.centre[i] : 0.0F);
    };
    float largest = 0;
    for (uint32_t i = lane_id(); i < int8_bytes(); i += kWarpSize) largest = fmaxf(largest, fabsf(offset(i)));
    const float scale = fmaxf(lanes_max(largest) / 127, FLT_MIN);
    for (uint32_t i = lane_id(); i < int8_bytes(); i += kWarpSize)
      query_codes_[i] = static_cast<int8_t>(__float2int_rn(fminf(fmaxf(offset(i) / scale, -127), 127)));
    if (lane_id() != 0) return;
    state_.query_scale = scale;
    state_.finite = finite;
  }

  __device__ void forget_visited() {
    for (uint32_t i = threadIdx.x; i < job_.plan.visited; i += blockDim.x) visited_[i] = kNotVisited;
  }

  __device__ void walk() {
    const auto width_of = [&](int level) { return level > job_.walk.level ? job_.plan.descent : job_.plan.width; };
    level_ = job_.graph.top_level;
    width_ = width_of(level_);
    size_ = 0;
    bool holds_copies_back = true;
    forget_visited();
    if (threadIdx.x == 0) {
      list()[0] = static_cast<uint32_t>(job_.graph.entry) << 1;
      state_.listed = 1;
      state_.passed = state_.entering = state_.parent_count = 0;
      state_.best_copy = kNoCost;
    }
    __syncthreads();
    for (;;) {
      exact_ ? score_exactly() : score_codes();
      __syncthreads();
      merge();
      while (!pick_parents()) {
        if (level_ > job_.walk.level) {
          width_ = width_of(--level_);
          // While the beam keeps its width, a node that it has turned down need not be scored again.
          if (level_ == job_.walk.level) forget_visited();
        } else if (holds_copies_back && wants_copies()) {
          holds_copies_back = false;
        } else {
          return;
        }
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < size_; i += blockDim.x) beam_[i] &= ~kExpanded;
        __syncthreads();
      }
      expand(holds_copies_back);
      __syncthreads();
    }
  }

  __device__ bool wants_copies() const {
    if (state_.best_copy == kNoCost || !job_.walk.takes_copies) return false;
    const uint32_t reranked = job_.plan.reranked;
    return size_ < reranked || job_.queries.mask(blockIdx.x) != nullptr ||
           state_.best_copy <= cost_bits(beam_[reranked - 1]);
  }

  /// Marks the best nodes that are not expanded yet, and starts a step. False if there are none.
  __device__ bool pick_parents() {
    if (warp_id() == 0) {
      uint32_t found = 0;
      for (uint32_t first = 0; first < size_ && found < job_.plan.parents; first += kWarpSize) {
        const uint32_t i = first + lane_id();
        const bool open = i < size_ && (beam_[i] & kExpanded) == 0;
        const uint32_t all = __ballot_sync(kAllLanes, open);
        const uint32_t place = found + __popc(all & lanes_below());
        if (open && place < job_.plan.parents) state_.parents[place] = beam_[i] |= kExpanded;
        found += __popc(all);
      }
      if (lane_id() == 0) {
        state_.parent_count = min(found, job_.plan.parents);
        state_.listed = state_.passed = state_.entering = 0;
      }
    }
    __syncthreads();
    return state_.parent_count > 0;
  }

  /// Lists the parents' links that the table does not have. A node that may be held back is never put in the table.
  /// So which of two threads is first, and what the table forgets, only decide how often a node is scored.
  __device__ void expand(bool holds_copies_back) {
    const GraphView& graph = job_.graph;
    const auto slots = static_cast<uint32_t>(graph.width(level_));
    const uint32_t total = state_.parent_count * slots;
    for (uint32_t first = warp_id() * kWarpSize; first < total; first += blockDim.x) {
      const uint32_t i = first + lane_id();
      const int32_t node =
          i < total ? __ldg(graph.slots(node_of(state_.parents[i / slots]), level_) + i % slots) : kNoNode;
      const bool may_be_copy = holds_copies_back && level_ == 0 && i % slots == 0;
      bool is_new = node >= 0;
      if (is_new) {
        const auto number = static_cast<uint32_t>(node);
        uint32_t* entry = &visited_[__umulhi(number * 0x9E3779B9U, job_.plan.visited)];
        is_new = (may_be_copy ? atomicOr(entry, 0) : atomicExch(entry, number)) != number && graph.is_live(node);
      }
      if (is_new && !exact_ && job_.plan.prefetches_codes) prefetch_lines(job_.vectors.codes.row(node), int8_bytes());
      const uint32_t all = __ballot_sync(kAllLanes, is_new);
      const uint32_t start = __shfl_sync(kAllLanes, lane_id() == 0 ? atomicAdd(&state_.listed, __popc(all)) : 0, 0);
      if (is_new)
        list()[start + __popc(all & lanes_below())] = static_cast<uint32_t>(node) << 1 | (may_be_copy ? 1 : 0);
    }
  }

  /// For one thread, with the key of an entry of the list.
  __device__ void offer(Key key) {
    if (size_ == width_ && cost_bits(key) >= cost_bits(beam_[size_ - 1])) return;
    for (uint32_t i = 0; (key & 1) != 0 && i < state_.parent_count; ++i) {
      if (cost_bits(key) != cost_bits(state_.parents[i])) continue;
      atomicMin(&state_.best_copy, cost_bits(key));
      return;
    }
    passed_[atomicAdd(&state_.passed, 1)] = key & ~kExpanded;
    if (!job_.plan.prefetches_links) return;
    const GraphView& graph = job_.graph;
    if (level_ > 0) return prefetch_lines(graph.first_upper + node_of(key), 1);
    prefetch_lines(graph.slots(node_of(key), 0), sizeof(int32_t) * graph.base_width);
  }

  /// An octet reads a line of each of four nodes at a time. A cost lacks the term that is the same for all nodes.
  __device__ void score_codes() {
    constexpr int kRows = 4;
    constexpr int kOctets = kWarpSize / kOctetLanes;
    const uint32_t count = state_.listed;
    const int part = lane_id() % kOctetLanes;
    const int octet = lane_id() / kOctetLanes;
    const bool l2 = metric() == Metric::l2;
    const float per_product = (l2 ? -2 : -1) * state_.query_scale;
    for (uint32_t first = warp_id() * kOctets * kRows; first < count; first += blockDim.x / kOctetLanes * kRows) {
      const int4* rows[kRows];
      int4 codes[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const uint32_t entry = list()[min(first + r * kOctets + octet, count - 1)];
        rows[r] = reinterpret_cast<const int4*>(job_.vectors.codes.row(static_cast<int32_t>(entry >> 1))) + part;
        codes[r] = __ldg(rows[r]);
      }
      float scales[kRows];
      int products[kRows] = {};
      int squares[kRows] = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r)
        scales[r] = scale_of(__ballot_sync(kAllLanes, (codes[r].x & 1) != 0) >> kOctetLanes * octet & 0xFF);
      for (uint32_t line = 0;;) {
        const int4 own = reinterpret_cast<const int4*>(query_codes_)[line * kOctetLanes + part];
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          products[r] = product(codes[r], own, products[r]);
          squares[r] = product(codes[r], codes[r], squares[r]);
        }
        if (++line * kCodeLineBytes == int8_bytes()) break;
#pragma unroll
        for (int r = 0; r < kRows; ++r) codes[r] = __ldg(rows[r] + line * kOctetLanes);
      }
      float costs[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float length = l2 ? __fmul_rn(scales[r], static_cast<float>(squares[r])) : 0.0F;
        costs[r] = __fmul_rn(scales[r], fmaf(per_product, static_cast<float>(products[r]), length));
      }
      // Each round halves both the lanes that hold a part of a sum and the sums that a lane holds.
      const float low = fold(costs[0], costs[2], 4);
      const float high = fold(costs[1], costs[3], 4);
      const float half = fold(low, high, 2);
      const float cost = __fadd_rn(half, __shfl_xor_sync(kAllLanes, half, 1));
      const uint32_t i = first + part / 2 * kOctets + octet;
      if (part % 2 == 0 && i < count) offer(make_key(Metric::l2, cost, list()[i]));
    }
  }

  __device__ static int product(const int4& a, const int4& b, int sum) {
    return __dp4a(a.w, b.w, __dp4a(a.z, b.z, __dp4a(a.y, b.y, __dp4a(a.x, b.x, sum))));
  }

  /// Of two lanes `distance` apart, the lower gets the sum of their `low`s and the higher that of their `high`s.
  __device__ static float fold(float low, float high, int distance) {
    const bool higher = (lane_id() & distance) != 0;
    return __fadd_rn(higher ? high : low, __shfl_xor_sync(kAllLanes, higher ? low : high, distance));
  }

  /// Calls use(i, key) on one thread, with the exact key of each position_at(i).
  template <typename Position, typename Use>
  __device__ void for_each_exact(uint32_t count, Position position_at, Use use) const {
    constexpr int kRows = 2;
    const OwnQuery own[1] = {{query()}};
    const uint32_t octet = lane_id() / kOctetLanes;
    for (uint32_t first = warp_id() * kWarpSize / kOctetLanes * kRows; first < count;
         first += blockDim.x / kOctetLanes * kRows) {
      uint32_t positions[kRows];
      NodeReader<kCoded> rows[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        positions[r] = position_at(min(first + octet * kRows + r, count - 1));
        rows[r] = {job_.vectors, static_cast<int32_t>(positions[r] >> 1)};
      }
      float distances[kRows][1];
      octet_distances<kCoded ? 1 : 2>(metric(), rows, own, job_.vectors.store.geometry.pitch, distances);
      const uint32_t r = lane_id() % kOctetLanes;
      if (r >= kRows || first + octet * kRows + r >= count) continue;
      const uint32_t position = r == 0 ? positions[0] : positions[1];
      float distance = r == 0 ? distances[0][0] : distances[1][0];
      if (kCoded && job_.vectors.estimates)
        distance = job_.vectors.estimate(static_cast<int32_t>(position >> 1), distance);
      use(first + octet * kRows + r, make_key(metric(), distance, position));
    }
  }

  __device__ void score_exactly() {
    for_each_exact(
        state_.listed, [&](uint32_t i) { return list()[i]; }, [&](uint32_t /*i*/, Key key) { offer(key); });
  }

  /// The number of the beam's keys below one that is not marked as expanded.
  __device__ uint32_t place_in_beam(Key key) const {
    uint32_t low = 0;
    for (uint32_t high = size_; low < high;) {
      const uint32_t middle = (low + high) / 2;
      beam_[middle] < key ? low = middle + 1 : high = middle;
    }
    return low;
  }

  /// Each key finds its new place by counting, since few enter at a time. A barrier is the last thing that it does.
  __device__ void merge() {
    const uint32_t passed = state_.passed;
    for (uint32_t i = threadIdx.x; i < passed; i += blockDim.x) {
      const Key key = passed_[i];
      const uint32_t place = place_in_beam(key);
      bool repeated = place < size_ && (beam_[place] & ~kExpanded) == key;
      for (uint32_t j = 0; j < i; ++j) repeated |= passed_[j] == key;
      if (!repeated) entering_[atomicAdd(&state_.entering, 1)] = key;
    }
    __syncthreads();
    if (passed == 0) return;
    const uint32_t entering = state_.entering;
    for (uint32_t i = threadIdx.x; i < size_ + entering; i += blockDim.x) {
      const Key key = i < size_ ? beam_[i] : entering_[i - size_];
      uint32_t place = i < size_ ? i : place_in_beam(key);
      for (uint32_t j = 0; j < entering; ++j) place += entering_[j] < key ? 1 : 0;
      if (place < width_) spare_[place] = key;
    }
    size_ = min(size_ + entering, width_);
    Key* const old = beam_;
    beam_ = spare_;
    spare_ = old;
    __syncthreads();
  }

  /// Leaves in `beam_` the exact keys of the best nodes that the mask has, in no order. Returns their number.
  __device__ uint32_t rerank() {
    if (warp_id() == 0) {
      const uint32_t* mask = job_.queries.mask(blockIdx.x);
      uint32_t allowed = 0;
      for (uint32_t first = 0; first < size_; first += kWarpSize) {
        const uint32_t i = first + lane_id();
        const int32_t node = i < size_ ? node_of(beam_[i]) : kNoNode;
        const bool kept = node >= 0 && (mask == nullptr || (mask[node / 32] >> node % 32 & 1) != 0);
        const uint32_t all = __ballot_sync(kAllLanes, kept);
        if (kept) spare_[allowed + __popc(all & lanes_below())] = beam_[i];
        allowed += __popc(all);
      }
      if (lane_id() == 0) state_.allowed = allowed;
    }
    __syncthreads();
    const uint32_t count = state_.allowed < job_.walk.needed ? 0 : min(state_.allowed, job_.plan.reranked);
    if (exact_) {
      for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) beam_[i] = spare_[i];
    } else {
      for_each_exact(
          count, [&](uint32_t i) { return position_of(spare_[i]); }, [&](uint32_t i, Key key) { beam_[i] = key; });
      __syncthreads();
      if (warp_id() == 0) judge_codes(count);
    }
    __syncthreads();
    return count;
  }

  /// For one warp. `spare_` has the keys by the codes, in order, and `beam_` the exact keys of the same nodes.
  __device__ void judge_codes(uint32_t count) {
    float errors = 0;
    float gaps = 0;
    for (uint32_t i = lane_id(); i < count; i += kWarpSize) {
      const float gap = cost_of(spare_[i]) - cost_of(spare_[0]);
      errors += fabsf(gap - (cost_of(beam_[i]) - cost_of(beam_[0])));
      gaps += gap;
    }
    errors = lanes_sum(errors);
    gaps = lanes_sum(gaps);
    if (lane_id() != 0) return;
    const bool has_all = size_ < width_ && count == state_.allowed;
    const float margin = count > job_.k ? cost_of(spare_[count - 1]) - cost_of(spare_[job_.k - 1]) : 0.0F;
    state_.trusted = count == 0 || has_all ||
                     (margin * static_cast<float>(count) > kErrorsPerMargin * errors && errors < kMaxErrorShare * gaps);
  }

  __device__ void write_results(uint32_t count) const {
    const ResultView& results = job_.results;
    const auto write = [&](uint32_t column, Key key) {
      if (results.distances.data != nullptr && column < results.distances.count)
        results.distances.data[size_t{blockIdx.x} * results.distances.count + column] = distance_of(metric(), key);
      if (column < results.labels.count)
        results.labels.data[size_t{blockIdx.x} * results.labels.count + column] =
            key != kNoKey ? results.naming(node_of(key)) : -1;
    };
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
      uint32_t rank = 0;
      for (uint32_t j = 0; j < count; ++j) rank += beam_[j] < beam_[i] ? 1 : 0;
      if (rank < job_.k) write(rank, beam_[i]);
    }
    const uint32_t columns = max(results.labels.count, results.distances.data != nullptr ? results.distances.count : 0);
    for (uint32_t i = min(count, job_.k) + threadIdx.x; i < columns; i += blockDim.x) write(i, kNoKey);
  }

  const WalkJob& job_;
  WalkState& state_;
  int8_t* const query_codes_;
  Key* beam_;  ///< Sorted.
  Key* spare_;
  Key* const passed_;
  Key* const entering_;
  uint32_t* const visited_;  ///< A node replaces the one that has its hash.
  // Each thread has the same values of these.
  uint32_t size_ = 0;
  uint32_t width_ = 0;
  int level_ = 0;
  bool exact_ = false;
};

template <bool kCoded>
__global__ __launch_bounds__(kMaxWalkThreads, 4) void walk_kernel(const __grid_constant__ WalkJob job) {
  extern __shared__ __align__(16) std::byte walk_memory[];
  __shared__ WalkState state;
  Walker<kCoded>(job, state, walk_memory).run();
}

}  // namespace

void launch_walk(const KernelQueue& queue, const WalkJob& job) {
  queue.launch(job.vectors.coded ? walk_kernel<true> : walk_kernel<false>,
               {job.queries.count, 1, job.plan.threads, job.plan.shared_bytes}, job);
}

}  // namespace nearside::gpu
