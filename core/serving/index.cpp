#include "core/serving/index.hpp"

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "core/backend/caller_arrays.hpp"
#include "core/backend/host_copy.hpp"
#include "core/backend/row_source.hpp"
#include "core/serving/batch.hpp"
#include "core/serving/replacement.hpp"

namespace nearside {
namespace {

constexpr int64_t kMaxWarmUpBytes = int64_t{1} << 30;

uint64_t next_serial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

/// Searches report an empty place as -1, so no row may have that id.
void refuse_padding_id(std::span<const int64_t> ids) {
  const auto found = std::ranges::find(ids, -1);
  require(found == ids.end(), "ids[", found - ids.begin(),
          "] is -1, which results use for \"no vector\"; use any other id");
}

void require_distinct(std::span<const int64_t> ids) {
  const IdSet set(ids);
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const int64_t last = set.find(ids[i]);
    require(last == i, "ids[", i, "] and ids[", last, "] are both ", ids[i], "; an upsert takes each id once");
  }
}

}  // namespace

Index::Index(std::unique_ptr<Engine> engine)
    : serial_(next_serial()),
      engine_(std::move(engine)),
      shared_(engine_->inner() ? engine_->inner()->shared_ : std::make_shared<Shared>()),
      batcher_(*engine_) {
  shared_->size = engine_->size();
}

void Index::require_trained() const {
  require(engine_->trained(), "the index is not trained; call train with a sample of the vectors first");
}

void Index::train(const Rows& rows, const CallOptions& options) {
  options.check_deadline();
  CallerArrays arrays(*backend(), options);
  const Rows vectors = arrays.input(rows);
  arrays.run([&](const CallOptions& call) {
    write(
        [&](Engine& engine) {
          if (engine.size() == 0) engine.train(vectors, call);
        },
        call.deadline);
  });
}

void Index::set_centroids(const std::shared_ptr<RowStore>& rows, const std::shared_ptr<Backend>& home,
                          const CallOptions& options) {
  change(options, [&](Engine& engine) { engine.set_centroids(rows, *home, options); });
}

void Index::add(const Rows& rows, const int64_t* ids, const CallOptions& options) {
  if (rows.count == 0) return;
  require_trained();
  require_room(size(), rows.count);
  store(rows, ids, options, [&](const Rows& vectors, std::span<const int64_t> labels, const CallOptions& call) {
    change(call, [&](Engine& engine) { engine.add(vectors, labels, call); });
  });
}

void Index::upsert(const Rows& rows, const int64_t* ids, const CallOptions& options) {
  if (rows.count == 0) return;
  require_trained();
  store(rows, ids, options, [&](const Rows& vectors, std::span<const int64_t> labels, const CallOptions& call) {
    require_distinct(labels);
    change(call, [&](Engine& engine) { upsert_rows(engine, vectors, labels, call); });
  });
}

void Index::store(const Rows& rows, const int64_t* ids, const CallOptions& options, const Store& apply) const {
  CallerArrays arrays(*backend(), options);
  const Rows vectors = arrays.input(rows);
  const int64_t* readable = arrays.input(ids, rows.count);
  arrays.run([&](const CallOptions& call) {
    const HostCopy labels(*backend(), readable, ids != nullptr ? rows.count : 0, call);
    refuse_padding_id(labels.span());
    apply(vectors, labels.span(), call);
  });
}

int64_t Index::remove(const Selector& selector) {
  int64_t removed = 0;
  change({}, [&](Engine& engine) {
    const int64_t before = engine.size();
    std::vector<uint32_t> mask = selector.mask(engine.ids());
    if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) return;
    invert(mask, before);
    engine.retain(mask, IdPolicy::keep_ids);
    removed = before - engine.size();
  });
  return removed;
}

void Index::clear() {
  change({}, [](Engine& engine) { engine.clear(); });
}

void Index::search(const Search& given, const Selection& selection) const {
  check(selection);
  if (given.queries.count == 0) return;
  given.options.check_deadline();
  CallerArrays arrays(*backend(), given.options);
  Search call = arrays.search(given);
  arrays.begin();
  {
    // Each caller takes the lock and makes its masks itself: side by side, within its own deadline, at its own risk.
    const InUse mark = mark_in_use();
    if (!shared_->lock.try_lock_shared_until(call.options.deadline)) give_up();
    const std::shared_lock lock(shared_->lock, std::adopt_lock);
    const Masks masks(selection, engine());
    call.masks = masks.span();
    batcher_.search(call, queue_limit_);
  }
  arrays.finish();
}

