#include "gpu/select/search_driver.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "gpu/resources/scratch.hpp"
#include "gpu/runtime/trace.hpp"
#include "gpu/select/slot_masks.hpp"

namespace nearside::gpu {
namespace {

constexpr size_t kMaxScratch = size_t{1} << 30;

/// Some consecutive queries of a search.
struct Batch {
  int64_t first = 0;
  uint32_t count = 0;
  const Staging::Set* staged = nullptr;
};

/// The way of one output to the caller: straight into device memory, or to the host by mailbox or by copies. On the
/// way to the host it has no columns that are sure to be padding.
template <typename T>
class Output {
 public:
  Output(const Gpu& gpu, T* caller, const Search& search, uint32_t found)
      : caller_(caller),
        to_host_(caller != nullptr && (search.is_known_host(caller) || !gpu.holds(caller))),
        queries_(static_cast<size_t>(search.queries.count)),
        k_(static_cast<size_t>(search.k)),
        columns_(to_host_ ? found : static_cast<uint32_t>(search.k)) {}

  bool to_host() const { return to_host_; }
  bool on_device() const { return caller_ != nullptr && !to_host_; }
  size_t staged_bytes() const { return to_host_ && mailbox_ == nullptr ? columns_ * sizeof(T) : 0; }

  /// Takes what it needs from the front of `mailbox`, if that is enough.
  void claim(std::span<std::byte>& mailbox) {
    const size_t bytes = round_up(queries_ * staged_bytes(), 256);
    if (bytes == 0 || bytes > mailbox.size()) return;
    mailbox_ = reinterpret_cast<T*>(mailbox.data());
    mailbox = mailbox.subspan(bytes);
  }

  Columns<T> target(const Batch& batch, std::byte* staged) const {
    if (staged_bytes() > 0) return {reinterpret_cast<T*>(staged), columns_};
    T* whole = to_host_ ? mailbox_ : caller_;
    return {whole != nullptr ? whole + batch.first * columns_ : nullptr, columns_};
  }

  void download(Lease& lease, const Batch& batch, const std::byte* staged) const {
    if (staged_bytes() > 0) lease.download(caller_ + batch.first * columns_, staged, batch.count * staged_bytes());
  }

  /// Once the lease has finished.
  void deliver(T padding) const {
    if (mailbox_ != nullptr) std::copy_n(mailbox_, queries_ * columns_, caller_);
    if (!to_host_ || columns_ == k_) return;
    for (size_t query = queries_; query-- > 0;) {
      std::memmove(caller_ + query * k_, caller_ + query * columns_, columns_ * sizeof(T));
      std::fill(caller_ + query * k_ + columns_, caller_ + (query + 1) * k_, padding);
    }
  }

 private:
  T* caller_;
  bool to_host_;
  size_t queries_;
  size_t k_;
  uint32_t columns_;
  T* mailbox_ = nullptr;
};

class SearchCall {
 public:
  SearchCall(Gpu& gpu, const SearchTarget& target, SearchMethod& method, const Search& search)
      : gpu_(gpu),
        store_(target.store),
        method_(method),
        search_(search),
        queries_(search.queries),
        found_(static_cast<uint32_t>(std::clamp<int64_t>(target.max_results, 1, search.k))),
        labels_(gpu, search.labels, search, found_),
        distances_(gpu, search.distances, search, found_),
        stage_queries_(search.is_known_host(queries_.data) || !gpu.holds(queries_.data)),
        lease_(gpu.lease(target.ordered || !stage_queries_ || labels_.on_device() || distances_.on_device(),
                         search.options)) {}

  void run() {
    if (waits()) use_mailbox();
    const SearchShape shape = describe();
    const size_t wanted = method_.plan(shape, kMaxScratch);
    const size_t modest = gpu_.modest_scratch();
    const size_t least = wanted <= modest ? wanted : method_.plan(shape, modest);
    const Scratch scratch(lease_, least, std::max(least, wanted));
    if (wanted > modest) method_.plan(shape, scratch.size() >= wanted ? kMaxScratch : std::max(scratch.size(), least));
    run_batches(method_.start(shape, scratch.data()));
    if (!waits()) return lease_.detach();
    lease_.finish();
    labels_.deliver(-1);
    distances_.deliver(distance_of(store_.metric, kNoKey));
  }

 private:
  bool waits() const { return labels_.to_host() || distances_.to_host(); }

  /// Kernels that read and write pinned memory in place spare a small call its copies.
  void use_mailbox() {
    std::span<std::byte> mailbox = lease_.mailbox();
    labels_.claim(mailbox);
    distances_.claim(mailbox);
    if (!stage_queries_ || queries_.count * queries_.row_bytes() > mailbox.size()) return;
    queries_ = pack(mailbox.data(), queries_);
    stage_queries_ = false;
  }

  SearchShape describe() const {
    std::unordered_set<const uint32_t*> staged;
    std::unordered_set<const uint32_t*> resident;
    for (const RowMask& mask : search_.masks) {
      if (words_of(mask) != nullptr) (mask.resident != nullptr ? resident : staged).insert(words_of(mask));
    }
    return {.geometry = store_.geometry,
            .rows = store_.rows,
            .queries = queries_.count,
            .k = found_,
            .staged_query_bytes = stage_queries_ ? queries_.row_bytes() : 0,
            .staged_result_bytes = labels_.staged_bytes() + distances_.staged_bytes(),
            .mask_table = search_.masks.size() > 1,
            .staged_masks = staged.size(),
            .staged_mask_words = mask_words(store_.keys),
            .slot_mask_words = mask_words(store_.rows),
            .slot_masks = store_.translates_masks() ? staged.size() + resident.size() : 0,
            .cells = store_.cells,
            .unscreened = search_.unscreened};
  }

