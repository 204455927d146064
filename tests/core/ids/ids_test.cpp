// Id tables, selectors, filters, and the ids of an IDMap when a change fails half-way.
#include <cfenv>
#include <random>
#include <set>

#include "core/serving/row_math.hpp"
#include "tests/core/line.hpp"

namespace nearside::test {
namespace {

using testing::ElementsAre;

int64_t last_position(const Labels& ids, int64_t id) {
  const auto found = std::find(ids.rbegin(), ids.rend(), id);
  return found == ids.rend() ? kNotFound : ids.rend() - found - 1;
}

TEST(IdTable, FollowsAPlainArrayAndReportsRepeats) {
  Labels pool{INT64_MIN, INT64_MAX, -1};
  for (int64_t i = 0; i < 75; ++i) pool.insert(pool.end(), {i, (i + 1) << 40});
  std::mt19937 random(1);
  IdTable table(128);
  for (Labels ids; ids.size() < 128;) {
    const int64_t id = pool[random() % pool.size()];
    const int64_t earlier = last_position(ids, id);
    ids.push_back(id);
    int64_t reported = kNotFound;
    table.insert(ids.data(), std::ssize(ids) - 1, std::ssize(ids), [&](int64_t, int64_t index) { reported = index; });
    ASSERT_EQ(reported, earlier);
    for (const int64_t each : pool) ASSERT_EQ(table.find(ids.data(), each), last_position(ids, each));
  }
}

TEST(IdSet, FindsTheLastPlaceAndSievesOutMostStrangers) {
  EXPECT_EQ(IdSet({}).find(0), kNotFound);
  Labels ids = counting<int64_t>(0, 1023);
  ids.push_back(5);
  const IdSet set(ids);
  EXPECT_EQ(set.sieve_bits(), 15);
  for (int64_t id = -10; id < 2000; ++id) ASSERT_EQ(set.find(id), last_position(ids, id));
  const auto passes = [&](int64_t id) { return set.may_contain(id); };
  EXPECT_LT(std::ranges::count_if(counting<int64_t>(2000, 32'000), passes), 2000);
}

/// A selector, and the same set said another way.
struct Modelled {
  SelectorPtr selector;
  std::function<bool(int64_t)> has;
};

Modelled random_selector(std::mt19937& random, int64_t span, int depth) {
  const auto id = [&] { return static_cast<int64_t>(random() % (span + 80)) - 40; };
  const auto kind = random() % (depth > 0 ? 7 : 3);
  if (kind == 0) {
    const int64_t begin = random() % 8 == 0 ? INT64_MIN : id();
    const int64_t end = random() % 8 == 0 ? INT64_MAX : id();
    return {range(begin, end), [=](int64_t i) { return begin <= i && i < end; }};
  }
  if (kind == 1) {
    Labels ids(random() % 100);
    std::ranges::generate(ids, id);
    return {std::make_shared<BatchSelector>(ids),
            [set = std::set(ids.begin(), ids.end())](int64_t i) { return set.contains(i); }};
  }
  if (kind == 2) {
    std::vector<uint8_t> bytes(random() % (span / 8 + 20));
    std::vector<bool> bits(8 * bytes.size());
    for (size_t i = 0; i < bits.size(); ++i) {
      bits[i] = random() % 2 == 0;
      if (bits[i]) bytes[i / 8] |= 1U << (i % 8);
    }
    return {std::make_shared<BitmapSelector>(std::move(bytes)),
            [bits](int64_t i) { return i >= 0 && i < std::ssize(bits) && bits[i]; }};
  }
  const Modelled a = random_selector(random, span, depth - 1);
  if (kind == 3) return {complement(a.selector), [a](int64_t i) { return !a.has(i); }};
  const Modelled b = random_selector(random, span, depth - 1);
  const auto of_both = [&](SetOperation operation, auto logic) {
    return Modelled{combine(operation, a.selector, b.selector), [=](int64_t i) { return logic(a.has(i), b.has(i)); }};
  };
  if (kind == 4) return of_both(SetOperation::both, std::logical_and());
  return kind == 5 ? of_both(SetOperation::either, std::logical_or())
                   : of_both(SetOperation::exactly_one, std::not_equal_to());
}

void expect_mask(const Modelled& set, const Labels& ids, bool are_positions) {
  std::vector<uint32_t> expected(mask_words(std::ssize(ids)));
  for (size_t i = 0; i < ids.size(); ++i) {
    const bool member = set.has(ids[i]);
    ASSERT_EQ(set.selector->contains(ids[i]), member) << "id " << ids[i];
    if (member) expected[i / 32] |= 1U << (i % 32);
  }
  const IdView view{std::ssize(ids), are_positions ? nullptr : ids.data()};
  ASSERT_EQ(set.selector->mask(view), expected);
  ASSERT_EQ(set.selector->snapshot()->mask(view), expected);
}

TEST(Selector, MasksMatchAModelForEveryKindAndOrderOfIds) {
  std::mt19937 random(2);
  for (const int64_t size : {0, 1, 31, 32, 33, 127, 128, 129, 1000, 70'001}) {
    for (int round = 0; round < (size > 1000 ? 10 : 100); ++round) {
      SCOPED_TRACE(join("size ", size, ", round ", round));
      const Modelled set = random_selector(random, size, round % 3);
      expect_mask(set, counting<int64_t>(0, size), true);
      Labels ids = counting<int64_t>(round - 40, size);
      expect_mask(set, ids, false);
      if (size < 3) continue;
      std::swap(ids[1], ids[2]);  // The first word's ends still look like a run's.
      ids.back() = round % 2 == 0 ? INT64_MIN : INT64_MAX;
      expect_mask(set, ids, false);
      std::ranges::shuffle(ids, random);
      expect_mask(set, ids, false);
    }
  }
}

TEST(Selector, ABitmapOfAnyLengthIsCopiedAndCountedInParts) {
  std::mt19937 random(3);
  std::vector<uint8_t> bytes(400'001);
  std::ranges::generate(bytes, [&] { return static_cast<uint8_t>(random()); });
  for (const int64_t ids : {1, 127, 128, 1 << 20, (1 << 20) + 1, 3'000'013}) {
    for (const size_t length : {0, 1, 131'071, 131'075, 400'000}) {
      SCOPED_TRACE(join(ids, " ids, ", length, " bytes"));
      const BitmapSelector bitmap(std::span<const uint8_t>(bytes).subspan(1, length));
      std::vector<uint32_t> words(mask_words(ids), ~0U);
      const uint32_t members = bitmap.copy_mask(ids, words.data());
      ASSERT_EQ(words, bitmap.mask({ids}));
      EXPECT_EQ(members, members_of(words).size());
    }
  }
}

TEST(Selector, ASnapshotStopsFollowingBorrowedBytes) {
  std::vector<uint8_t> bytes{0b01};
  const SelectorPtr live = complement(std::make_shared<BitmapSelector>(std::span<const uint8_t>(bytes)));
  const SelectorPtr copy = live->snapshot();
  bytes[0] = 0b10;
  EXPECT_EQ(live->mask({2})[0], 0b01U);
  EXPECT_EQ(copy->mask({2})[0], 0b10U);
}

TEST(Selector, WorksUpToItsLimitsAndRefusesMore) {
  SelectorPtr deep = range(0, 1);
  while (deep->depth() < kMaxSelectorDepth) deep = complement(deep);
  EXPECT_EQ(deep->mask({2})[0], 0b10U);
  EXPECT_EQ(status_of([&] { complement(deep); }), Status::invalid_argument);

  SelectorPtr wide = range(0, 1);
  while (2 * wide->terms() < kMaxSelectorTerms) wide = combine(SetOperation::either, wide, wide);
  EXPECT_EQ(wide->mask({2})[0], 0b01U);
  EXPECT_EQ(status_of([&] { combine(SetOperation::either, wide, wide); }), Status::invalid_argument);
}

TEST(Filter, IsUploadedAgainOnlyForNewRows) {
  const auto spy = std::make_shared<SpyBackend>();
  const auto index = make_line("IDMap,Flat", spy, 100);
  const Selection selection{nullptr, {index->prepare(*range(1050, 1052))}};
  int uploads = 0;
  index->remove(*range(1050, 1051));
  nearest(*index, 0, 1);
  spy->on_change = [&] { ++uploads; };
  EXPECT_THAT(nearest(*index, 0, 2, selection), ElementsAre(1051, -1));
  EXPECT_EQ(uploads, 0);

  const int64_t id = 1050;
  index->add(rows_of({-1}), &id, {});
  nearest(*index, 0, 1);
  uploads = 0;
  spy->on_change = [&] { require(++uploads > 1, "the first upload fails"); };
  EXPECT_EQ(status_of([&] { nearest(*index, 0, 2, selection); }), Status::invalid_argument);
  for (int i = 0; i < 3; ++i) EXPECT_THAT(nearest(*index, 0, 2, selection), ElementsAre(1050, 1051));
  EXPECT_EQ(uploads, 2);
}

/// Fails each change that `change` asks of the back end in turn, on one index, until it goes through.
void expect_all_or_nothing(const char* description, const std::function<void(Index&)>& change, const Labels& after) {
  const auto spy = std::make_shared<SpyBackend>();
  const auto index = make_line(description, spy, 64);
  index->read([](const Engine& engine) { engine.ids().find(Labels{7}); });  // The table of ids then stays.
  const size_t live = spy->accounts().usage(Pool::host).live;
  for (int doomed = 0;; ++doomed) {
    int calls = 0;
    spy->on_change = [&] { require(calls++ != doomed, "this call fails"); };
    const Status status = status_of([&] { change(*index); });
    spy->on_change = [] {};
    if (status == Status::ok) {
      EXPECT_GE(doomed, 2);  // Once for the ids and once for the rows.
      break;
    }
    ASSERT_EQ(index->size(), 64);
    ASSERT_EQ(spy->accounts().usage(Pool::host).live, live);
    ASSERT_EQ(nearest(*index, -100, 64), counting<int64_t>(1000, 64));
  }
  EXPECT_EQ(nearest(*index, -100, std::ssize(after)), after);
}

TEST(IdMap, KeepsIdsAndRowsTogetherWhenTheBackEndFails) {
  const std::vector<float> rows{-2, -1};
  const Labels ids{7, 1001};
  for (const char* kind : {"IDMap,Flat", "IDMap2,Flat"}) {
    SCOPED_TRACE(kind);
    expect_all_or_nothing(kind, [&](Index& index) { index.add(rows_of(rows), ids.data(), {}); }, {7, 1001, 1000, 1001});
    expect_all_or_nothing(kind, [&](Index& index) { index.upsert(rows_of(rows), ids.data(), {}); },
                          {7, 1001, 1000, 1002});

    expect_all_or_nothing(kind, [](Index& index) { index.write([](Engine& engine) { engine.reserve(500); }); },
                          {1000, 1001});
  }
}

TEST(IdMap, ARemovalAsksNothingOfTheBackEnd) {
  const auto spy = std::make_shared<SpyBackend>();
  const auto index = make_line("IDMap,Flat", spy, 5);
  spy->on_change = [] { ADD_FAILURE() << "The removal allocated or wrote"; };
  EXPECT_EQ(index->remove(*range(1003, 1004)), 1);
  spy->on_change = [] {};
  EXPECT_THAT(nearest(*index, 0, 5), ElementsAre(1000, 1001, 1002, 1004, -1));
}

TEST(IdMap, RemovesFromMoreIdsThanOneUploadHolds) {
  const auto index = make_line("IDMap2,Flat", std::make_shared<SpyBackend>(), 140'000);
  EXPECT_EQ(index->remove(BatchSelector(Labels{1001, 71'000, 140'998})), 3);
  EXPECT_THAT(nearest(*index, 70'000, 2), ElementsAre(70'999, 71'001));
  EXPECT_THAT(nearest(*index, 140'000, 2), ElementsAre(140'999, 140'997));
  float row = 0;
  index->read([&](const Engine& engine) { engine.reconstruct(Labels{140'999}, &row); });
  EXPECT_EQ(row, 139'999);
}

TEST(IdMap, GrowsByLessWhenTheBudgetHasNoRoomToSpare) {
  const auto spy = std::make_shared<SpyBackend>();
  const auto index = make_line("IDMap2,Flat", spy, 6400);
  index->engine().inner()->write([](Engine& rows) { rows.reserve(6401); });
  const Footprint least = RowIds::footprint(*spy, 6401, /*stored=*/true, /*with_table=*/true);
  spy->accounts().set_budget(Pool::host, spy->accounts().usage(Pool::host).live + least.backend + least.host);
  const int64_t id = 7;
  index->add(rows_of({-5}), &id, {});
  EXPECT_THAT(nearest(*index, -5, 2), ElementsAre(7, 1000));
}

TEST(HostArithmetic, IgnoresTheCallersRoundingMode) {
  const auto index = make_line("Flat", std::make_shared<SpyBackend>(), 2);
  Query query({0.1F}, 2);
  index->search(query.call, {});
  for (const int mode : {FE_UPWARD, FE_DOWNWARD}) {
    std::vector<float> distances(2);
    std::fesetround(mode);
    compute_distances(index->engine(), query.points.data(), 1, 2, query.labels.data(), distances.data());
    EXPECT_EQ(std::fegetround(), mode);
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(distances, query.distances);
  }
}

TEST(WarmUp, HasNothingToDoWithoutDimensions) {
  const auto spy = std::make_shared<SpyBackend>();
  spy->on_search = [](const Search&) { ADD_FAILURE() << "The back end got queries with no elements"; };
  make_index({}, spy, Metric::l2)->warm_up(1, 1);
}

}  // namespace
}  // namespace nearside::test
