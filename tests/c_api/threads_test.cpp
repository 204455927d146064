// Many callers at once, and searches that do not block.
#include <chrono>
#include <deque>
#include <future>
#include <iostream>
#include <mutex>

#include "tests/c_api/harness.hpp"

namespace nearside::abi {
namespace {

using support::make_dataset;
using Clock = std::chrono::steady_clock;

/// A search that is submitted, with the arrays that must outlive it.
struct Submitted {
  Submitted(const FaissIndex* index, Matrix asked, int64_t k, const Options& options = {})
      : queries(std::move(asked)),
        found(blank(queries.rows, k)),
        status(nearside_index_submit(index, queries.rows, queries.row(0), k, found.distances.data(),
                                     found.labels.data(), &options, request.out())) {}

  const Found& wait() const {
    must(status);
    must(nearside_request_wait(request));
    return found;
  }
  bool finished() const {
    int answer = -1;
    must(nearside_request_poll(request, &answer));
    return answer == 1;
  }

  Matrix queries;
  Found found;
  Request request;
  nearside_status status;
};

/// Submits a search for `query`, and calls `then` from its callback. The future holds the label, or the failure.
template <typename Then>
std::future<std::string> submit_and_then(const FaissIndex* index, const Matrix& query, const Options& options,
                                         Then then) {
  struct Context {
    Matrix query;
    Then then;
    idx_t label = -77;
    std::promise<std::string> outcome{};
  };
  const auto callback = [](void* given, nearside_status status, const char* message) {
    const std::unique_ptr<Context> context(static_cast<Context*>(given));
    context->then();
    context->outcome.set_value(status == NEARSIDE_OK ? std::to_string(context->label) + message
                                                     : nearside_status_name(status) + (": " + std::string(message)));
  };
  auto* context = new Context{query, std::move(then)};
  std::future<std::string> outcome = context->outcome.get_future();
  must(nearside_index_submit_with_callback(index, 1, context->query.row(0), 1, nullptr, &context->label, &options,
                                           callback, context));
  return outcome;
}

/// Keeps an index's thread in a callback, so that submitted searches wait, until release().
class Holdup {
 public:
  explicit Holdup(const FaissIndex* index) {
    done_ = submit_and_then(index, Matrix(1, faiss_Index_d(index)), {}, [this] {
      entered_.set_value();
      released_.get_future().wait();
    });
    entered_.get_future().wait();
  }
  ~Holdup() { release(); }

  void release() {
    if (!done_.valid()) return;
    released_.set_value();
    done_.get();
  }

 private:
  std::promise<void> entered_;
  std::promise<void> released_;
  std::future<std::string> done_;
};

class Threads : public OnBackend {
 protected:
  /// Has 32 threads repeat `work` until one of them returns true, which depends on how they happen to overlap.
  static void repeat_until(const std::function<bool(int thread, int round)>& work) {
    std::atomic<bool> seen = false;
    const Clock::time_point end = Clock::now() + std::chrono::seconds(30);
    side_by_side(32, [&](int thread) {
      for (int round = 0; !seen && !HasFailure() && Clock::now() < end; ++round) {
        if (work(thread, round)) seen = true;
      }
    });
    EXPECT_TRUE(seen);
  }

