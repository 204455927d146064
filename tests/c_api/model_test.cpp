// Indexes that change while they are searched, held against a model, and the memory that their changes leave.
#include <chrono>
#include <cstring>
#include <future>
#include <iostream>
#include <list>
#include <mutex>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

/// An index whose answers are exact on small whole numbers.
struct LiveKind {
  const char* description;
  bool takes_ids;  ///< Or else its ids are its positions, and a removal renumbers them.
  const char* settings = "";
  int layout = -1;       ///< NEARSIDE_SHARDS or NEARSIDE_REPLICAS for a group of three.
  int64_t rows = 1'500;  ///< The most that it holds.
};

constexpr std::array kLiveKinds = {
    LiveKind{"Flat", false},
    LiveKind{"IDMap2,Flat", true},
    LiveKind{"SQfp16", false},  // On a GPU, Flat in float16.
    LiveKind{"IVF4,Flat", true, "nprobe=4"},
    LiveKind{"IVF4,Flat,RFlat", false, "nprobe=4,k_factor_rf=2"},
    LiveKind{"IDMap2,SQfp16,RFlat", true},
    LiveKind{"IDMap2,HNSW32", true, "efSearch=128", -1, 60},  // Too few rows for a link to be pruned.
    LiveKind{"Flat", false, "", NEARSIDE_SHARDS},
    LiveKind{"IDMap2,Flat", true, "", NEARSIDE_SHARDS},
    LiveKind{"IVF4,Flat", true, "nprobe=4", NEARSIDE_SHARDS},
    LiveKind{"IDMap2,HNSW32", true, "efSearch=128", NEARSIDE_SHARDS, 60},
    LiveKind{"IDMap2,Flat", true, "", NEARSIDE_REPLICAS},
};

/// The vectors that rows and queries are drawn from. Distances are exact in any order of summing, and often tie.
struct VectorPool {
  static constexpr int kDim = 24;

  static Matrix draw(int64_t count, Random& random) {
    Matrix matrix(count, kDim);
    for (float& value : matrix.values) value = static_cast<float>(random.below(7) - 3);
    return matrix;
  }
  explicit VectorPool(Random random) : rows(draw(1'000, random)), queries(draw(40, random)) {
    for (int64_t i = 0; i < queries.rows * rows.rows; ++i) {
      distances.push_back(support::distance(Measure::l2, queries.row(i / rows.rows), rows.row(i % rows.rows), kDim));
    }
  }

  Matrix rows;
  Matrix queries;
  Floats distances;
};

/// An index and a model of it, which any thread may use. Methods return false if the budget refused the call.
class LiveModel {
 public:
  LiveModel(const LiveKind& kind, const VectorPool& pool, Index index)
      : kind_(kind), pool_(pool), index_(std::move(index)) {}

  const FaissIndex* index() const { return index_; }

  bool change(Random& random) {
    const std::lock_guard turn(changing_);
    auto next = std::make_shared<Version>(settled_->rows);
    std::vector<Row>& rows = next->rows;
    const int64_t most = 1 + random.below(random.below(3) == 0 ? 3 : kind_.rows / 4);
    const int64_t roll = random.below(100);
    std::function<int()> call;
    Ids ids;
    Matrix vectors(0, VectorPool::kDim);
    const auto put = [&](int64_t position) {
      rows[position].vector = random.below(pool_.rows.rows);
      ids.push_back(rows[position].id);
      vectors.append(pool_.rows.row(rows[position].vector));
    };
    if (roll == 0) {
      rows.clear();
      call = [&] { return faiss_Index_reset(index_); };
    } else if (roll < 35) {
      const int64_t stretch = random.below(2) == 0 ? random.below(std::ssize(rows) + 1) : 0;
      for (const int64_t position : sample(random, stretch, std::ssize(rows), most))
        ids.push_back(std::exchange(rows[position].id, -1));
      std::erase_if(rows, [](const Row& row) { return row.id == -1; });
      for (int64_t i = 0; !kind_.takes_ids && i < std::ssize(rows); ++i) rows[i].id = i;
      call = [&] { return faiss_Index_remove_ids(index_, select_ids(ids), nullptr); };
    } else {
      const bool adding = roll < 65;
      for (const int64_t position : sample(random, 0, adding ? 0 : std::ssize(rows), most)) put(position);
      for (const idx_t id : new_ids(random, rows, adding ? most : random.below(3))) {
        rows.push_back({id, 0});
        put(std::ssize(rows) - 1);
      }
      const idx_t* given = adding && !kind_.takes_ids ? nullptr : ids.data();
      call = [&, adding, given] {
        return (adding ? nearside_index_add : nearside_index_upsert)(index_, vectors.rows, vectors.row(0), given,
                                                                     nullptr);
      };
    }

    announce(next);
    const int code = call();
    settle(code == 0);
    EXPECT_EQ(faiss_Index_ntotal(index_), std::ssize(settled_->rows));
    if (fits(code)) return true;
    search(everything(random), Route::blocking);
    return false;
  }