void Index::submit(const Search& call, Selection selection, Completion done) const {
  check(selection);
  dispatcher_.submit(shared_from_this(), call, std::move(selection), std::move(done), queue_limit_);
}

RangeHits Index::range_search(const Rows& queries, float radius, const Selection& selection, const SearchParams& params,
                              const CallOptions& options) const {
  check(selection);
  RangeHits hits;
  CallerArrays arrays(*backend(), options);
  const Rows vectors = arrays.input(queries);
  arrays.run([&](const CallOptions& call) {
    read(
        [&](const Engine& engine) {
          const Masks masks(selection, engine);
          hits = search_range(engine, {vectors, radius, masks.span(), params, call});
        },
        call.deadline);
  });
  return hits;
}

std::shared_ptr<const Filter> Index::prepare(const Selector& selector) const {
  auto filter = std::make_shared<const Filter>(serial_, selector);
  read([&](const Engine& engine) { filter->mask(engine); });
  return filter;
}

void Index::warm_up(int64_t queries, int64_t k) const {
  const int64_t query_bytes = int64_t{sizeof(float)} * (dim() + k) + int64_t{sizeof(int64_t)} * k;
  require(queries <= kMaxWarmUpBytes / query_bytes, "n = ", queries, " queries with k = ", k,
          " would take more than the limit of ", kMaxWarmUpBytes, " bytes");
  if (queries == 0 || dim() == 0) return;
  require_trained();
  // Equal queries, or zeros, would tie everywhere and take a path that real ones seldom do.
  std::vector<float> values(queries * dim());
  std::minstd_rand random;
  std::uniform_real_distribution<float> element(-1, 1);
  std::ranges::generate(values, [&] { return element(random); });
  std::vector<float> distances(queries * k);
  std::vector<int64_t> labels(queries * k);

  Search call;
  call.queries = Rows::dense(values.data(), queries, dim());
  call.k = k;
  call.distances = distances.data();
  call.labels = labels.data();
  read([&](const Engine& engine) { engine.search(call); });
}

std::shared_ptr<Index> Index::copy_to(const Destination& to) const {
  std::unique_ptr<Engine> copy;
  read([&](const Engine& engine) { copy = engine.copy_to(to); });
  return std::make_shared<Index>(std::move(copy));
}

void Index::require_unpinned() const {
  if (shared_->pins == 0) return;
  fail(Status::unsupported,
       "the quantizer of an IVF index that holds vectors cannot be changed, since they are listed ",
       "by its centroids; reset or free that index first, or use another quantizer");
}

void Index::give_up() {
  if (const Interrupt* interrupt = Interrupt::current(); interrupt != nullptr && interrupt->requested()) {
    fail(Status::cancelled, "the call was interrupted while it waited for the index");
  }
  fail(Status::deadline_passed, "the call's deadline passed while it waited for the index");
}

void Index::check(const Selection& selection) const {
  require_trained();
  const int64_t count = std::ssize(selection.filters);
  if (count == 0) return;
  require(!selection.selector, "a search takes a selector or filters, not both");
  for (int64_t i = 0; i < count; ++i) {
    const Filter* filter = selection.filters[i].get();
    require(filter == nullptr || filter->owner() == serial_, "filters[", i, "] was prepared for another index");
  }
}

Index::OwnedSubIndex::OwnedSubIndex(std::shared_ptr<Index> index, std::optional<int64_t> size)
    : index_(std::move(index)) {
  index_->write([&](const Engine& engine) {
    require(engine.size() == size.value_or(engine.size()), "index holds ", engine.size(), " vectors; it must hold ",
            size.value_or(0), " to be wrapped");
    require(!size || engine.ids().values == nullptr, "index has ids of its own; it must number its vectors from 0");
    require(!index_->owned_.exchange(true), "index is already inside another");
  });
}

}  // namespace nearside
