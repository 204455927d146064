#include "core/serving/index.hpp"

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "core/backend/caller_arrays.hpp"
#include "core/backend/host_copy.hpp"
#include "core/backend/row_source.hpp"
#include "core/base/waiting.hpp"
#include "core/serving/batch.hpp"
#include "core/serving/transaction.hpp"

namespace nearside {
namespace {

constexpr int64_t kMaxWarmUpBytes = int64_t{1} << 30;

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

/// It does not wait for a search that is making them.
bool has_document_tables(const Engine& snapshot) {
  const std::unique_lock lock(snapshot.lasting_memo().mutex, std::try_to_lock);
  return !lock || snapshot.lasting_memo().value != nullptr;
}

}  // namespace

Index::Index(std::unique_ptr<Engine> engine)
    : engine_(std::move(engine)), shared_(engine_->inner() ? engine_->inner()->shared_ : std::make_shared<Shared>()) {
  Transaction(*this, {}).commit();
  merge(MergeGoal::routine);  // A copy, or an index from a file, has yet to sort its rows.
}

Index::~Index() {
  close_journal();
  while (!shared_->lock.try_lock_until({})) {  // Only an interrupt ends that wait.
  }
  std::erase(shared_->layers, this);
  shared_->lock.unlock();
}

void Index::attach(const std::function<std::unique_ptr<Journal>(VersionPtr)>& make,
                   std::span<const std::shared_ptr<Index>> parts) {
  Version version{{}, changes()};
  for (Index* layer : shared_->layers) version.layers.emplace_back(layer, layer->snapshot());
  journal_ = make(std::make_shared<const Version>(std::move(version)));
  shared_->journal = journal_.get();
  for (const std::shared_ptr<Index>& part : parts) part->shared_->keeper = weak_from_this();
}

void Index::close_journal() noexcept {
  if (journal() == nullptr) return;
  freeze();
  while (!shared_->lock.try_lock_until({})) {
  }
  if (journal() != nullptr) journal_->close();
  shared_->journal = nullptr;
  shared_->lock.unlock();
}

void Index::watch(const RowIds& ids) const {
  if (Journal* journal = shared_->journal) journal->watch(ids);
}

std::shared_ptr<const Engine> Index::snapshot() const {
  const std::unique_lock lock = lock_briefly(snapshot_mutex_);
  return snapshot_;
}

IndexStatistics Index::statistics() const {
  const std::shared_ptr<const Engine> engine = snapshot();
  return {engine->statistics(), engine->size(), shared_->changes, shared_->merges, shared_->merges_put_off};
}

void Index::require_trained(const Engine& engine) {
  require(engine.trained(), "the index is not trained; call train with a sample of the vectors first");
}

void Index::require_writable() const {
  if (shared_->frozen)
    fail(Status::unsupported, "index is read-only", journal_ ? ", since it is closed" : "",
         "; a copy of it can be changed");
  if (const std::shared_ptr<Index> keeper = shared_->keeper.lock();
      keeper && keeper->shared_->writer != std::this_thread::get_id()) {
    fail(Status::unsupported, "the quantizer of a durable index changes only as that index is trained");
  }
}

Engine& Index::changing() {
  if (shared_->pins > 0) {
    fail(Status::unsupported,
         "the quantizer of an IVF index that holds vectors cannot be changed, since they are listed ",
         "by its centroids; reset or free that index first, or use another quantizer");
  }
  if (shared_->rows_frozen) fail(Status::unsupported, "index was mapped read-only; a copy of it can be changed");
  engine_->unmap();
  shared_->changing_calls = 1;
  return *engine_;
}

void Index::write(const std::function<void(Engine&)>& use, const CallOptions& options, const Change* logged) {
  require_writable();
  Journal::Wait wait;
  {
    Transaction transaction(*this, options.deadline);
    require_writable();  // Again, since it may have been closed meanwhile.
    use(*engine_);
    transaction.prepare();
    wait = transaction.record(logged, options);
  }
  try {
    if (wait) wait();
  } catch (...) {
    try {
      const Transaction undoing(*this, {});  // It starts by undoing the changes that have failed.
    } catch (const Error&) {                 // The wait was interrupted, so the next transaction does.
    }
    throw;
  }
}

void Index::tend(const std::function<void(Engine&)>& use) {
  require_writable();
  Transaction transaction(*this, {});
  use(*engine_);
  transaction.commit();
}

void Index::configure(const std::function<void()>& set) {
  if (const std::shared_ptr<Index> keeper = shared_->keeper.lock()) return keeper->configure(set);
  if (shared_->journal == nullptr) return set();
  const Change logged{Change::Kind::settings};
  write([&](Engine& /*engine*/) { set(); }, {}, &logged);
}

bool Index::set_parameter(std::string_view name, double value) {
  bool applies = false;
  configure([&] { applies = engine_->set_parameter(name, value); });
  return applies;
}

void Index::change(const CallOptions& options, const std::function<void(Engine&)>& apply, const Change* logged) {
  options.check_deadline();
  write(
      [&](Engine& /*engine*/) {
        if (owner_ != 0) fail(Status::unsupported, "index is inside another; change it through that one");
        apply(changing());
      },
      options, logged);
  merge(MergeGoal::routine, options);
}

void Index::change_both(Index& a, Index& b, const std::function<void(Engine&, Engine&)>& apply) {
  require(a.shared_ != b.shared_, "the two indexes are one and the same");
  if (a.shared_->journal != nullptr && b.shared_->journal != nullptr) {
    fail(Status::unsupported,
         "two durable indexes cannot change as one; copy the vectors, and then reset their source");
  }

  Transaction first(a.serial_ < b.serial_ ? a : b, {});
  Transaction second(a.serial_ < b.serial_ ? b : a, {});
  a.require_writable();
  b.require_writable();
  if (a.owner_ != 0 || b.owner_ != 0) fail(Status::unsupported, "index is inside another; change it through that one");
  apply(a.changing(), b.changing());
  first.prepare();
  second.prepare();
  // Only a durable index can still fail.
  const bool first_is_durable = (a.serial_ < b.serial_ ? a : b).shared_->journal != nullptr;
  (first_is_durable ? first : second).record(nullptr, {});
  (first_is_durable ? second : first).record(nullptr, {});
}

void Index::merge(MergeGoal goal, const CallOptions& options) {
  try {
    while (snapshot()->wants_upkeep(goal) && !has_passed(options.deadline)) {
      Transaction transaction(*this, options.deadline);
      const bool progressed = transaction.outermost().upkeep(goal);
      transaction.commit();
      if (progressed) {
        ++shared_->merges;
      } else {
        if (goal != MergeGoal::trim && transaction.outermost().wants_upkeep(goal)) ++shared_->merges_put_off;
        return;
      }
    }
  } catch (const std::exception& error) {
    // The caller's change is published already, and a later one merges again.
    ++shared_->merges_put_off;
    const auto* own = dynamic_cast<const Error*>(&error);
    if (goal == MergeGoal::trim && (own == nullptr || !is_shortage(*own))) throw;
  }
}

void Index::train(const Rows& rows, const CallOptions& options) {
  options.check_deadline();
  if (shared_->journal != nullptr && size() > 0) return;  // Spares the checkpoint.
  CallerArrays arrays(*backend(), options);
  const Rows vectors = arrays.input(rows);
  arrays.run_change([&](const CallOptions& call) {
    write(
        [&](Engine& engine) {
          if (engine.size() == 0) engine.train(vectors, call);
        },
        call);
  });
}

void Index::add(const Rows& rows, const int64_t* ids, const CallOptions& options) {
  require_room(size(), rows.count);
  store(rows, ids, options, {Change::Kind::add}, &Engine::add);
}

void Index::upsert(const Rows& rows, const int64_t* ids, const CallOptions& options) {
  store(rows, ids, options, {Change::Kind::upsert},
        [](Engine& engine, const Rows& vectors, std::span<const int64_t> labels, const CallOptions& call) {
          require_distinct(labels);
          engine.upsert(vectors, labels, call);
        });
}

void Index::replace(const Rows& rows, const int64_t* ids, const CallOptions& options) {
  store(rows, ids, options, {Change::Kind::replace}, &Engine::replace);
}

void Index::store(const Rows& rows, const int64_t* ids, const CallOptions& options, Change logged, const Store& apply) {
  if (rows.count == 0) return;
  require_trained();
  CallerArrays arrays(*backend(), options);
  const Rows vectors = arrays.input(rows);
  const int64_t* readable = arrays.input(ids, rows.count);
  arrays.run_change([&](const CallOptions& call) {
    const HostCopy labels(*backend(), readable, ids != nullptr ? rows.count : 0, call);
    refuse_padding_id(labels.span());
    logged.rows = vectors;
    logged.ids = labels.span();
    const auto alone = [&] { store_readable(logged, apply, 1, call, call); };
    // With neither a flush nor a launch to share, a change takes less time than waking a thread.
    const bool shares_work = shared_->journal != nullptr || backend()->device() != Backend::kCpu;
    if (!shares_work || !arrays.are_ordinary() || !WriteBatcher::takes(logged, call)) return alone();
    call.check_deadline();
    write_batcher_.write(logged, call.deadline, alone, [&](const WriteBatcher::Merged& all) {
      store_readable({logged.kind, all.rows, all.ids}, apply, all.calls, {std::nullopt, all.start_by}, {});
    });
  });
}

void Index::store_readable(const Change& logged, const Store& apply, int calls, const CallOptions& waiting,
                           const CallOptions& working) {
  const auto store_in = [&](Engine& engine) {
    apply(engine, logged.rows, logged.ids, working);
    shared_->changing_calls = calls;
  };
  const auto attempt = [&] { change(waiting, store_in, &logged); };
  const bool has_tables = has_document_tables(*snapshot());
  if (!has_tables && !snapshot()->wants_upkeep(MergeGoal::reclaim)) return attempt();
  if (if_memory_allows(attempt)) return;
  if (has_tables) tend([](Engine& engine) { engine.forget(); });
  merge(MergeGoal::reclaim, waiting);
  attempt();
}

int64_t Index::remove(const Selector& selector) {
  std::vector<int64_t> keys;
  std::vector<int64_t> ids;
  Change logged{Change::Kind::remove};
  const auto attempt = [&](bool merging) {
    change(
        {},
        [&](Engine& engine) {
          keys = engine.ids().select(selector);
          if (shared_->journal != nullptr) {  // Keys do not survive a file, and ids do.
            ids.resize(keys.size());
            std::ranges::transform(keys, ids.begin(), [&](int64_t key) { return engine.ids().id_of(key); });
            logged.ids = ids;
          }
          if (!keys.empty()) engine.erase(keys, IdPolicy::keep_ids);
          // Within the change, the first piece edits the pages of the tables that the removal has just copied.
          if (merging && engine.wants_merge(MergeGoal::routine) && engine.merge(MergeGoal::routine)) ++shared_->merges;
        },
        &logged);
  };
  if (!if_memory_allows([&] { attempt(/*merging=*/true); })) attempt(/*merging=*/false);
  return std::ssize(keys);
}

void Index::clear() {
  const Change logged{Change::Kind::clear};
  change(
      {},
      [](Engine& engine) {
        engine.forget();
        engine.clear();
      },
      &logged);
}

void Index::trim() {
  require_writable();
  merge(MergeGoal::trim);
  tend([](Engine& engine) {
    engine.forget();
    engine.trim();
  });
}

void Index::compact() {
  if (snapshot()->ids().keys().dead() == 0) return;
  Transaction transaction(*this, {});
  transaction.outermost().compact();
  transaction.commit();
}

void Index::search(const Search& given, const Selection& selection) const {
  check(selection);
  if (given.queries.count == 0) return;
  given.options.check_deadline();
  CallerArrays arrays(*backend(), given.options);
  Search call = arrays.search(given);
  arrays.begin();
  const InUse mark = mark_in_use();
  const std::shared_ptr<const Engine> engine = snapshot();
  require_trained(*engine);
  // Each caller makes its masks itself: side by side, within its own deadline, at its own risk.
  const Masks masks(selection, *engine, call.may_outlive_call());
  call.masks = masks.span();
  batcher_.search(engine, call, queue_limit_);
  arrays.finish();
}

void Index::submit(const Search& call, Selection selection, Completion done) const {
  check(selection);
  require_trained(*snapshot());
  dispatcher_.submit(shared_from_this(), call, std::move(selection), std::move(done), queue_limit_);
}

RangeHits Index::range_search(const Rows& queries, float radius, const Selection& selection, const SearchParams& params,
                              const CallOptions& options) const {
  check(selection);
  RangeHits hits;
  CallerArrays arrays(*backend(), options);
  const Rows vectors = arrays.input(queries);
  arrays.run([&](const CallOptions& call) {
    const InUse mark = mark_in_use();
    const std::shared_ptr<const Engine> engine = snapshot();
    require_trained(*engine);
    const Masks masks(selection, *engine, /*outlives_call=*/false);
    hits = search_range(*engine, {vectors, radius, masks.span(), params, call});
  });
  return hits;
}

std::shared_ptr<const Filter> Index::prepare(const Selector& selector) const {
  auto filter = std::make_shared<const Filter>(serial_, selector);
  const InUse mark = mark_in_use();
  filter->mask(*snapshot(), /*outlives_call=*/false);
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
  const InUse mark = mark_in_use();
  const std::shared_ptr<const Engine> engine = snapshot();
  require_trained(*engine);
  engine->search(call);
}

std::shared_ptr<Index> Index::copy_to(const Destination& to) const {
  const InUse mark = mark_in_use();
  return std::make_shared<Index>(snapshot()->copy_to(to));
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

}  // namespace nearside