  /// While a batch runs, the results of the one before go down and the queries of the one after come up. Two sets of
  /// staging memory are enough, because the copy stream keeps its order.
  void run_batches(const Staging& staging) {
    QueryView view;
    if (search_.masks.size() <= 1) view.shared_mask = place_shared_mask(staging.sets[0]);
    Batch previous;
    for (size_t turn = 0; previous.first + previous.count < queries_.count; ++turn) {
      const int64_t first = previous.first + previous.count;
      const int64_t count = std::min<int64_t>(turn == 0 ? staging.first_batch : staging.batch, queries_.count - first);
      const Batch batch{first, static_cast<uint32_t>(count), &staging.sets[turn % 2]};
      for (uint32_t offset = 0; offset < batch.count; offset += staging.piece) {
        Rows piece = queries_.slice(first + offset, std::min(staging.piece, batch.count - offset));
        if (stage_queries_) piece = upload(lease_, batch.staged->queries + offset * piece.row_bytes(), piece);
        method_.accept(queue_of(lease_), piece, offset);
      }
      if (search_.masks.size() > 1) view.masks = place_masks(batch);
      if (turn > 0) hand_over(previous);
      view.count = batch.count;
      method_.answer(queue_of(lease_), {store_, view, results_of(batch), lease_.counters()}, first);
      if (turn > 0) check_stops();
      previous = batch;
    }
    download(previous);
  }

  void hand_over(const Batch& done) {
    lease_.await_copies();
    lease_.fence_copies();
    download(done);
  }

  /// A call that can be stopped stays one batch ahead of the device, so that little is queued when it stops.
  void check_stops() {
    const CallOptions& options = search_.options;
    if (waits() && (options.deadline || options.interrupt != nullptr)) lease_.wait_for_fence();
    options.check_deadline();
  }

  static const uint32_t* words_of(const RowMask& mask) { return mask.resident != nullptr ? mask.resident : mask.host; }

  /// Returns the mask in device memory. If it has to go there, it goes to `next`, which moves past it.
  const uint32_t* place(const RowMask& mask, uint32_t*& next) {
    if (mask.resident != nullptr) return mask.resident;
    upload(lease_, next, {mask.host, mask_words(store_.keys)});
    return std::exchange(next, next + mask_words(store_.keys));
  }

  const uint32_t* place_shared_mask(Staging::Set staged) {
    if (search_.masks.empty() || words_of(search_.masks[0]) == nullptr) return store_.live;
    const uint32_t* keys = place(search_.masks[0], staged.masks);
    if (!store_.translates_masks()) return keys;
    launch_slot_masks(queue_of(lease_), {.store = store_, .only = keys, .out = staged.slot_masks});
    return staged.slot_masks;
  }

  const uint32_t* const* place_masks(const Batch& batch) {
    Staging::Set staged = *batch.staged;
    std::vector<const uint32_t*> table(batch.count);
    std::unordered_map<const uint32_t*, const uint32_t*> placed{{nullptr, store_.live}};
    for (uint32_t i = 0; i < batch.count; ++i) {
      const RowMask& mask = search_.masks[batch.first + i];
      const auto [entry, is_new] = placed.try_emplace(words_of(mask));
      if (is_new) entry->second = place(mask, staged.masks);
      if (is_new && store_.translates_masks()) {
        uint32_t* slots = staged.slot_masks + (table.size() - batch.count) * mask_words(store_.rows);
        table.push_back(std::exchange(entry->second, slots));
      }
      table[i] = entry->second;
    }
    upload(lease_, staged.mask_table, table);
    if (const auto count = static_cast<uint32_t>(table.size() - batch.count); count > 0) {
      launch_slot_masks(queue_of(lease_), {store_, nullptr, staged.mask_table + batch.count, count, staged.slot_masks});
    }
    return staged.mask_table;
  }

  std::byte* staged_distances(const Batch& batch) const {
    return batch.staged->results + batch.count * labels_.staged_bytes();
  }

  ResultView results_of(const Batch& batch) const {
    return {.distances = distances_.target(batch, staged_distances(batch)),
            .labels = labels_.target(batch, batch.staged->results),
            .naming = search_.naming};
  }

  void download(const Batch& batch) {
    labels_.download(lease_, batch, batch.staged->results);
    distances_.download(lease_, batch, staged_distances(batch));
  }

  Gpu& gpu_;
  const StoreView& store_;
  SearchMethod& method_;
  const Search& search_;
  Rows queries_;
  uint32_t found_;  ///< The most results that a query can have, or 1.
  Output<int64_t> labels_;
  Output<float> distances_;
  bool stage_queries_;
  Lease lease_;
};

}  // namespace

void run_search(Gpu& gpu, const SearchTarget& target, SearchMethod& method, const Search& search) {
  const TraceRange range("nearside search");
  SearchCall(gpu, target, method, search).run();
}

}  // namespace nearside::gpu
