// Bad input gets a code and a message that names the cause, and changes nothing.
#include "tests/c_api/harness.hpp"

namespace nearside::abi {
namespace {

constexpr idx_t kMostK = 16'777'216;

template <typename To, typename From, void (*Free)(From*)>
To* mistaken_for(const Owned<From, Free>& handle) {
  return reinterpret_cast<To*>(static_cast<From*>(handle));
}

/// Two indexes of ten vectors, which must be as they were when the test ends.
class BadInput : public OnBackend {
 protected:
  void SetUp() override {
    OnBackend::SetUp();
    if (resources == nullptr) return;
    bare = flat(line(10));
    map = mapped(line(10), run_of(100, 10));
  }

  void TearDown() override {
    if (map == nullptr) return;
    const Found truth = nearest(Measure::l2, line(10), points({0, 7.25}), 11);
    expect_same(search(bare, points({0, 7.25}), 11), truth);
    expect_same(search(map, points({0, 7.25}), 11), labelled(truth, run_of(100, 10)));
    EXPECT_EQ(faiss_Index_ntotal(bare), 10);
    EXPECT_EQ(faiss_Index_ntotal(map), 10);
    EXPECT_EQ(reconstruct(map, 100, 10), line(10).values);
    bare.reset();
    map.reset();
    OnBackend::TearDown();
  }

  int search_with(const nearside_call_options& options, idx_t n = 1) {
    return nearside_index_search(bare, n, x, 1, distances, labels, &options);
  }