  bool trim() { return fits(nearside_index_trim(index_)); }

  bool search(Random& random) {
    Asked asked = everything(random);
    if (random.below(8) != 0) {
      asked.count = 1 + random.below(random.below(8) == 0 ? pool_.queries.rows : 3);
      asked.first = random.below(pool_.queries.rows - asked.count + 1);
      asked.k = 1 + random.below(50);
    }
    const auto route = static_cast<Route>(random.below(5));
    asked.filtered = route >= Route::selector;
    return search(asked, route);
  }

  bool save(Random& random) {
    Watch watch(*this);
    std::string file;
    const auto append = [](void* context, const void* data, size_t size) {
      static_cast<std::string*>(context)->append(static_cast<const char*>(data), size);
      return 0;
    };
    if (!fits(nearside_index_write(index_, append, &file, nullptr))) return false;
    const Versions versions = watch.seen();
    Index loaded;
    must(read_bytes(file, loaded, NEARSIDE_DEVICE_CPU, nullptr));
    Asked asked = everything(random);
    asked.ties_in_any_order = std::string_view(kind_.description) == "IVF4,Flat";  // Its file goes list by list.
    expect_one_of(versions, asked, abi::search(loaded, pool_.queries.slice(asked.first, asked.count), asked.k));
    return true;
  }

 private:
  struct Row {
    idx_t id;
    int64_t vector;  ///< In the pool.
  };
  /// The rows in order, after a change that may yet be refused.
  struct Version {
    explicit Version(std::vector<Row> earlier) : rows(std::move(earlier)) {}

    std::vector<Row> rows;
    std::promise<bool> outcome;
    std::shared_future<bool> applied = outcome.get_future();
  };
  using Versions = std::vector<std::shared_ptr<const Version>>;

  /// Collects the versions that a call may see, from its start on.
  class Watch {
   public:
    explicit Watch(LiveModel& model) : model_(model) {
      const std::lock_guard lock(model_.mutex_);
      versions_ = model_.watches_.insert(model_.watches_.end(), {model_.settled_});
      if (model_.pending_) versions_->push_back(model_.pending_);
    }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() {
      const std::lock_guard lock(model_.mutex_);
      model_.watches_.erase(versions_);
    }
    Versions seen() const {
      const std::lock_guard lock(model_.mutex_);
      return *versions_;
    }

   private:
    LiveModel& model_;
    std::list<Versions>::iterator versions_;
  };

  struct Asked {
    int64_t first, count, k;
    bool filtered = false;
    bool ties_in_any_order = false;  ///< Only for one query.
  };
  enum class Route { blocking, submitted, selector, old_filter, new_filter };

  static bool fits(int code, Here here = Here()) {
    if (code != 0 && nearside_last_status() == NEARSIDE_OVER_BUDGET) return false;
    must(code, here);
    return true;
  }

  static std::shared_ptr<Version> no_rows() {
    auto version = std::make_shared<Version>(std::vector<Row>());
    version->outcome.set_value(true);
    return version;
  }

  /// At most `most` distinct numbers from `first` up to `end`, shuffled.
  static Ids sample(Random& random, int64_t first, int64_t end, int64_t most) {
    Ids all = run_of(first, end - first);
    most = std::min(most, std::ssize(all));
    for (int64_t i = 0; i < most; ++i) std::swap(all[i], all[i + random.below(std::ssize(all) - i)]);
    all.resize(most);
    return all;
  }

