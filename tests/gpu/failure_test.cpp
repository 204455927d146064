// Fails each runtime call of each operation of a GPU index in turn. Over the fake runtime kernels do nothing, so only
// a GPU can check the answers; sizes, statuses and leaks are checked on both.
#include <gmock/gmock.h>

#include <functional>
#include <numeric>

#include "core/groups/group.hpp"
#include "core/indexes/factory.hpp"
#include "cpu/backend.hpp"
#include "gpu/backend.hpp"
#include "tests/gpu/resources/rig.hpp"
#include "tests/support/datasets.hpp"
#include "tests/support/gpu.hpp"

namespace nearside::gpu {
namespace {

using support::Found;
using support::Matrix;
using IndexPtr = std::shared_ptr<Index>;

constexpr int kDim = 64;
constexpr int64_t kFirstId = 5'000'000'000;

Rows rows_of(const Matrix& matrix) { return Rows::dense(matrix.row(0), matrix.rows, matrix.dim); }

std::vector<int64_t> ids_from(int64_t position, int64_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), kFirstId + position);
  return ids;
}

Found search(const Index& index, const Matrix& queries, int64_t k, const Selection& selection = {}) {
  Found found(queries.rows, k);
  Search call;
  call.queries = rows_of(queries);
  call.k = k;
  call.distances = found.distances.data();
  call.labels = found.labels.data();
  index.search(call, selection);
  return found;
}

/// The parameter says whether the GPU is real.
class Failures : public testing::TestWithParam<bool> {
 protected:
  /// An operation makes or changes the index, and returns what it found, if anything.
  using Operation = std::function<Found(IndexPtr&, const Rig&)>;

  struct State {
    int64_t size = -1;
    std::vector<int64_t> labels;
    std::vector<float> distances;
    bool operator==(const State&) const = default;
  };

  void SetUp() override {
    if (GetParam()) NEARSIDE_NEED_GPU(Resources().device_count() > 0);
  }

  static std::shared_ptr<Runtime> runtime() { return GetParam() ? system_runtime() : std::make_shared<FakeRuntime>(3); }

  static std::shared_ptr<Backend> backend_on(const std::shared_ptr<Resources>& resources, int device) {
    return make_backend(resources, GetParam() ? 0 : device, cpu::make_backend(resources->accounts()));
  }

  /// Of a group's three devices, only the second is the rig's, and so can fail.
  IndexPtr empty_index(const Rig& rig) const {
    IndexPtr one =
        make_index(parse_description(description, kDim), backend_on(rig.resources, mode ? 1 : 0), Metric::l2);
    if (!mode) return one;
    const std::array<Destination, 3> devices = {{{backend_on(sound, 0)}, {one->backend()}, {backend_on(sound, 2)}}};
    return distribute(*one, *mode, devices);
  }

  IndexPtr full_index(const Rig& rig) const {
    IndexPtr index = empty_index(rig);
    index->train(rows_of(data.queries), {});
    index->engine().set_parameter("nprobe", 2);
    index->add(rows_of(data.base), ids_from(0, data.base.rows).data(), {});
    return index;
  }

  static State state_of(int64_t size, Found found) {
    return GetParam() ? State{size, std::move(found.labels), std::move(found.distances)} : State{size, {}, {}};
  }

  State state_of(const IndexPtr& index) const {
    if (mode && !GetParam()) return {index->size(), {}, {}};  // A group reads what the kernels found.
    return index && index->engine().trained() ? state_of(index->size(), search(*index, data.queries, 5)) : State{};
  }

  /// A refused call fails the operation and changes nothing, or is made again within it.
  void sweep(bool needs_index, const Operation& operation) const {
    State before;
    State answer;
    State after;
    {
      const Rig rig(runtime());
      IndexPtr index = needs_index ? full_index(rig) : nullptr;
      before = state_of(index);
      answer = state_of(0, operation(index, rig));
      after = state_of(index);
    }
    int errors = 0;
    for (int64_t spared = 0;; ++spared) {
      SCOPED_TRACE(testing::Message() << "call " << spared);
      const Rig rig(runtime());
      IndexPtr index = needs_index ? full_index(rig) : nullptr;
      Found found;
      rig.counted->fail_after(spared);
      const Error error = error_of([&] { found = operation(index, rig); });
      rig.counted->disarm();
      if (error.status() != Status::ok) {
        ++errors;
        ASSERT_THAT(error.status(), testing::AnyOf(Status::out_of_memory, Status::internal));
        ASSERT_THAT(error.what(), testing::HasSubstr("made to fail"));
        ASSERT_EQ(state_of(index), before);
        found = operation(index, rig);
      }
      ASSERT_EQ(state_of(0, found), answer);
      ASSERT_EQ(state_of(index), after);
      if (!rig.counted->has_failed()) break;
    }
    EXPECT_GE(errors, 3);
  }

