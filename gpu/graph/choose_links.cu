#include "gpu/graph/choose_links.hpp"

#include <algorithm>

#include "gpu/device/distance.cuh"
#include "gpu/graph/node_reader.cuh"

namespace nearside::gpu {
namespace {

constexpr int kMaxChoiceThreads = 256;
constexpr int kSide = 4;        // A thread has the distances from this many candidates to as many.
constexpr int kStageDims = 32;  // Dimensions of each candidate that are in shared memory at a time.
constexpr int kStagePitch = 9;  // In float4s. With one spare, eight adjacent rows lie in different banks.
constexpr uint32_t kIsCopy = ~0U;

/// A block's shared memory. The arrays after `unsorted` are in the order of the candidates' costs.
struct ChoiceSpace {
  NEARSIDE_ANYWHERE ChoiceSpace(std::byte* memory, int count) {
    const int rows = round_up(count, kSide);
    words = ceil_div(count, 32);
    const auto take = [&](size_t size) { return memory + (bytes += size) - size; };
    stage = reinterpret_cast<float4*>(take(sizeof(float4) * rows * kStagePitch));
    unsorted = reinterpret_cast<Key*>(take(sizeof(Key) * rows));
    keys = reinterpret_cast<Key*>(take(sizeof(Key) * rows));
    occluders = reinterpret_cast<uint32_t*>(take(sizeof(uint32_t) * rows * words));
    to_self = reinterpret_cast<float*>(take(sizeof(float) * rows));
    to_previous = reinterpret_cast<float*>(take(sizeof(float) * rows));
    order = reinterpret_cast<uint32_t*>(take(sizeof(uint32_t) * rows));
    links = reinterpret_cast<uint32_t*>(take(sizeof(uint32_t) * words));
  }

  size_t bytes = 0;
  int words;  ///< In a set of candidates.
  float4* stage;
  Key* unsorted;
  Key* keys;
  uint32_t* occluders;  ///< For each, the set of earlier ones that would occlude it.
  float* to_self;       ///< Its cost from itself, and from the one before.
  float* to_previous;
  uint32_t* order;  ///< The number of links that occlude it, and then its index; or kIsCopy.
  uint32_t* links;  ///< The set of those that none occludes.
};

template <bool kCoded>
class LinkChooser {
 public:
  __device__ LinkChooser(const ChooseLinks& job, std::byte* memory)
      : job_(job), space_(memory, job.count), thread_(threadIdx.x), threads_(blockDim.x) {}

  __device__ void run() {
    score_candidates();
    __syncthreads();
    sort_candidates();
    __syncthreads();
    const int groups = ceil_div(count_, kSide);
    for (int first = 0; first < groups * (groups + 1) / 2; first += threads_) {
      if (job_.vectors.store.metric == Metric::l2) {
        compare<Metric::l2>(first + thread_, groups);
      } else {
        compare<Metric::inner_product>(first + thread_, groups);
      }
    }
    __syncthreads();
    if (warp_id() == 0) pick_links();
    __syncthreads();
    for (int i = thread_; i < count_; i += threads_) {
      uint32_t occluded = 0;
      for (int word = 0; word < space_.words; ++word)
        occluded += __popc(space_.occluders[i * space_.words + word] & space_.links[word]);
      space_.order[i] = is_copy(i) ? kIsCopy : occluded << 16 | i;
    }
    __syncthreads();
    write_links();
  }

 private:
  __device__ int32_t* links() const {
    return job_.links +
           int64_t{job_.rows != nullptr ? job_.rows[blockIdx.x] : static_cast<int32_t>(blockIdx.x)} * job_.slots;
  }
  /// Negative if there is none.
  __device__ int32_t candidate(int i) const {
    if (i >= job_.given) return i < job_.count ? links()[i - job_.given] : kNoNode;
    const int64_t given = job_.candidates[int64_t{blockIdx.x} * job_.given + i];
    return given < 0 ? kNoNode : job_.names != nullptr ? job_.names[given] : static_cast<int32_t>(given);
  }
  __device__ int32_t node_at(int i) const { return static_cast<int32_t>(position_of(space_.keys[i])); }
  __device__ bool is_copy(int i) const {
    return i > 0 && cost_of(space_.keys[i]) == cost_of(space_.keys[i - 1]) &&
           space_.to_self[i] == space_.to_previous[i];
  }

  __device__ void score_candidates() {
    constexpr int kRows = 2;
    const NodeVectors& vectors = job_.vectors;
    const int32_t own = job_.nodes[blockIdx.x];
    const NodeReader<kCoded> query[1] = {{vectors, own}};
    for (int i = thread_; i < job_.count * space_.words; i += threads_) space_.occluders[i] = 0;
    for (int first = 0; first < job_.count; first += threads_ / kOctetLanes * kRows) {
      const int mine = first + thread_ / kOctetLanes * kRows;
      int32_t nodes[kRows];
      NodeReader<kCoded> rows[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int32_t node = candidate(mine + r);
        nodes[r] = node < 0 ? own : node;
        rows[r] = {vectors, nodes[r]};
      }
      float distances[kRows][1];
      octet_distances<kCoded ? 1 : 4>(vectors.store.metric, rows, query, vectors.store.geometry.pitch, distances);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (thread_ % kOctetLanes != r || mine + r >= job_.count) continue;
        space_.unsorted[mine + r] =
            nodes[r] != own ? make_key(vectors.store.metric, distances[r][0], nodes[r]) : kNoKey;
      }
    }
  }