  Ids new_ids(Random& random, const std::vector<Row>& rows, int64_t most) const {
    const int64_t count = std::min(most, kind_.rows - std::ssize(rows));
    if (!kind_.takes_ids) return run_of(std::ssize(rows), count);
    std::vector<bool> taken(2 * kind_.rows);
    for (const Row& row : rows) taken[row.id] = true;
    Ids ids = sample(random, 0, std::ssize(taken), 2 * count);
    std::erase_if(ids, [&](idx_t id) { return taken[id]; });
    ids.resize(std::min<size_t>(ids.size(), count));
    return ids;
  }

  /// A query whose answer has every row, so that it would show any part of a change.
  Asked everything(Random& random) const { return {random.below(pool_.queries.rows), 1, kind_.rows}; }

  void announce(std::shared_ptr<Version> next) {
    const std::lock_guard lock(mutex_);
    pending_ = std::move(next);
    for (Versions& watch : watches_) watch.push_back(pending_);
  }

  void settle(bool applied) {
    const std::lock_guard lock(mutex_);
    pending_->outcome.set_value(applied);
    if (applied) settled_ = pending_;
    pending_.reset();
  }

  bool search(const Asked& asked, Route route) {
    Filter fresh;
    if (route == Route::new_filter && !fits(nearside_filter_new(fresh.out(), index_, selector_))) return false;
    const Filtered prepared(route == Route::new_filter ? fresh : filter_);
    Options plain;
    if (route == Route::selector) plain.params = parameters_;
    const Options* options = route >= Route::old_filter ? &prepared : &plain;
    const float* queries = pool_.queries.row(asked.first);
    Found found = blank(asked.count, asked.k);
    Watch watch(*this);
    if (route == Route::submitted) {
      Request request;
      must(nearside_index_submit(index_, asked.count, queries, asked.k, found.distances.data(), found.labels.data(),
                                 options, request.out()));
      if (!fits(nearside_request_wait(request))) return false;
    } else if (!fits(nearside_index_search(index_, asked.count, queries, asked.k, found.distances.data(),
                                           found.labels.data(), options))) {
      return false;
    }
    expect_one_of(watch.seen(), asked, found);
    return true;
  }

  Found answer(const std::vector<Row>& rows, const Asked& asked) const {
    Found found(asked.count, asked.k);
    for (int64_t query = 0; query < asked.count; ++query) {
      const float* distances = &pool_.distances[(asked.first + query) * pool_.rows.rows];
      std::vector<std::pair<float, size_t>> ranked;
      for (size_t i = 0; i < rows.size(); ++i) {
        if (!asked.filtered || chosen_.has(rows[i].id)) ranked.emplace_back(distances[rows[i].vector], i);
      }
      std::ranges::partial_sort(ranked, ranked.begin() + std::min(asked.k, std::ssize(ranked)));
      for (int64_t j = 0; j < asked.k; ++j) {
        found.distances[query * asked.k + j] = j < std::ssize(ranked) ? ranked[j].first : FLT_MAX;
        found.labels[query * asked.k + j] = j < std::ssize(ranked) ? rows[ranked[j].second].id : -1;
      }
    }
    return found;
  }

  static Found ties_by_label(Found found) {
    for (auto first = found.distances.begin(), end = first; first != found.distances.end(); first = end) {
      end = std::upper_bound(first, found.distances.end(), *first);
      const auto labels = found.labels.begin() + (first - found.distances.begin());
      std::sort(labels, labels + (end - first));
    }
    return found;
  }

  void expect_one_of(const Versions& versions, const Asked& asked, const Found& found) const {
    std::string differences;
    for (const auto& version : versions) {
      const Found expected = answer(version->rows, asked);
      const std::string text = asked.ties_in_any_order ? difference(ties_by_label(found), ties_by_label(expected))
                                                       : difference(found, expected);
      if (text.empty() && version->applied.get()) return;
      differences += "\n" + (text.empty() ? "it shows a change that was refused" : text);
    }
    ADD_FAILURE() << "the answer of " << kind_.description
                  << " fits no state that it had during the call:" << differences;
  }

