// Interrupts, and callbacks that call back into the library.
#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

/// Options whose interrupt callback cancels the call at its `last`-th run, or with 0 never.
struct Interrupting : Options {
  explicit Interrupting(int stop) : last(stop) {
    interrupt_context = this;
    interrupt = [](void* context) {
      auto& self = *static_cast<Interrupting*>(context);
      EXPECT_EQ(std::this_thread::get_id(), self.caller);
      return ++self.polls == self.last ? 1 : 0;
    };
  }
  int last;
  int polls = 0;
  std::thread::id caller = std::this_thread::get_id();
};

/// Options whose progress callback runs `action`.
struct Reentering : Options {
  explicit Reentering(std::function<void()> run) : action(std::move(run)) {
    progress_context = this;
    progress = [](void* context, const char*, int64_t, int64_t) {
      auto& self = *static_cast<Reentering*>(context);
      ++self.reports;
      self.action();
      return 0;
    };
  }
  std::function<void()> action;
  int reports = 0;
};

/// Saves the index to nowhere, and runs `action` in the first write callback.
void while_saving(const FaissIndex* index, std::function<void()> action) {
  const auto write = [](void* context, const void*, size_t) {
    if (const auto run = std::exchange(*static_cast<std::function<void()>*>(context), nullptr)) run();
    return 0;
  };
  must(nearside_index_write(index, write, &action, nullptr));
  EXPECT_FALSE(action);
}

/// Interrupts `call` at ever later polls until it succeeds, and runs `after_each` when it did not.
void interrupt_until_done(const std::function<int(const Options&)>& call, const std::function<void()>& after_each) {
  int last = 1;
  for (;; last += 1 + last / 2) {
    const int status = call(Interrupting(last));
    if (status == NEARSIDE_OK) break;
    expect_refused(status, NEARSIDE_CANCELLED, "interrupted");
    if (status != NEARSIDE_CANCELLED) break;
    after_each();
  }
  EXPECT_GT(last, 2) << "the call polled only at its start";
}

int search_with(const FaissIndex* index, const Matrix& queries, const Options& options) {
  Ids labels(queries.rows);
  return nearside_index_search(index, queries.rows, queries.row(0), 1, nullptr, labels.data(), &options);
}

void expect_reentry_refused(FaissIndex* index) {
  const Matrix row(1, faiss_Index_d(index));
  expect_invalid(faiss_Index_reset(index), "a callback cannot use an index");
  expect_invalid(nearside_index_trim(index), "a callback cannot use an index");
  if (faiss_Index_is_trained(index) != 0) expect_invalid(search_with(index, row, {}), "a callback cannot use an index");
}

class Stopping : public OnTrained {
 protected:
  /// LSH runs only on the CPU.
  static bool runs_here(std::string_view description) { return !on_gpu() || !description.starts_with("LSH"); }
};

TEST_P(Stopping, AnInterruptAtAnyPointLeavesTheIndexAsItWas) {
  const Matrix rows = gaussian_matrix(150, 8, 1);
  const Matrix more = gaussian_matrix(100, 8, 2);
  const Ids ids = run_of(100, more.rows);
  for (const std::string description :
       {"Flat", "IDMap2,Flat", "HNSW4", "IVF4,Flat", "IVF4,PQ2x3", "PCA4,SQ8,RFlat", "L2norm,Flat", "LSH"}) {
    if (!runs_here(description)) continue;
    SCOPED_TRACE(description);
    const Index index = untrained(description, rows.dim);
    if (faiss_Index_is_trained(index) == 0) {
      interrupt_until_done(
          [&](const Options& with) { return nearside_index_train(index, rows.rows, rows.row(0), &with); },
          [&] { EXPECT_EQ(faiss_Index_is_trained(index), 0); });
    }
    const Ids first = description.starts_with("IDMap") ? run_of(0, rows.rows) : Ids();
    std::string before = bytes_of(index);
    const auto unchanged = [&] { EXPECT_TRUE(bytes_of(index) == before); };
    interrupt_until_done(
        [&](const Options& with) {
          return nearside_index_add(index, rows.rows, rows.row(0), first.empty() ? nullptr : first.data(), &with);
        },
        unchanged);
    before = bytes_of(index);
    EXPECT_TRUE(before == bytes_of(filled(description, rows)));
    interrupt_until_done([&](const Options& with) { return search_with(index, more, with); }, unchanged);
    interrupt_until_done(
        [&](const Options& with) { return nearside_index_upsert(index, more.rows, more.row(0), ids.data(), &with); },
        unchanged);
    EXPECT_EQ(faiss_Index_ntotal(index), 200);
  }
}