  /// The launch has a thread for each candidate. One that is repeated gets two places, and the second is a copy.
  __device__ void sort_candidates() {
    const Key key = thread_ < job_.count ? space_.unsorted[thread_] : kNoKey;
    if (key != kNoKey) {
      int rank = 0;
      for (int i = 0; i < job_.count; ++i) rank += space_.unsorted[i] < key + (i < thread_ ? 1 : 0) ? 1 : 0;
      space_.keys[rank] = key;
    }
    count_ = __syncthreads_count(key != kNoKey);
  }

  /// Loads some dimensions of every candidate. Those of group g lie in rows g, g + groups, ...
  __device__ void load_stage(int first_dim, int groups) {
    const int piece = thread_ % kOctetLanes;
    const bool inside = first_dim + 4 * piece < job_.vectors.store.geometry.pitch;
#pragma unroll 2
    for (int i = thread_ / kOctetLanes; i < kSide * groups; i += threads_ / kOctetLanes) {
      space_.stage[(i % kSide * groups + i / kSide) * kStagePitch + piece] =
          inside && i < count_ ? NodeReader<kCoded>(job_.vectors, node_at(i)).four(first_dim + 4 * piece) : float4{};
    }
  }

  /// The pairs of groups, a later and an earlier or the same, are numbered row by row. All threads must call it.
  template <Metric kMetric>
  __device__ void compare(int pair, int groups) {
    const int later = static_cast<int>((sqrtf(8.0F * pair + 1) - 1) / 2 + 1e-3F);
    const int earlier = pair - later * (later + 1) / 2;
    float sums[kSide][kSide] = {};
    for (int first_dim = 0; first_dim < job_.vectors.store.geometry.pitch; first_dim += kStageDims) {
      __syncthreads();
      load_stage(first_dim, groups);
      __syncthreads();
      if (later >= groups) continue;
#pragma unroll 2
      for (int piece = 0; piece < kStageDims / 4; ++piece) {
        float4 left[kSide];
#pragma unroll
        for (int a = 0; a < kSide; ++a) left[a] = space_.stage[(a * groups + later) * kStagePitch + piece];
#pragma unroll
        for (int b = 0; b < kSide; ++b) {
          const float4 right = space_.stage[(b * groups + earlier) * kStagePitch + piece];
#pragma unroll
          for (int a = 0; a < kSide; ++a) {
            float& sum = sums[a][b];
            sum = add_term<kMetric>(left[a].y, right.y, add_term<kMetric>(left[a].x, right.x, sum));
            sum = add_term<kMetric>(left[a].w, right.w, add_term<kMetric>(left[a].z, right.z, sum));
          }
        }
      }
    }
#pragma unroll
    for (int a = 0; a < kSide; ++a) {
      const int j = kSide * later + a;
      if (j >= count_) break;
      uint32_t bits = 0;
#pragma unroll
      for (int b = 0; b < kSide; ++b) {
        const int i = kSide * earlier + b;
        const float cost = kMetric == Metric::l2 ? sums[a][b] : -sums[a][b];
        if (i == j) space_.to_self[j] = cost;
        if (i == j - 1) space_.to_previous[j] = cost;
        bits |= i < j && occludes(cost, cost_of(space_.keys[j])) ? 1U << i % 32 : 0;
      }
      if (bits != 0) atomicOr(&space_.occluders[j * space_.words + kSide * earlier / 32], bits);
    }
  }

  /// A lane holds one word of the set.
  __device__ void pick_links() {
    const bool holds_word = lane_id() < space_.words;
    uint32_t picked = 0;
    for (int first = 0; first < count_; first += kWarpSize) {
      const uint32_t copies = __ballot_sync(kAllLanes, first + lane_id() < count_ && is_copy(first + lane_id()));
      for (int i = first; i < min(first + kWarpSize, count_); ++i) {
        const bool occluded =
            __any_sync(kAllLanes, holds_word && (space_.occluders[i * space_.words + lane_id()] & picked) != 0);
        if (!occluded && lane_id() == i / 32) picked |= 1U << i % 32 & ~copies;
      }
    }
    if (holds_word) space_.links[lane_id()] = picked;
  }

  __device__ void write_links() {
    int32_t* out = links();
    const uint32_t order = thread_ < count_ ? space_.order[thread_] : kIsCopy;
    if (order != kIsCopy) {
      int rank = 0;
      for (int i = 0; i < count_; ++i) rank += space_.order[i] < order ? 1 : 0;
      if (rank < job_.slots) out[rank] = node_at(thread_);
    }
    for (int i = __syncthreads_count(order != kIsCopy) + thread_; i < job_.slots; i += threads_) out[i] = kNoNode;
  }

  const ChooseLinks& job_;
  const ChoiceSpace space_;
  const int thread_;
  const int threads_;
  int count_ = 0;  ///< Of the candidates that are not skipped.
};

template <bool kCoded>
__global__ __launch_bounds__(kMaxChoiceThreads, 3) void choose_links_kernel(const __grid_constant__ ChooseLinks job) {
  extern __shared__ __align__(16) std::byte choice_memory[];
  LinkChooser<kCoded>(job, choice_memory).run();
}

}  // namespace

void launch_choose_links(const KernelQueue& queue, const ChooseLinks& job) {
  const int groups = ceil_div(job.count, kSide);
  const int pairs = groups * (groups + 1) / 2;
  const int threads = std::max(ceil_div(pairs, ceil_div(pairs, kMaxChoiceThreads)), job.count);
  queue.launch(
      job.vectors.coded ? choose_links_kernel<true> : choose_links_kernel<false>,
      {job.node_count, 1, static_cast<unsigned>(round_up(threads, kWarpSize)), ChoiceSpace(nullptr, job.count).bytes},
      job);
}

}  // namespace nearside::gpu