  const LiveKind& kind_;
  const VectorPool& pool_;
  Index index_;
  Bitmap chosen_{2 * kind_.rows, 0.3, 1};
  Selector selector_ = chosen_.selector();
  Parameters parameters_ = parameters_of(selector_);
  Filter filter_ = prepare(index_, selector_);
  std::mutex changing_;  ///< Gives the changes an order that the model knows.
  std::mutex mutex_;
  std::shared_ptr<Version> settled_ = no_rows();
  std::shared_ptr<Version> pending_;
  std::list<Versions> watches_;
};

class Live : public OnTrained {
 protected:
  Index index_of(const LiveKind& kind, const Matrix& sample) const {
    const std::string description = kind.description;
    Index index = on_gpu() && description == "SQfp16" ? halves(sample.dim) : trained(description, sample);
    if (*kind.settings != 0) adjust(index, kind.settings);
    if (kind.layout < 0) return index;
    const std::vector<int> devices(3, device());
    const std::vector<FaissGpuResourcesProvider*> providers(3, resources);
    Index group;
    must(nearside_index_distribute(group.out(), index, kind.layout, 3, devices.data(), providers.data()));
    return group;
  }

  Index halves(int dim) const {
    Owned<FaissGpuClonerOptions, faiss_GpuClonerOptions_free> options;
    must(faiss_GpuClonerOptions_new(options.out()));
    faiss_GpuClonerOptions_set_useFloat16(options, 1);
    Index index;
    must(faiss_index_cpu_to_gpu_with_options(resources, 0, new_index(NEARSIDE_DEVICE_CPU, nullptr, dim, Measure::l2),
                                             options, index.out()));
    return index;
  }