  /// Enough for the tensor cores.
  const support::Dataset data = support::make_dataset("clusters", {4'500, kDim, 80}, 1);
  std::string description = "IDMap2,Flat";
  std::optional<Group::Mode> mode;
  const std::shared_ptr<Resources> sound = std::make_shared<Resources>(runtime());
};

TEST_P(Failures, OfSetUpLeakNothing) {
  sweep(false, [&](IndexPtr& index, const Rig& rig) {
    index = empty_index(rig);
    return Found();
  });
}

TEST_P(Failures, OfAddLeaveTheIndexAsItWas) {
  sweep(true, [&](IndexPtr& index, const Rig&) {
    index->add(rows_of(data.base), ids_from(-data.base.rows, data.base.rows).data(), {});
    return Found();
  });
}

TEST_P(Failures, OfUpsertLeaveTheIndexAsItWas) {
  sweep(true, [&](IndexPtr& index, const Rig&) {
    index->upsert(rows_of(data.queries), ids_from(data.base.rows - 50, data.queries.rows).data(), {});
    return Found();
  });
}

TEST_P(Failures, OfSearchLeaveTheIndexUsable) {
  const Matrix queries = support::gaussian_matrix(700, kDim, 2);
  const Selection selection{std::make_shared<RangeSelector>(kFirstId + 100, kFirstId + 4'000), {}};
  sweep(true, [&](IndexPtr& index, const Rig&) { return search(*index, queries, 40, selection); });
}

TEST_P(Failures, OfRemoveLeaveTheIndexAsItWas) {
  sweep(true, [](IndexPtr& index, const Rig&) {
    index->remove(*std::make_shared<RangeSelector>(kFirstId + 100, kFirstId + 2'000));
    return Found();
  });
}

TEST_P(Failures, OnOneOfSeveralDevicesAreUndoneOnAll) {
  const auto held = [](const Index& index) {
    int64_t rows = 0;
    for (const IndexPtr& member : layer_of<Group>(index)->members()) rows += member->size();
    return rows / index.engine().copies();
  };
  const auto changing = [&](const std::function<void(Index&)>& change) {
    return [&, change](IndexPtr& index, const Rig&) {
      EXPECT_EQ(held(*index), data.base.rows);  // Also when it is called again after a failure.
      change(*index);
      return Found();
    };
  };
  for (const Group::Mode each : {Group::Mode::shards, Group::Mode::replicas}) {
    mode = each;
    sweep(true, changing([&](Index& index) { index.add(rows_of(data.queries), ids_from(-80, 80).data(), {}); }));
    std::vector<int64_t> ids = ids_from(0, data.queries.rows);
    for (int64_t& id : ids) id += (id - kFirstId) * 60;
    sweep(true, changing([&](Index& index) { index.upsert(rows_of(data.queries), ids.data(), {}); }));
  }
  if (!GetParam()) return;  // The merge reads what the kernels found.
  mode = Group::Mode::shards;
  sweep(true, [&](IndexPtr& index, const Rig&) { return search(*index, data.queries, 5); });
}

// The host plans the lists from what kernels find, so these need a real GPU.
TEST_P(Failures, OfListsLeaveTheIndexAsItWas) {
  if (!GetParam()) GTEST_SKIP() << "needs kernels that run";
  description = "IDMap2,IVF3,SQ8,RFlat";
  sweep(true, [&](IndexPtr& index, const Rig&) {
    index->upsert(rows_of(data.queries), ids_from(data.base.rows - 50, data.queries.rows).data(), {});
    return Found();
  });
  sweep(true, [](IndexPtr& index, const Rig&) {
    index->remove(*std::make_shared<RangeSelector>(kFirstId + 100, kFirstId + 2'000));
    return Found();
  });
  description = "IVF3,Flat";
  sweep(true, [&](IndexPtr& index, const Rig&) {
    index->add(rows_of(data.base), ids_from(-data.base.rows, data.base.rows).data(), {});
    return Found();
  });
  sweep(true, [&](IndexPtr& index, const Rig&) { return search(*index, data.base, 3); });
}

TEST_P(Failures, ThatAreFatalGiveDeviceFaultFromThenOnAndLetHandlesBeFreed) {
  for (int64_t spared = 0;; spared += GetParam() ? 7 : 1) {
    SCOPED_TRACE(testing::Message() << "call " << spared);
    const Rig rig(runtime());
    const IndexPtr index = full_index(rig);
    const auto work = [&] {
      index->upsert(rows_of(data.queries), ids_from(0, data.queries.rows).data(), {});
      index->remove(*std::make_shared<RangeSelector>(kFirstId, kFirstId + 10));
      search(*index, data.queries, 5);
    };
    rig.counted->fail_after(spared, FailingRuntime::Mode::fatal);
    const Status status = status_of(work);
    rig.counted->disarm();
    if (!rig.counted->has_failed()) {
      EXPECT_GT(spared, 20);
      break;
    }
    ASSERT_EQ(status, Status::device_fault);
    ASSERT_EQ(status_of(work), Status::device_fault);
    ASSERT_EQ(status_of([&] { search(*index, data.queries, 1); }), Status::device_fault);
  }
}

INSTANTIATE_TEST_SUITE_P(Runtime, Failures, testing::Bool(),
                         [](const auto& each) { return each.param ? "gpu" : "fake"; });

}  // namespace
}  // namespace nearside::gpu