  Index bare;
  Index map;
  float x[16] = {};
  float distances[4] = {};
  idx_t labels[4] = {};
};
NEARSIDE_ON_BOTH_BACKENDS(BadInput);

TEST_P(BadInput, NullPointers) {
  expect_invalid(faiss_Index_add(nullptr, 1, x), "index is NULL");
  expect_invalid(faiss_Index_add(bare, 1, nullptr), "x is NULL");
  expect_invalid(faiss_Index_add_with_ids(map, 1, x, nullptr), "xids is NULL");
  expect_invalid(nearside_index_upsert(map, 1, x, nullptr, nullptr), "ids is NULL");
  expect_invalid(faiss_Index_search(bare, 1, nullptr, 1, distances, labels), "x is NULL");
  expect_invalid(faiss_Index_search(bare, 1, x, 1, nullptr, labels), "distances is NULL");
  expect_invalid(faiss_Index_search(bare, 1, x, 1, distances, nullptr), "labels is NULL");
  expect_invalid(faiss_Index_range_search(bare, 1, x, 1, nullptr), "result is NULL");
  expect_invalid(faiss_Index_remove_ids(bare, nullptr, nullptr), "sel is NULL");
  expect_invalid(faiss_Index_reconstruct(bare, 0, nullptr), "recons is NULL");
  expect_invalid(faiss_clone_index(bare, nullptr), "p_out is NULL");
  expect_invalid(nearside_index_new(nullptr, 4, "Flat", METRIC_L2, device(), resources), "p_index is NULL");
  expect_invalid(nearside_index_new(Index().out(), 4, nullptr, METRIC_L2, device(), resources), "description is NULL");
  expect_invalid(nearside_filter_new(Filter().out(), bare, nullptr), "selector is NULL");
  expect_invalid(nearside_index_submit(bare, 1, x, 1, distances, labels, nullptr, nullptr), "p_request is NULL");
  expect_invalid(nearside_index_submit_with_callback(bare, 1, x, 1, distances, labels, nullptr, nullptr, nullptr),
                 "callback is NULL");
  expect_invalid(nearside_request_wait(nullptr), "request is NULL");
  expect_invalid(nearside_resources_statistics(resources, nullptr), "statistics is NULL");
  expect_invalid(faiss_IDSelectorBatch_new(Selector().out<FaissIDSelectorBatch>(), 1, nullptr), "indices is NULL");
  EXPECT_EQ(faiss_Index_ntotal(nullptr), 0);
  expect_invalid(nearside_last_status(), "index is NULL");
}

TEST_P(BadInput, NegativeAndOverflowingSizes) {
  for (const idx_t n : {idx_t{-1}, INT64_MIN, idx_t{1} << 32, idx_t{1} << 62, INT64_MAX}) {
    const std::string is = " is " + std::to_string(n);
    expect_invalid(faiss_Index_add(bare, n, x), "n" + is);
    expect_invalid(faiss_Index_train(bare, n, x), "n" + is);
    expect_invalid(nearside_index_upsert(map, n, x, labels, nullptr), "n" + is);
    expect_invalid(faiss_Index_search(bare, n, x, 1, distances, labels), "n" + is);
    expect_invalid(faiss_Index_reconstruct_n(bare, 0, n, x), "ni" + is);
    expect_invalid(nearside_index_reserve(bare, n), "n" + is);
    expect_invalid(nearside_index_estimate(bare, n, nullptr, nullptr), "n" + is);
    expect_invalid(nearside_index_warm_up(bare, n, 1), "n" + is);
    expect_invalid(faiss_IndexFlatL2_new_with(Index().out(), n), "d" + is);
  }
  expect_invalid(faiss_Index_add(bare, 3'999'999'995, x), "4000000000");
  expect_invalid(faiss_Index_reconstruct_n(bare, INT64_MAX, 2, x), "i0 + ni");
  expect_invalid(nearside_index_warm_up(bare, 1'000'000, 1'000), "limit");
  expect_invalid(nearside_index_set_queue_limit(bare, 0), "calls is 0");
  expect_invalid(nearside_resources_set_budget(resources, 3, 1), "memory is 3");
}

TEST_P(BadInput, KOutsideItsLimits) {
  for (const idx_t k : {idx_t{0}, idx_t{-1}, kMostK + 1, (idx_t{1} << 32) + 1}) {
    const int code = faiss_Index_search(bare, 1, x, k, distances, labels);
    EXPECT_EQ(code, FAISS_EXCEPT);
    expect_invalid(code, "k is " + std::to_string(k) + "; it must be from 1 to 16777216");
  }
}

TEST_P(BadInput, HandlesOfTheWrongKind) {
  const Selector selector = select_range(0, 1);
  expect_invalid(faiss_Index_add(mistaken_for<FaissIndex>(selector), 1, x), "an id selector; it must be an index");
  expect_invalid(faiss_Index_reset(mistaken_for<FaissIndex>(resources)), "it must be an index");
  expect_invalid(faiss_Index_remove_ids(bare, mistaken_for<FaissIDSelector>(map), nullptr), "is an index");
  expect_invalid(
      faiss_Index_search_with_params(bare, 1, x, 1, mistaken_for<FaissSearchParameters>(selector), distances, labels),
      "it must be search parameters");
  expect_invalid(nearside_index_copy(Index().out(), bare, device(), mistaken_for<FaissGpuResourcesProvider>(map)),
                 "is an index");
  expect_invalid(faiss_Index_reset(reinterpret_cast<FaissIndex*>(labels)), "not a Nearside handle");
  expect_invalid(faiss_IndexIDMap2_construct_rev_map(bare), "not an IDMap2");
  expect_invalid(faiss_IndexFlat_compute_distance_subset(map, 1, x, 1, distances, labels), "not a Flat index");
  faiss_IDSelector_free(mistaken_for<FaissIDSelector>(bare));
  expect_invalid(nearside_last_status(), "it must be an id selector");
}

TEST_P(BadInput, RowsThatAreNotFinite) {
  for (const float value : {NAN, INFINITY, -INFINITY}) {
    Matrix rows = line(1'000);
    rows.row(777)[3] = value;
    rows.row(900)[0] = value;
    expect_invalid(faiss_Index_add(bare, 1'000, rows.row(0)), "row 777");
    expect_invalid(faiss_Index_add_with_ids(map, 1'000, rows.row(0), run_of(0, 1'000).data()), "row 777");
    expect_invalid(nearside_index_upsert(map, 3, rows.row(775), Ids{100, 5, 109}.data(), nullptr), "row 2");
  }
  Options options;
  options.element = NEARSIDE_ELEMENT_F16;
  const uint16_t halves[8] = {0, 0, 0, 0, 0, 0x7C00, 0, 0};
  expect_invalid(nearside_index_add(bare, 2, halves, nullptr, &options), "row 1");
  expect_invalid(faiss_Index_range_search(bare, 1, x, NAN, new_range_result(1)), "radius is NaN");
}

TEST_P(BadInput, IdsThatCannotBe) {
  expect_refused(faiss_Index_add_with_ids(bare, 1, x, labels), NEARSIDE_UNSUPPORTED, "IDMap");
  expect_refused(faiss_Index_add(map, 1, x), NEARSIDE_UNSUPPORTED, "add_with_ids");
  expect_invalid(nearside_index_upsert(map, 3, x, Ids{101, 4, 101}.data(), nullptr), "both 101");
  expect_invalid(nearside_index_upsert(bare, 2, x, Ids{1, 11}.data(), nullptr), "id 11");
  expect_invalid(faiss_Index_reconstruct(bare, 10, x), "id 10");
  expect_invalid(faiss_Index_reconstruct(bare, -1, x), "id -1");
  expect_invalid(faiss_Index_reconstruct_n(map, 108, 3, x), "id 110");
  expect_invalid(faiss_IndexFlat_compute_distance_subset(bare, 1, x, 1, distances, Ids{10}.data()), "10");
  expect_refused(faiss_Index_reconstruct(mapped(line(1), {0}, "IDMap,"), 0, x), NEARSIDE_UNSUPPORTED, "IDMap2");
  expect_invalid(faiss_IndexIDMap_new(Index().out(), bare), "holds 10 vectors");
  expect_invalid(faiss_Index_range_search(bare, 2, x, 1, new_range_result(1)), "made for 1");
}

TEST_P(BadInput, OptionsThatMakeNoSense) {
  const auto changed = [](const std::function<void(Options&)>& change) {
    Options options;
    change(options);
    return options;
  };
  expect_invalid(search_with(nearside_call_options{}), "options.size is 0");
  expect_invalid(search_with(changed([](Options& o) { o.element = 5; })), "element is 5");
  expect_invalid(search_with(changed([](Options& o) { o.row_stride = 12; })), "row_stride is 12");
  expect_invalid(search_with(changed([](Options& o) { o.row_stride = 18; })), "row_stride is 18");
  expect_invalid(search_with(changed([](Options& o) { o.row_stride = size_t{1} << 62; }), 4), "row_stride");
  expect_invalid(search_with(changed([&](Options& o) { o.stream = x; })), "use_stream");
  expect_invalid(search_with(changed([](Options& o) { o.filter_count = 1; })), "filters is NULL");
  expect_invalid(search_with(changed([](Options& o) { o.filter_count = 2; }), 3), "filter_count is 2");
  expect_invalid(nearside_index_add(bare, 1, reinterpret_cast<char*>(x) + 1, nullptr, nullptr), "aligned");

  const Selector selector = select_range(0, 5);
  expect_invalid(search_with(Filtered(prepare(map, selector))), "another index");
  const Filter filter = prepare(bare, selector);
  Filtered both(filter);
  expect_invalid(nearside_index_add(bare, 1, x, nullptr, &both), "for searches");
  const Parameters parameters = parameters_of(selector);
  both.params = parameters;
  expect_invalid(search_with(both), "not both");
}

TEST_P(BadInput, OptionsOfALaterVersionUnlessTheirNewFieldsAreZero) {
  struct {
    Options known;
    int64_t later = 0;
  } options;
  options.known.size = sizeof options;
  EXPECT_EQ(search_with(options.known), NEARSIDE_OK);
  options.later = 1;
  expect_refused(search_with(options.known), NEARSIDE_UNSUPPORTED, "this version lacks");
}

TEST_P(BadInput, ADeadlineThatHasPassed) {
  Options options;
  options.timeout_ns = -1;
  expect_refused(search_with(options), NEARSIDE_DEADLINE_PASSED, "deadline");
  expect_refused(nearside_index_add(bare, 1, x, nullptr, &options), NEARSIDE_DEADLINE_PASSED, "deadline");
  expect_refused(nearside_index_upsert(map, 1, x, Ids{105}.data(), &options), NEARSIDE_DEADLINE_PASSED, "deadline");
  expect_refused(nearside_index_range_search(bare, 1, x, 1, new_range_result(1), &options), NEARSIDE_DEADLINE_PASSED,
                 "deadline");
  options.timeout_ns = INT64_MAX;
  EXPECT_EQ(search_with(options), NEARSIDE_OK);
}

TEST_P(BadInput, IndexesThatCannotBeMade) {
  FaissIndex* out = bare;
  const auto make = [&](int d, const char* description, FaissMetricType metric) {
    return nearside_index_new(&out, d, description, metric, device(), resources);
  };
  expect_invalid(make(0, "Flat", METRIC_L2), "d is 0");
  expect_invalid(make(65'537, "Flat", METRIC_L2), "65536");
  expect_invalid(make(4, "Flat", static_cast<FaissMetricType>(99)), "metric is 99");
  expect_refused(make(4, "SQ8", METRIC_L1), NEARSIDE_UNSUPPORTED, "metric is 2");
  for (const std::string description : {"", "flat", "NNDescent32", "Flat,", "IDMap", "IDMap,IDMap,Flat"}) {
    expect_refused(make(4, description.c_str(), METRIC_L2), NEARSIDE_UNSUPPORTED, '"' + description + '"');
  }
  EXPECT_EQ(out, bare);

  Index shapeless;
  must(faiss_IndexFlat_new(shapeless.out()));
  expect_invalid(faiss_Index_add(shapeless, 1, x), "d = 0");
}

TEST_P(BadInput, ADeviceThatIsNotThere) {
  const int missing = gpu_count();
  const std::string number = std::to_string(missing);
  FaissIndex* out = bare;
  expect_refused(nearside_index_new(&out, 4, "Flat", METRIC_L2, missing, resources), NEARSIDE_NO_DEVICE, number);
  expect_refused(nearside_index_copy(&out, map, missing, nullptr), NEARSIDE_NO_DEVICE, number);
  expect_refused(faiss_index_cpu_to_gpu(resources, missing, bare, &out), NEARSIDE_NO_DEVICE, number);
  expect_invalid(nearside_index_copy(&out, map, -3, resources), "device is -3");
  expect_invalid(faiss_index_cpu_to_gpu(resources, -1, bare, &out), "device is -1");
  EXPECT_EQ(out, bare);
  nearside_device_facts facts{};
  facts.size = sizeof facts;
  expect_refused(nearside_device_describe(missing, &facts), NEARSIDE_NO_DEVICE, number);
}

TEST_P(BadInput, LongTextIsCutBetweenCharactersAndKeepsTheCause) {
  const auto expect_whole_characters = [] {
    const std::string_view message = nearside_last_message();
    EXPECT_EQ(std::ranges::count(message, '\xC3'), std::ranges::count(message, '\xA9')) << message;
  };
  std::string accents;
  for (int i = 0; i < 700; ++i) accents += "é";
  Owned<FaissParameterSpace, faiss_ParameterSpace_free> space;
  must(faiss_ParameterSpace_new(space.out()));
  Index index;
  for (const std::string& text : {accents, "x" + accents, accents + "x"}) {
    expect_refused(faiss_index_factory(index.out(), 4, text.c_str(), METRIC_L2), NEARSIDE_UNSUPPORTED, "should be");
    expect_whole_characters();
    expect_invalid(faiss_ParameterSpace_set_index_parameter(space, bare, text.c_str(), 1), "does not apply");
    expect_whole_characters();
    expect_refused(faiss_read_index_fname(text.c_str(), 0, index.out()), NEARSIDE_IO_ERROR, "File name too long");
    expect_whole_characters();
  }
}

TEST_P(BadInput, ReadingVectorsBeforeTraining) {
  Index index;
  must(nearside_index_new(index.out(), 4, "PCA2,Flat", METRIC_L2, device(), resources));
  expect_invalid(faiss_Index_reconstruct(index, 0, x), "not trained");
  expect_invalid(faiss_Index_reconstruct_n(index, 0, 2, x), "not trained");
  expect_invalid(faiss_Index_compute_residual(index, x, distances, 0), "not trained");
}

TEST_P(BadInput, GivesEachThreadItsOwnMessage) {
  side_by_side(32, [&](int thread) {
    EXPECT_EQ(nearside_last_status(), NEARSIDE_OK);
    for (int round = 0; round < 32; ++round) {
      const idx_t k = -1 - 32 * thread - round;
      const int code = faiss_Index_search(bare, 1, x, k, distances, labels);
      EXPECT_EQ(search(bare, points({3}), 1).labels, Ids{3});  // Success leaves the message.
      expect_invalid(code, "k is " + std::to_string(k) + ";");
    }
  });
}

}  // namespace
}  // namespace nearside::abi