  /// Too large for a search to end before others start.
  static Dataset contended() { return make_dataset("gaussian", {on_gpu() ? 70'000 : 9'000, 64, 40}, 1); }
};
NEARSIDE_ON_BOTH_BACKENDS(Threads);

TEST_P(Threads, EachGetTheirOwnAnswer) {
  const Index index = flat(line(1'000));
  side_by_side(32, [&](int thread) {
    const Matrix query = points({static_cast<float>(thread)});
    for (int round = 0; round < 300; ++round) ASSERT_EQ(search(index, query, 1).labels, Ids{thread});
  });
  EXPECT_EQ(statistics(resources).queries, 32U * 300);
}

TEST_P(Threads, RaceToTheFirstUseOfResources) {
  std::vector<cudaStream_t> streams(16);
  side_by_side(16, [&](int thread) {
    EXPECT_EQ(search(flat(line(100)), points({static_cast<float>(thread)}), 1).labels, Ids{thread});
    FaissGpuResources* lent = nullptr;
    must(faiss_GpuResourcesProvider_getResources(resources, &lent));
    if (on_gpu()) must(faiss_GpuResources_getDefaultStream(lent, 0, &streams[thread]));
  });
  if (on_gpu()) {
    EXPECT_EQ(std::ranges::count(streams, streams[0]), 16);
  }
}

TEST_P(Threads, AddSideBySideAndLoseNothing) {
  const Index index = empty_index(4, Measure::l2, "IDMap2,");
  const Matrix rows = line(8 * 20 * 7);
  side_by_side(8, [&](int thread) {
    for (int64_t first = thread * 7; first < rows.rows; first += 8 * 7) {
      add(index, rows.slice(first, 7), run_of(first, 7));
      EXPECT_EQ(search(index, rows.slice(first, 7), 1).labels, run_of(first, 7));
    }
  });
  EXPECT_EQ(search(index, points({0}), rows.rows).labels, run_of(0, rows.rows));
}

TEST_P(Threads, ShareBatchesWithTheirOwnKAndFilters) {
  const Dataset data = contended();
  const Index index = flat(data.base);
  const Bitmap kept(data.base.rows, 0.3, 2);
  const Selector selector = kept.selector();
  const Filter filter = prepare(index, selector);
  const Found all = nearest(Measure::l2, data.base, data.queries, 40);
  const Found some = nearest(Measure::l2, data.base, data.queries, 40, [&](int64_t, int64_t i) { return kept.has(i); });
  repeat_until([&](int thread, int round) {
    const int64_t count = 1 + round % 3;
    const int64_t k = 1 + (thread + round) % 40;
    const Matrix queries = data.queries.slice(thread, count);
    if (thread % 4 == 0) expect_same(search(index, queries, k), part_of(all, thread, count, k));
    if (thread % 4 == 1) expect_same(search_among(index, queries, k, selector), part_of(some, thread, count, k));
    if (thread % 4 == 2) expect_same(search(index, queries, k, Filtered(filter)), part_of(some, thread, count, k));
    if (thread % 4 == 3) {
      EXPECT_EQ(search(index, Matrix(64, Floats(64, NAN)), k).labels, Ids(k, -1));
    }
    return statistics(resources).merged_calls > 500;
  });
}

TEST_P(Threads, AreToldWhenTheQueueIsFullOrTheirDeadlineHasPassed) {
  const Dataset data = contended();
  const Index index = flat(data.base);
  must(nearside_index_set_queue_limit(index, 2));
  const Found truth = nearest(Measure::l2, data.base, data.queries, 5);
  std::atomic<uint64_t> busy = 0;
  std::atomic<uint64_t> late = 0;
  repeat_until([&](int thread, int round) {
    Options options;
    options.timeout_ns = thread % 2 == 0 ? 0 : int64_t{1'000} << round % 12;
    Found found = blank(4, 5);
    const nearside_status status = nearside_index_search(index, 4, data.queries.row(thread), 5, found.distances.data(),
                                                         found.labels.data(), &options);
    if (status == NEARSIDE_BUSY) {
      expect_refused(status, NEARSIDE_BUSY, "queue limit is 2");
      ++busy;
    } else if (status == NEARSIDE_DEADLINE_PASSED && options.timeout_ns != 0) {
      ++late;
    } else {
      must(status);
      expect_same(found, part_of(truth, thread, 4, 5));
    }
    return busy > 100 && late > 100 && statistics(resources).queries > 400;
  });
  EXPECT_EQ(statistics(resources).refused_calls, busy);
}

TEST_P(Threads, SubmitSearchesThatAreMergedWhileTheyWait) {
  const Index index = flat(line(100));
  std::deque<Submitted> calls;
  Holdup holdup(index);
  for (int i = 0; i < 10; ++i) {
    const Parameters parameters = parameters_of(select_range(10 * i, 100));
    Options options;
    options.params = parameters;
    EXPECT_FALSE(calls.emplace_back(index, points({0}), 1 + i, options).finished());
  }
  holdup.release();
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(calls[i].wait().labels, run_of(10 * i, 1 + i));
    EXPECT_TRUE(calls[i].finished());
  }
  const nearside_statistics counts = statistics(resources);
  EXPECT_EQ(counts.batches, 2U);
  EXPECT_EQ(counts.merged_calls, 10U);
  EXPECT_EQ(counts.largest_batch, 10U);
  EXPECT_GT(counts.queued_ns, 0U);
}

TEST_P(Threads, SubmitNoMoreThanTheQueueHolds) {
  const Index index = flat(line(100));
  must(nearside_index_set_queue_limit(index, 2));
  std::deque<Submitted> calls;
  Holdup holdup(index);
  for (const float place : {1.0F, 2.0F, 3.0F}) calls.emplace_back(index, points({place}), 1);
  expect_refused(calls[2].status, NEARSIDE_BUSY, "queue limit is 2");
  EXPECT_EQ(calls[2].request, nullptr);
  holdup.release();
  EXPECT_EQ(calls[0].wait().labels, Ids{1});
  EXPECT_EQ(calls[1].wait().labels, Ids{2});
  EXPECT_EQ(Submitted(index, points({3}), 1).wait().labels, Ids{3});
  EXPECT_EQ(statistics(resources).refused_calls, 1U);
}

TEST_P(Threads, FailOnlyTheSubmittedSearchWhoseDeadlinePasses) {
  const Index index = flat(line(100));
  Options hurried;
  hurried.timeout_ns = 1'000'000;
  std::deque<Submitted> calls;
  Holdup holdup(index);
  calls.emplace_back(index, points({1}), 1, hurried);
  calls.emplace_back(index, points({2}), 1);
  std::future<std::string> told = submit_and_then(index, points({3}), hurried, [] {});
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  holdup.release();
  side_by_side(
      3, [&](int) { expect_refused(nearside_request_wait(calls[0].request), NEARSIDE_DEADLINE_PASSED, "deadline"); });
  EXPECT_EQ(calls[1].wait().labels, Ids{2});
  const std::string outcome = told.get();
  EXPECT_TRUE(outcome.starts_with("deadline passed: the call's deadline")) << outcome;
}

TEST_P(Threads, FinishSubmittedSearchesAfterEverythingIsFreed) {
  Index index = flat(line(100));
  std::deque<Submitted> calls;
  Holdup holdup(index);
  calls.emplace_back(index, line(50), 1, Filtered(prepare(index, select_range(0, 1))));
  calls.emplace_back(index, points({7}), 2);
  index.reset();
  resources.reset();
  holdup.release();
  calls[0].request.reset();  // This waits too.
  EXPECT_EQ(calls[0].found.labels, Ids(50, 0));
  EXPECT_EQ(calls[1].wait().labels, (Ids{7, 6}));
}

TEST_P(Threads, LetACallbackChangeAndFreeItsIndex) {
  FaissIndex* index = flat(line(10)).release();
  EXPECT_EQ(submit_and_then(index, points({20}), {}, [&] { add(index, points({20})); }).get(), "9");
  EXPECT_EQ(submit_and_then(index, points({20}), {}, [&] { faiss_Index_free(index); }).get(), "10");
}

/// The data of the mix. An index has `stable` rows that never change, and others, drawn from a pool, that are nearer
/// to every query. So an answer is the changing rows in order, and then the best stable ones.
struct World {
  static constexpr int64_t kMostK = 60;
  static constexpr int64_t kIds = 96;  ///< Of changing rows, from 0; stable rows have those that follow.

  World(int64_t stable_rows, int dim)
      : stable(gaussian_matrix(stable_rows, dim, 1)),
        pool(gaussian_matrix(500, dim, 2)),
        queries(gaussian_matrix(48, dim, 3)),
        stable_ids(run_of(kIds, stable_rows)) {
    for (Matrix* matrix : {&pool, &queries}) {
      for (float& value : matrix->values) value *= 0.05F;
    }
    best_stable = labelled(nearest(Measure::l2, stable, queries, kMostK), stable_ids);
    for (int64_t i = 0; i < queries.rows * pool.rows; ++i) {
      distances.push_back(support::distance(Measure::l2, queries.row(i / pool.rows), pool.row(i % pool.rows), dim));
    }
  }

  struct Entry {
    idx_t id;
    int64_t pool_row;
  };
  using State = std::vector<Entry>;

  /// With `filtered`, the lower half of the changing ids is left out.
  Found answer(const State& state, int64_t first, int64_t count, int64_t k, bool filtered) const {
    Found found(count, k);
    for (int64_t q = 0; q < count; ++q) {
      std::vector<std::pair<float, idx_t>> ranked;
      for (const auto [id, row] : state) {
        if (!filtered || id >= kIds / 2) ranked.emplace_back(distances[(first + q) * pool.rows + row], id);
      }
      std::stable_sort(ranked.begin(), ranked.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
      for (int64_t at = (first + q) * kMostK; std::ssize(ranked) < k; ++at) {
        ranked.emplace_back(best_stable.distances[at], best_stable.labels[at]);
      }
      for (int64_t j = 0; j < k; ++j) std::tie(found.distances[q * k + j], found.labels[q * k + j]) = ranked[j];
    }
    return found;
  }

  Matrix stable;
  Matrix pool;
  Matrix queries;
  Ids stable_ids;
  Found best_stable;
  Floats distances;
};

/// An index, and every state that it has been in. Its methods return false if the budget refused the call.
class Modelled {
 public:
  Modelled(const World& world, Index index) : world_(world), index_(std::move(index)) {}

  /// Changing rows go in first, so that their removal moves all the stable ones.
  bool load(Random& random) {
    return change(random, Change::add) &&
           fits(nearside_index_add(index_, world_.stable.rows, world_.stable.row(0), world_.stable_ids.data(),
                                   nullptr)) &&
           fits(nearside_filter_new(filter_.out(), index_, upper_));
  }

  bool search(Random& random) {
    const int64_t count = 1 + random.below(random.below(8) == 0 ? 40 : 3);
    const int64_t first = random.below(world_.queries.rows - count + 1);
    const int64_t k = 1 + random.below(World::kMostK);
    const int64_t selection = random.below(4);
    Filtered options(selection == 0 ? static_cast<nearside_filter*>(filter_) : nullptr);
    if (selection == 1) {
      options.filters = nullptr;
      options.filter_count = 0;
      options.params = parameters_;
    }
    const size_t oldest = settled_;
    Found found = blank(count, k);
    if (random.below(4) == 0) {
      const Submitted call(index_, world_.queries.slice(first, count), k, options);
      must(call.status);
      if (!fits(nearside_request_wait(call.request))) return false;
      found = call.found;
    } else if (!fits(nearside_index_search(index_, count, world_.queries.row(first), k, found.distances.data(),
                                           found.labels.data(), &options))) {
      return false;
    }
    std::string differences;
    for (const World::State& state : states_from(oldest)) {
      const std::string text = difference(found, world_.answer(state, first, count, k, selection < 2));
      if (text.empty()) return true;
      differences += "\n" + text;
    }
    ADD_FAILURE() << "the answer fits no state that the index had during the search:" << differences;
    return true;
  }

  enum class Change { add, upsert, remove, trim };

  /// Held across change(), to give the changes an order.
  std::mutex changing;

  bool change(Random& random, Change kind) {
    const World::State before = states_from(settled_).back();
    World::State after = before;
    Matrix rows(0, world_.pool.dim);
    Ids ids;
    for (idx_t id = 0; id < World::kIds && kind != Change::trim; ++id) {
      const auto known = std::ranges::find(after, id, &World::Entry::id);
      if (random.below(5) != 0 || (kind == Change::add && known != after.end())) continue;
      const World::Entry entry{id, random.below(world_.pool.rows)};
      ids.push_back(id);
      rows.append(world_.pool.row(entry.pool_row));
      if (kind == Change::remove) {
        if (known != after.end()) after.erase(known);
      } else if (known != after.end()) {
        *known = entry;
      } else {
        after.push_back(entry);
      }
    }
    size_t now = announce(after);
    const bool done = fits(apply(kind, rows, ids));
    if (!done) now = announce(before);
    settled_ = now;
    return done;
  }

 private:
  static bool fits(int code, Here here = Here()) {
    if (code != 0 && nearside_last_status() == NEARSIDE_OVER_BUDGET) return false;
    must(code, here);
    return true;
  }

  int apply(Change kind, const Matrix& rows, const Ids& ids) {
    if (kind == Change::add) return nearside_index_add(index_, rows.rows, rows.row(0), ids.data(), nullptr);
    if (kind == Change::upsert) return nearside_index_upsert(index_, rows.rows, rows.row(0), ids.data(), nullptr);
    return kind == Change::remove ? faiss_Index_remove_ids(index_, select_ids(ids), nullptr)
                                  : nearside_index_trim(index_);
  }

  size_t announce(const World::State& state) {
    const std::lock_guard lock(states_mutex_);
    states_.push_back(state);
    return states_.size() - 1;
  }

  std::vector<World::State> states_from(size_t oldest) {
    const std::lock_guard lock(states_mutex_);
    return {states_.begin() + static_cast<ptrdiff_t>(oldest), states_.end()};
  }

  const World& world_;
  Index index_;
  Selector upper_ = select_range(World::kIds / 2, INT64_MAX);
  Parameters parameters_ = parameters_of(upper_);
  Filter filter_;
  std::mutex states_mutex_;
  std::vector<World::State> states_{1};
  std::atomic<size_t> settled_ = 0;  ///< The state after the latest change that has returned.
};

// NEARSIDE_MIX_SECONDS, NEARSIDE_MIX_THREADS and NEARSIDE_MIX_SEED make other runs of it.
TEST_P(Threads, MixSearchesChangesAndFreesUnderATightBudget) {
  const World world(on_gpu() ? 40'000 : 5'000, on_gpu() ? 128 : 64);
  size_t on_device = 0;
  size_t on_host = 0;
  const auto new_map = [&](bool second) {
    return empty_index(world.pool.dim, Measure::l2, second ? "IDMap2," : "IDMap,");
  };
  must(nearside_index_estimate(new_map(true), world.stable.rows + World::kIds, &on_device, &on_host));
  // Room for the two indexes in use and for one that is being loaded, but not for one more that is yet to be freed.
  const size_t budget = (on_gpu() ? on_device : on_host) * 7 / 2;
  set_budget(budget);
  must(nearside_resources_set_budget(resources, NEARSIDE_MEMORY_PINNED, 8 * kMiB));

  const uint64_t seed = setting("NEARSIDE_MIX_SEED", 1);
  std::mutex live_mutex;
  std::array<std::shared_ptr<Modelled>, 2> live;
  const auto replace = [&](Random& random, size_t which) {
    auto fresh = std::make_shared<Modelled>(world, new_map(which == 1));
    if (!fresh->load(random)) return false;
    const std::lock_guard lock(live_mutex);
    live.at(which).swap(fresh);
    return true;
  };
  const auto borrow = [&](size_t which) {
    const std::lock_guard lock(live_mutex);
    return live.at(which);
  };
  Random loading(seed);
  ASSERT_TRUE(replace(loading, 0) && replace(loading, 1));

  enum Kind { kSearch, kChange, kReplacement, kKinds };
  std::array<std::atomic<int64_t>, kKinds> done{};
  std::array<std::atomic<int64_t>, kKinds> refused{};
  const Clock::time_point end = Clock::now() + std::chrono::seconds(setting("NEARSIDE_MIX_SECONDS", 1));
  const auto going = [&] {
    const bool enough = done[kSearch] >= 500 && done[kChange] >= 30 && done[kReplacement] >= 2;
    return !HasFailure() && Clock::now() < end + std::chrono::seconds(enough ? 0 : 30);
  };
  side_by_side(setting("NEARSIDE_MIX_THREADS", 8), [&](int thread) {
    for (Random random(Random(seed).bits() + thread); going();) {
      const size_t which = random.below(2);
      const int64_t roll = random.below(500);
      if (roll == 0) {
        ++(replace(random, which) ? done : refused)[kReplacement];
        continue;
      }
      const std::shared_ptr<Modelled> index = borrow(which);
      if (roll < 75 && index->changing.try_lock()) {
        const std::lock_guard lock(index->changing, std::adopt_lock);
        ++(index->change(random, static_cast<Modelled::Change>(random.below(10) / 3)) ? done : refused)[kChange];
      } else {
        ++(index->search(random) ? done : refused)[kSearch];
      }
    }
  });
  std::cout << "done (refused): " << done[kSearch] << " (" << refused[kSearch] << ") searches, " << done[kChange]
            << " (" << refused[kChange] << ") changes, " << done[kReplacement] << " (" << refused[kReplacement]
            << ") replacements; peak " << memory().total.peak_bytes << " of " << budget << " bytes\n";
  EXPECT_GE(done[kSearch], std::max<int64_t>(500, 10 * refused[kSearch]));
  EXPECT_GE(done[kChange], 30);
  EXPECT_GE(done[kReplacement], 2);
  EXPECT_LE(memory().total.peak_bytes, budget);
  EXPECT_LE(statistics(resources).pinned.total.peak_bytes, 8 * kMiB);
}

}  // namespace
}  // namespace nearside::abi