TEST_P(Stopping, ARangeSearchIsInterruptedAndASubmittedSearchIsNot) {
  const Index index = flat(line(300));
  const Matrix query = points({0});
  const RangeResult result = new_range_result(1);
  interrupt_until_done(
      [&](const Options& with) { return nearside_index_range_search(index, 1, query.row(0), 1e9F, result, &with); },
      [] {});
  EXPECT_EQ(hits_of(result).labels[0].size(), 300U);

  const Interrupting options(1);
  Request request;
  idx_t label = -1;
  must(nearside_index_submit(index, 1, query.row(0), 1, nullptr, &label, &options, request.out()));
  must(nearside_request_wait(request));
  EXPECT_EQ(label, 0);
  EXPECT_EQ(options.polls, 0);
}

TEST(StoppingOnCpu, OneLongWalkOfAGraphPolls) {
  Index graph;
  must(nearside_index_new(graph.out(), 4'096, "HNSW4", METRIC_L2, NEARSIDE_DEVICE_CPU, nullptr));
  adjust(graph, "efConstruction=4");
  const Matrix rows = gaussian_matrix(400, 4'096, 1);
  add(graph, rows);
  const auto polls_with = [&](const char* settings) {
    adjust(graph, settings);
    const Interrupting never(0);
    must(search_with(graph, rows.slice(0, 1), never));
    return never.polls;
  };
  EXPECT_GT(polls_with("efSearch=400"), polls_with("efSearch=1"));
}

TEST_P(Stopping, AnInterruptEndsTheWaitForTheIndex) {
  const Matrix rows = gaussian_matrix(100, 16, 1);
  const Index index = trained("PQ2x2", rows);
  // Training reports its progress while other changes wait for it.
  const Reentering training([&] {
    if (training.reports > 1) return;
    std::thread([&] {
      const Interrupting options(5);
      expect_refused(nearside_index_add(index, 1, rows.row(0), nullptr, &options), NEARSIDE_CANCELLED,
                     "while it waited for the index");
    }).join();
  });
  must(nearside_index_train(index, rows.rows, rows.row(0), &training));
  EXPECT_GT(training.reports, 0);
  EXPECT_EQ(faiss_Index_ntotal(index), 0);
}

TEST_P(Stopping, AProgressCallbackCannotUseItsIndex) {
  const Matrix rows = gaussian_matrix(100, 8, 1);
  const Index other = flat(rows);
  const Index index = untrained("IDMap,IVF2,Flat", rows.dim);
  const Reentering options([&] {
    expect_reentry_refused(index);
    expect_reentry_refused(faiss_IndexIDMap_sub_index(faiss_IndexIDMap_cast(index)));
    faiss_Index_free(index);
    EXPECT_THAT(nearside_last_message(), testing::HasSubstr("a callback cannot use an index"));
    EXPECT_EQ(search(other, rows.slice(3, 1), 1).labels, Ids{3});
  });
  must(nearside_index_train(index, rows.rows, rows.row(0), &options));
  add(index, rows, run_of(0, rows.rows));
  const int trained_at = options.reports;
  EXPECT_GT(trained_at, 0);
  nearside_tuning tuning{};
  tuning.size = sizeof tuning;
  must(nearside_index_tune(index, 5, rows.row(0), 1, 0.5, nullptr, &tuning, &options));
  EXPECT_GT(options.reports, trained_at);

  Owned<FaissClustering, faiss_Clustering_free> clustering;
  must(faiss_Clustering_new(clustering.out(), rows.dim, 2));
  const Reentering clustering_options([&] { expect_reentry_refused(other); });
  must(nearside_clustering_train(clustering, rows.rows, rows.row(0), other, &clustering_options));
  EXPECT_GT(clustering_options.reports, 0);
}

TEST_P(Stopping, AWriteCallbackCannotUseItsIndexThroughAGroup) {
  const Matrix rows = gaussian_matrix(20'000, 16, 1);
  const std::array<Index, 2> members{flat(rows), flat(rows)};
  Index group;
  must(faiss_IndexReplicas_new(group.out<FaissIndexReplicas>(), rows.dim));
  for (const Index& member : members) must(faiss_IndexReplicas_add_replica(group, member));
  for (const Index& member : members) {
    while_saving(member, [&] {
      expect_reentry_refused(member);
      expect_invalid(faiss_Index_add(group, 1, rows.row(0)), "a callback cannot use an index");
    });
    EXPECT_EQ(faiss_Index_ntotal(member), rows.rows);
  }
  add(group, rows.slice(0, 1));
  EXPECT_EQ(faiss_Index_ntotal(members[0]), rows.rows + 1);
}

TEST_P(Stopping, NoCallbackCanWaitForASearchThatItHoldsUp) {
  const Matrix rows = gaussian_matrix(50, 4, 1);
  const Index index = untrained("IDMap,Flat", rows.dim);
  add(index, rows, run_of(0, rows.rows));
  struct Shared {
    FaissIndex* index;
    const float* query;
    idx_t label = -1;
    Request second;
    std::promise<void> done;
  } shared{index, rows.row(7), -1, {}, {}};
  const auto on_done = [](void* context, nearside_status, const char*) {
    Shared& self = *static_cast<Shared*>(context);
    EXPECT_EQ(nearside_index_submit(self.index, 1, self.query, 1, nullptr, &self.label, nullptr, self.second.out()), 0);
    expect_invalid(nearside_request_wait(self.second), "unfinished request");
    nearside_request_free(self.second);
    std::promise<void>(std::move(self.done)).set_value();
  };
  const std::future<void> done = shared.done.get_future();
  idx_t label = -1;
  must(nearside_index_submit_with_callback(index, 1, rows.row(0), 1, nullptr, &label, nullptr, on_done, &shared));
  done.wait();
  must(nearside_request_wait(shared.second));
  EXPECT_EQ(shared.label, 7);

  const Index lists = trained("IVF2,PQ2x2", rows);
  // Training holds up no search, so an earlier search's callback does.
  std::promise<void> release;
  std::future<void> released = release.get_future();
  const auto hold = [](void* context, nearside_status, const char*) {
    static_cast<std::future<void>*>(context)->wait();
  };
  idx_t earlier = -1;
  must(nearside_index_submit_with_callback(lists, 1, rows.row(0), 1, nullptr, &earlier, nullptr, hold, &released));
  Request request;
  const Reentering options([&] {
    if (request == nullptr) must(nearside_index_submit(lists, 1, rows.row(0), 1, nullptr, &label, {}, request.out()));
    expect_invalid(nearside_request_wait(request), "a callback cannot use an index");
  });
  EXPECT_EQ(nearside_index_train(lists, rows.rows, rows.row(0), &options), NEARSIDE_OK);
  release.set_value();
  must(nearside_request_wait(request));
}

TEST_P(Stopping, InterruptAndLogCallbacksCannotUseAnyIndex) {
  const Index other = flat(line(3));
  struct Shared {
    FaissIndex* index;
    FaissStandardGpuResources* resources;
    int calls = 0;

    void expect_refusals(const char* words) {
      ++calls;
      expect_invalid(faiss_Index_reset(index), words);
      expect_invalid(nearside_resources_trim(resources), words);
    }
  } shared{other, resources};
  Options options;
  options.interrupt_context = &shared;
  options.interrupt = [](void* context) {
    static_cast<Shared*>(context)->expect_refusals("an interrupt callback cannot");
    return 0;
  };
  must(search_with(flat(line(3)), points({1}), options));
  EXPECT_GT(std::exchange(shared.calls, 0), 0);

  const auto log = [](void* context, int, const char*) {
    static_cast<Shared*>(context)->expect_refusals("a log callback cannot");
  };
  must(nearside_resources_set_log(resources, log, &shared));
  Index graph;  // The log hears that it goes to the CPU.
  must(nearside_index_new(graph.out(), 4, "HNSW4", METRIC_L2, NEARSIDE_DEVICE_AUTO, resources));
  must(nearside_resources_set_log(resources, nullptr, nullptr));
  EXPECT_TRUE(shared.calls > 0 || gpu_count() > 0);
  EXPECT_EQ(faiss_Index_ntotal(other), 3);
}

NEARSIDE_ON_BOTH_BACKENDS(Stopping);

}  // namespace
}  // namespace nearside::abi