  /// Has threads change, search, save and trim each kind for its share of the time. Returns the refused changes.
  int64_t run_models(bool tight) const {
    using Steady = std::chrono::steady_clock;
    const uint64_t seed = setting("NEARSIDE_MIX_SEED", 1);
    const VectorPool pool{Random(seed)};
    const auto share = std::chrono::milliseconds(1'000 * setting("NEARSIDE_MIX_SECONDS", 1) / std::ssize(kLiveKinds));
    int64_t all_refused = 0;
    for (const LiveKind& kind : kLiveKinds) {
      LiveModel model(kind, pool, index_of(kind, pool.rows));
      enum Operation { kChange, kSearch, kSave, kTrim, kOperations };
      std::array<std::atomic<int64_t>, kOperations> done{};
      std::array<std::atomic<int64_t>, kOperations> refused{};
      const auto enough = [&] {
        return done[kChange] >= 40 && done[kSearch] >= 40 && done[kSave] > 0 && done[kTrim] > 0;
      };
      const Steady::time_point end = Steady::now() + share;
      side_by_side(std::max(setting("NEARSIDE_MIX_THREADS", 5), 3), [&](int thread) {
        Random random(Random(seed).bits() + thread);
        const auto count = [&](Operation operation, bool fitted) { ++(fitted ? done : refused)[operation]; };
        while (!HasFailure() && Steady::now() < end + std::chrono::seconds(enough() ? 0 : 60)) {
          const bool rare = random.below(20) == 0;
          if (thread >= 2) {
            rare ? count(kSave, model.save(random)) : count(kSearch, model.search(random));
            continue;
          }
          // From no room at all to some MiB. A search may have taken more meanwhile, and then the last budget stays.
          if (tight)
            nearside_resources_set_budget(resources, memory_kind(),
                                          memory().total.live_bytes + (size_t{1} << (8 + random.below(16))));
          rare ? count(kTrim, model.trim()) : count(kChange, model.change(random));
        }
      });
      set_budget(SIZE_MAX);
      const nearside_index_counts counts = counts_of(model.index());
      std::cout << kind.description << (kind.layout < 0 ? "" : " x 3") << ", done (refused): " << done[kChange] << " ("
                << refused[kChange] << ") changes, " << done[kSearch] << " (" << refused[kSearch] << ") searches, "
                << done[kSave] << " (" << refused[kSave] << ") saves, " << counts.merges << " ("
                << counts.merges_put_off << ") merges\n";
      if (HasFailure()) break;
      EXPECT_TRUE(enough());
      all_refused += refused[kChange];
    }
    return all_refused;
  }

  /// What the indexes hold, without scratch.
  size_t stored_bytes() const {
    const nearside_memory_statistics now = memory();
    return now.by_purpose[NEARSIDE_PURPOSE_ROWS].live_bytes + now.by_purpose[NEARSIDE_PURPOSE_IDS].live_bytes;
  }
  static Dataset large() { return support::make_dataset("gaussian", {on_gpu() ? 200'000 : 12'000, 64, 5}, 1); }
};
NEARSIDE_ON_BOTH_BACKENDS(Live);

// NEARSIDE_MIX_SECONDS, NEARSIDE_MIX_THREADS and NEARSIDE_MIX_SEED make other runs of these two.
TEST_P(Live, EachAnswerIsThatOfAStateDuringTheCall) { EXPECT_EQ(run_models(/*tight=*/false), 0); }

TEST_P(Live, UnderATightBudgetARefusedChangeIsNeverSeen) { EXPECT_GT(run_models(/*tight=*/true), 0); }

TEST_P(Live, ReplacingEveryRowTenTimesLeavesLittleMoreThanAFreshIndex) {
  const Dataset data = large();
  const int64_t rows = data.base.rows;
  for (const std::string description : {"Flat", "IDMap2,Flat", "IVF8,Flat"}) {
    SCOPED_TRACE(description);
    const Index index = filled(description, data.base);
    const Found fresh = search(index, data.queries, 10);
    const size_t fresh_bytes = stored_bytes();
    Random random(1);
    Ids order = run_of(0, rows);
    for (int round = 0; round < 10; ++round) {
      for (int64_t i = 1; i < rows; ++i) std::swap(order[i], order[random.below(i + 1)]);
      for (auto first = order.begin(); first != order.end(); first += rows / 50) {
        const Ids ids(first, first + rows / 50);
        Matrix vectors(0, data.base.dim);
        for (const idx_t id : ids) vectors.append(data.base.row(id));
        if (description != "Flat" && round % 2 == 1) remove_ids(index, select_ids(ids));
        upsert(index, vectors, ids);
        const nearside_index_counts counts = counts_of(index);
        ASSERT_LE(8 * counts.dead_rows, counts.rows + counts.dead_rows);
      }
    }
    expect_same(search(index, data.queries, 10), fresh);
    EXPECT_LE(stored_bytes(), fresh_bytes * 13 / 10);
    EXPECT_EQ(counts_of(index).merges_put_off, 0U);
  }
}

TEST_P(Live, ATrimGivesBackTheMemoryOfRemovedRows) {
  const Dataset data = large();
  const Bitmap gone(data.base.rows, 0.99, 2);
  for (const std::string description : {"Flat", "SQ8,RFlat", "IVF2,Flat"}) {
    SCOPED_TRACE(description);
    const Index index = filled(description, data.base);
    const size_t full = stored_bytes();
    remove_ids(index, gone.selector());
    const Found before = search(index, data.queries, 10);
    must(nearside_index_trim(index));
    expect_same(search(index, data.queries, 10), before);
    EXPECT_EQ(counts_of(index).dead_rows, 0U);
    EXPECT_LE(stored_bytes(), full / 20);
  }
}

TEST_P(Live, AnIndexOfAHundredRowsIsSmall) {
  const Matrix rows = gaussian_matrix(100, 128, 1);
  for (const std::string description : {"Flat", "IDMap2,Flat", "SQ8", "IVF2,Flat"}) {
    const Index index = filled(description, rows);
    search(index, rows, 1);
    EXPECT_LE(stored_bytes(), kMiB / 4) << description;
  }
}

TEST_P(Live, StatisticsCountChangesDeadRowsAndMerges) {
  const Index index = mapped(line(1'280), run_of(0, 1'280));
  const auto counted = [&] {
    const nearside_index_counts counts = counts_of(index);
    return std::vector{counts.rows, counts.dead_rows, counts.segments, counts.changes};
  };
  EXPECT_EQ(counted(), (std::vector<uint64_t>{1'280, 0, 10, 1}));
  remove_ids(index, select_ids({5, 700}));
  upsert(index, points({9}), {6});
  expect_invalid(nearside_index_upsert(index, 1, points({NAN}).row(0), Ids{7}.data(), nullptr), "NaN");
  EXPECT_EQ(counted(), (std::vector<uint64_t>{1'278, 3, 11, 3}));
  EXPECT_EQ(counts_of(index).merges, 0U);
  must(nearside_index_trim(index));
  EXPECT_EQ(counted(), (std::vector<uint64_t>{1'278, 0, 10, 3}));
  EXPECT_GT(counts_of(index).merges, 0U);
  EXPECT_GE(counts_of(index).merged_rows, 253U);

  nearside_index_counts unsized{};
  expect_invalid(nearside_index_statistics(index, &unsized), "counts->size is 0");
  expect_invalid(nearside_index_statistics(index, nullptr), "counts is NULL");
}

}  // namespace
}  // namespace nearside::abi
