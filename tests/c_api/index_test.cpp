// What an index does besides a plain search: inputs, selectors, changes, ids, ranges and copies.
#include <bit>
#include <cstring>

#include "tests/c_api/harness.hpp"

namespace nearside::abi {
namespace {

using support::make_dataset;
using support::Shape;

constexpr idx_t kWide = idx_t{1} << 40;

/// The value of a finite element, from the definition of its type.
float decode(int element, uint16_t bits) {
  if (element == NEARSIDE_ELEMENT_I8) return static_cast<int8_t>(bits);
  if (element == NEARSIDE_ELEMENT_U8) return static_cast<uint8_t>(bits);
  if (element == NEARSIDE_ELEMENT_BF16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const int exponent = bits >> 10 & 31;
  const auto digits = static_cast<float>((bits & 1023) + (exponent > 0 ? 1024 : 0));
  return std::ldexp(bits >> 15 != 0 ? -digits : digits, std::max(exponent, 1) - 25);
}

/// Random vectors of one element type, with `gap` elements of all ones between them: NaN, in a floating type.
struct Encoded {
  Encoded(int element, int64_t rows, int dim, int gap, uint64_t seed) : floats(gaussian_matrix(rows, dim, seed)) {
    const size_t size = element == NEARSIDE_ELEMENT_F32 ? 4 : element < NEARSIDE_ELEMENT_I8 ? 2 : 1;
    options.element = element;
    options.row_stride = gap == 0 ? 0 : (dim + gap) * size;
    bytes.assign((rows * (dim + gap) - gap) * size, 0xFF);
    for (int64_t i = 0; i < rows * dim; ++i) {
      auto bits = std::bit_cast<uint32_t>(floats.values[i]);
      if (element != NEARSIDE_ELEMENT_F32) {
        bits &= size == 2 ? 0xBFFF : 0xFF;  // Without the top bit of the exponent, a value is finite.
        floats.values[i] = decode(element, bits);
      }
      std::memcpy(&bytes[(i + i / dim * gap) * size], &bits, size);
    }
  }

  Matrix floats;
  std::vector<uint8_t> bytes;
  Options options;
};

/// What an IDMap should hold.
struct Model {
  Matrix rows;
  Ids ids;

  void remove(const FaissIDSelector* selector) {
    Model kept{Matrix(0, rows.dim), {}};
    for (int64_t i = 0; i < rows.rows; ++i) {
      if (faiss_IDSelector_is_member(selector, ids[i]) != 0) continue;
      kept.rows.append(rows.row(i));
      kept.ids.push_back(ids[i]);
    }
    *this = std::move(kept);
  }

  void upsert(const Matrix& given, const Ids& given_ids) {
    for (int64_t i = 0; i < given.rows; ++i) {
      const int64_t at = std::ranges::find(ids, given_ids[i]) - ids.begin();
      if (at < rows.rows) {
        std::copy_n(given.row(i), rows.dim, rows.row(at));
      } else {
        rows.append(given.row(i));
        ids.push_back(given_ids[i]);
      }
    }
  }
};

/// Which of the first ten places a selector lets a search find.
Ids found_among(const FaissIndex* index, FaissIDSelector* selector) {
  Ids labels = search_among(index, points({0}), 10, selector).labels;
  std::erase(labels, -1);
  return labels;
}

class Indexes : public OnBackend {
 protected:
  /// With enough rows for both of a GPU's screens.
  static Shape screened() { return on_gpu() ? Shape{45'003, 100, 12} : Shape{5'003, 20, 12}; }

  static void expect_changes_follow_a_model(FaissIndex* index, Measure measure, const Shape& shape) {
    const Dataset data = make_dataset("clusters", shape, 1);
    Model model{data.base, Ids(shape.rows)};
    for (int64_t i = 0; i < shape.rows; ++i) model.ids[i] = kWide + 3 * i;
    const auto check = [&](Here here = Here()) {
      ASSERT_EQ(faiss_Index_ntotal(index), model.rows.rows);
      const Found truth = labelled(nearest(measure, model.rows, data.queries, 10), model.ids);
      expect_same(search(index, data.queries, 10), truth, here);
      expect_same(search(index, data.queries.slice(1, 2), 10), part_of(truth, 1, 2, 10), here);
    };
    const auto remove = [&](const Selector& selector) {
      const int64_t before = model.rows.rows;
      model.remove(selector);
      EXPECT_EQ(remove_ids(index, selector), static_cast<size_t>(before - model.rows.rows));
    };
    add(index, model.rows, model.ids);
    check();
    remove(select_ids(search(index, data.queries, 5).labels));
    check();
    Ids ids = {model.ids.back(), 7, model.ids[0], model.ids[129], -5, model.ids[shape.rows / 2]};
    upsert(index, data.queries.slice(0, 6), ids);
    model.upsert(data.queries.slice(0, 6), ids);
    check();
    remove(select_range(kWide + 400, kWide + 400 + shape.rows / 10));
    check();
    Matrix far = gaussian_matrix(100, shape.dim, 2);  // Far outside the scale of the rows that they replace.
    for (float& value : far.values) value *= 1000;
    ids.assign(model.ids.begin() + 100, model.ids.begin() + 200);
    upsert(index, far, ids);
    model.upsert(far, ids);
    check();
    remove(select_range(INT64_MIN, INT64_MAX));
    check();
    model = {data.queries, run_of(0, shape.queries)};
    add(index, model.rows, model.ids);
    check();
  }
};
NEARSIDE_ON_BOTH_BACKENDS(Indexes);

TEST_P(Indexes, TellWhatTheyAre) {
  const Index index = flat(line(3), Measure::inner_product);
  int place = 9;
  must(nearside_index_device(index, &place));
  EXPECT_EQ(place, device());
  EXPECT_EQ(faiss_GpuIndexConfig_device(reinterpret_cast<FaissGpuIndexConfig*>(static_cast<FaissIndex*>(index))),
            place);
  EXPECT_EQ(faiss_Index_d(index), 4);
  EXPECT_EQ(faiss_Index_ntotal(index), 3);
  EXPECT_EQ(faiss_Index_is_trained(index), 1);
  EXPECT_EQ(faiss_Index_metric_type(index), METRIC_INNER_PRODUCT);
  EXPECT_EQ(faiss_IndexFlat_cast(index), index);
  EXPECT_EQ(faiss_IndexIDMap_cast(index), nullptr);
  EXPECT_EQ(faiss_IndexFlat_cast(empty_index(4, Measure::cosine)), nullptr);
  EXPECT_NE(faiss_IndexIDMap_cast(empty_index(4, Measure::l2, "IDMap2,")), nullptr);
  EXPECT_EQ(faiss_IndexIDMap2_cast(empty_index(4, Measure::l2, "IDMap,")), nullptr);
}

TEST_P(Indexes, SearchWithoutDistancesOrQueries) {
  const Index index = flat(line(10));
  Ids labels(4);
  must(faiss_Index_assign(index, 2, points({2.25, 9}).row(0), labels.data(), 2));
  EXPECT_EQ(labels, (Ids{2, 3, 9, 8}));
  must(nearside_index_search(index, 1, points({5}).row(0), 4, nullptr, labels.data(), nullptr));
  EXPECT_EQ(labels, (Ids{5, 4, 6, 3}));
  EXPECT_EQ(faiss_Index_search(index, 0, nullptr, 1, nullptr, nullptr), 0);
  EXPECT_EQ(faiss_Index_add(index, 0, nullptr), 0);
  EXPECT_EQ(faiss_Index_ntotal(index), 10);
}

TEST_P(Indexes, TakeSmallInputsOfEveryTypeAndStride) {
  for (int element = NEARSIDE_ELEMENT_F32; element <= NEARSIDE_ELEMENT_U8; ++element) {
    for (const auto& [gap, measure] : {std::pair{0, Measure::l2}, {3, Measure::l2}, {1, Measure::cosine}}) {
      SCOPED_TRACE(testing::Message() << "element " << element << ", gap " << gap);
      const Encoded rows(element, 140, 37, gap, 1);
      const Encoded queries(element, 5, 37, gap, 2);
      const Index index = empty_index(37, measure);
      must(nearside_index_add(index, 140, rows.bytes.data(), nullptr, &rows.options));
      EXPECT_EQ(reconstruct(index, 0, 140), (measure == Measure::l2 ? rows.floats : unit_length(rows.floats)).values);
      Found found = blank(5, 3);
      must(nearside_index_search(index, 5, queries.bytes.data(), 3, found.distances.data(), found.labels.data(),
                                 &queries.options));
      expect_same(found, nearest(measure, rows.floats, queries.floats, 3));
    }
  }
}

TEST_P(Indexes, TakeLongStridedInputs) {
  const int64_t count = on_gpu() ? 200'001 : 9'001;
  const Encoded rows(NEARSIDE_ELEMENT_F16, count, 67, 2, 3);
  const Encoded queries(NEARSIDE_ELEMENT_I8, on_gpu() ? 5'001 : 41, 67, 5, 4);
  const Index index = empty_index(67);
  must(nearside_index_add(index, count, rows.bytes.data(), nullptr, &rows.options));
  EXPECT_TRUE(reconstruct(index, 0, count) == rows.floats.values);
  Found found = blank(queries.floats.rows, 3);
  must(nearside_index_search(index, queries.floats.rows, queries.bytes.data(), 3, found.distances.data(),
                             found.labels.data(), &queries.options));
  expect_same(found, search(index, queries.floats, 3));
  expect_same(part_of(found, 0, 8, 3), nearest(Measure::l2, rows.floats, queries.floats.slice(0, 8), 3));
}

TEST_P(Indexes, SearchOnlyWhatASelectorAllows) {
  const Index index = flat(line(10));
  const Found found = search_among(index, points({0}), 3, select_ids({9, 7, 9, 999, -4}));
  EXPECT_EQ(found.labels, (Ids{7, 9, -1}));
  EXPECT_EQ(found.distances, (Floats{49, 81, FLT_MAX}));
  EXPECT_EQ(found_among(index, select_ids({})), Ids{});
  EXPECT_EQ(found_among(index, select_range(-3, 2)), (Ids{0, 1}));
  EXPECT_EQ(found_among(index, select_range(8, INT64_MAX)), (Ids{8, 9}));
  EXPECT_EQ(found_among(index, select_range(5, 2)), Ids{});
  EXPECT_EQ(found_among(index, nullptr), run_of(0, 10));
}

TEST_P(Indexes, CombineSelectorsThatWereFreed) {
  const Index index = flat(line(10));
  Selector low = select_range(0, 5);
  Selector even = select_ids({0, 2, 4, 6, 8});
  Selector both;
  Selector either;
  Selector one;
  Selector neither;
  must(faiss_IDSelectorAnd_new(both.out<FaissIDSelectorAnd>(), low, even));
  must(faiss_IDSelectorOr_new(either.out<FaissIDSelectorOr>(), low, even));
  must(faiss_IDSelectorXOr_new(one.out<FaissIDSelectorXOr>(), low, even));
  must(faiss_IDSelectorNot_new(neither.out<FaissIDSelectorNot>(), either));
  low.reset();
  even.reset();
  EXPECT_EQ(found_among(index, both), (Ids{0, 2, 4}));
  EXPECT_EQ(found_among(index, either), (Ids{0, 1, 2, 3, 4, 6, 8}));
  EXPECT_EQ(found_among(index, one), (Ids{1, 3, 6, 8}));
  EXPECT_EQ(found_among(index, neither), (Ids{5, 7, 9}));
}

TEST_P(Indexes, ReadABitmapAfreshUnlessItIsPrepared) {
  const Index index = flat(line(10));
  uint8_t byte = 0b1000'0110;
  Selector bitmap;
  must(faiss_IDSelectorBitmap_new(bitmap.out<FaissIDSelectorBitmap>(), 1, &byte));
  const Filter filter = prepare(index, bitmap);
  EXPECT_EQ(found_among(index, bitmap), (Ids{1, 2, 7}));
  byte = 1;
  EXPECT_EQ(found_among(index, bitmap), Ids{0});
  add(index, points({50}));
  EXPECT_EQ(search(index, points({0}), 4, Filtered(filter)).labels, (Ids{1, 2, 7, -1}));
}

TEST_P(Indexes, KeepAPreparedFilterOnItsIdsThroughChanges) {
  Index index = mapped(line(100), run_of(1'000, 100));
  const Filter filter = prepare(index, select_ids({1'003, 1'050, 5'000, 9'000}));
  const auto found = [&] { return search(index, points({0}), 4, Filtered(filter)).labels; };
  EXPECT_EQ(found(), (Ids{1'003, 1'050, -1, -1}));
  remove_ids(index, select_range(1'000, 1'010));
  EXPECT_EQ(found(), (Ids{1'050, -1, -1, -1}));
  add(index, line(5'000), run_of(2'000, 5'000));
  upsert(index, points({1}), {9'000});
  EXPECT_EQ(found(), (Ids{9'000, 1'050, 5'000, -1}));
  must(faiss_Index_reset(index));
  EXPECT_EQ(found(), Ids(4, -1));
  add(index, line(2), {4, 5'000});
  EXPECT_EQ(found(), (Ids{5'000, -1, -1, -1}));
  index.reset();  // Before its filter.
}

TEST_P(Indexes, RenumberABareFlatAfterARemoval) {
  const Index index = flat(line(200));
  EXPECT_EQ(remove_ids(index, select_ids({3, 999})), 1U);
  const Found found = search(index, points({3}), 2);
  EXPECT_EQ(found.labels, (Ids{2, 3}));
  EXPECT_EQ(found.distances, (Floats{1, 1}));
  EXPECT_EQ(reconstruct(index, 198), points({199}).values);
  EXPECT_EQ(remove_ids(index, select_range(199, 300)), 0U);
}

TEST_P(Indexes, KeepTheIdsOfAnIdMapAfterARemoval) {
  for (const char* wrapper : {"IDMap,", "IDMap2,"}) {
    const Index index = mapped(line(200), run_of(0, 200), wrapper);
    EXPECT_EQ(remove_ids(index, select_ids({3, 999})), 1U);
    EXPECT_EQ(search(index, points({3}), 2).labels, (Ids{2, 4}));
    EXPECT_EQ(faiss_Index_ntotal(index), 199);
  }
}

TEST_P(Indexes, KeepEveryBitOfAnId) {
  const Ids ids = {INT64_MAX, kWide, INT64_MIN, -2, kWide + (idx_t{1} << 32)};
  const Index index = mapped(line(5), ids);
  EXPECT_EQ(search(index, points({0}), 5).labels, ids);
  EXPECT_EQ(found_among(index, select_ids({kWide, INT64_MIN, 0})), (Ids{kWide, INT64_MIN}));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(reconstruct(index, ids[i]), line(5).slice(i, 1).values);
}

TEST_P(Indexes, TakeRepeatedIds) {
  for (const char* wrapper : {"IDMap,", "IDMap2,"}) {
    const Index index = mapped(line(3), {7, 8, 7}, wrapper);
    const Found found = search(index, points({0}), 3);
    EXPECT_EQ(found.labels, (Ids{7, 8, 7}));
    EXPECT_EQ(found.distances, (Floats{0, 1, 4}));
    EXPECT_EQ(remove_ids(index, select_ids({7})), 2U);
  }
  EXPECT_EQ(reconstruct(mapped(line(3), {7, 8, 7}), 7), points({2}).values);
}

TEST_P(Indexes, UpsertIntoABareFlatByPosition) {
  const Index index = flat(line(3));
  upsert(index, points({30, 10, 40}), {3, 1, 4});
  EXPECT_EQ(reconstruct(index, 0, 5), points({0, 10, 2, 30, 40}).values);
  EXPECT_EQ(search(index, points({9}), 2).labels, (Ids{1, 2}));
}

TEST_P(Indexes, FollowAModelThroughSmallChanges) {
  expect_changes_follow_a_model(empty_index(9, Measure::l2, "IDMap2,"), Measure::l2, {700, 9, 6});
}

TEST_P(Indexes, FollowAModelThroughChanges) {
  for (const Measure measure : kMeasures) {
    const Index index = empty_index(screened().dim, measure, measure == Measure::l2 ? "IDMap," : "IDMap2,");
    expect_changes_follow_a_model(index, measure, screened());
  }
}

TEST_P(Indexes, WrapAnIndexThatTheCallerKeeps) {
  const Index inner = empty_index(4);
  Index outer;
  must(faiss_IndexIDMap2_new(outer.out(), inner));
  EXPECT_EQ(faiss_IndexIDMap2_sub_index(outer), inner);
  add(outer, line(3), {10, 20, 30});
  EXPECT_EQ(search(inner, points({2}), 1).labels, Ids{2});
  expect_refused(faiss_Index_add(inner, 1, line(1).row(0)), NEARSIDE_UNSUPPORTED, "inside another");

  idx_t* ids = nullptr;
  size_t count = 0;
  faiss_IndexIDMap2_id_map(outer, &ids, &count);
  ASSERT_EQ(Ids(ids, ids + count), (Ids{10, 20, 30}));
  ids[1] = 25;
  must(faiss_IndexIDMap2_construct_rev_map(outer));
  EXPECT_EQ(search(outer, points({1}), 1).labels, Ids{25});
  EXPECT_EQ(reconstruct(outer, 25), points({1}).values);

  outer.reset();
  add(inner, points({9}));
  EXPECT_EQ(search(inner, points({9}), 2).labels, (Ids{3, 2}));
}

TEST_P(Indexes, GiveBackTheirVectors) {
  const Matrix rows = gaussian_matrix(5'000, 13, 5);
  const Index index = flat(rows);
  EXPECT_EQ(reconstruct(index, 127, 4'000), rows.slice(127, 4'000).values);
  float* lent = nullptr;
  size_t floats = 0;
  faiss_IndexFlat_xb(index, &lent, &floats);
  EXPECT_EQ(Floats(lent, lent + floats), rows.values);

  const Matrix queries = gaussian_matrix(3, 13, 6);
  Found found = search(index, queries, 4);
  found.labels.back() = -1;
  found.distances.back() = INFINITY;
  Floats distances(12);
  must(faiss_IndexFlat_compute_distance_subset(index, 3, queries.row(0), 4, distances.data(), found.labels.data()));
  EXPECT_EQ(distances, found.distances);
}

TEST_P(Indexes, ComputeResidualsAndCodes) {
  const Index index = mapped(line(3), {10, 20, 30});
  Floats out(8);
  must(faiss_Index_compute_residual_n(index, 2, points({5, 5}).row(0), out.data(), Ids{30, 20}.data()));
  EXPECT_EQ(out, points({3, 4}).values);

  const Index cosine = empty_index(4, Measure::cosine);
  size_t size = 0;
  must(faiss_Index_sa_code_size(cosine, &size));
  ASSERT_EQ(size, 16U);
  std::vector<uint8_t> codes(2 * size);
  must(faiss_Index_sa_encode(cosine, 2, points({5, -2}).row(0), codes.data()));
  must(faiss_Index_sa_decode(cosine, 2, codes.data(), out.data()));
  EXPECT_EQ(out, points({1, -1}).values);
}

TEST_P(Indexes, FindWhatIsStrictlyWithinASmallRange) {
  const Index index = flat(line(10));
  const RangeResult result = new_range_result(3);
  must(faiss_Index_range_search(index, 3, points({0, NAN, 100}).row(0), 9, result));
  EXPECT_EQ(hits_of(result).labels, (std::vector<Ids>{{0, 1, 2}, {}, {}}));
  EXPECT_EQ(hits_of(result).distances[0], (Floats{0, 1, 4}));
  must(faiss_Index_range_search(index, 1, points({9}).row(0), 2, result));
  EXPECT_EQ(hits_of(result).labels, (std::vector<Ids>{{9, 8}, {}, {}}));

  EXPECT_EQ(range_search(flat(line(10), Measure::inner_product), points({2}), 14).labels[0], (Ids{9, 8}));
  EXPECT_EQ(range_search(index, points({0}), INFINITY).labels[0], run_of(0, 10));
  EXPECT_EQ(range_search(empty_index(4), points({0}), INFINITY).labels[0], Ids{});
}

TEST_P(Indexes, FindRangesAsThePlainLoopDoes) {
  const Shape shape = screened();
  const Dataset data = make_dataset("wide_dimensions", shape, 7);
  const Ids ids = run_of(50, shape.rows);
  const Bitmap kept(shape.rows + 50, 0.6, 8);
  for (const Measure measure : kMeasures) {
    const Index index = empty_index(shape.dim, measure, "IDMap,");
    add(index, data.base, ids);
    const auto allowed = [&](int64_t, int64_t i) { return kept.has(ids[i]); };
    const Found all = labelled(nearest(measure, data.base, data.queries, shape.rows, allowed), ids);
    for (const int64_t rank : {3, 2'500}) {
      const float radius = all.distances[rank];
      const auto within = [&](float value) { return measure == Measure::l2 ? value < radius : value > radius; };
      const Hits hits = range_search(index, data.queries, radius, Filtered(prepare(index, kept.selector())));
      for (int64_t q = 0; q < shape.queries; ++q) {
        const Found row = part_of(all, q, 1, shape.rows);
        const Found truth = part_of(row, 0, 1, std::ranges::count_if(row.distances, within));
        EXPECT_EQ(hits.labels[q], truth.labels) << "query " << q;
        EXPECT_EQ(hits.distances[q], truth.distances) << "query " << q;
      }
    }
  }
}

TEST_P(Indexes, MakeIndependentCopiesWithTheSameAnswers) {
  const Dataset data = make_dataset("gaussian", screened(), 9);
  const Ids ids = run_of(kWide, data.base.rows);
  Index source = new_index(NEARSIDE_DEVICE_CPU, nullptr, data.base.dim, Measure::cosine, "IDMap2,");
  add(source, data.base, ids);
  const Found truth = labelled(nearest(Measure::cosine, data.base, data.queries, 10), ids);

  Index placed;
  must(on_gpu() ? faiss_index_cpu_to_gpu(resources, 0, source, placed.out())
                : nearside_index_copy(placed.out(), source, NEARSIDE_DEVICE_CPU, resources));
  must(faiss_Index_reset(source));
  expect_same(search(placed, data.queries, 10), truth);
  Index clone;
  Index back;
  must(faiss_clone_index(placed, clone.out()));
  must(faiss_index_gpu_to_cpu(placed, back.out()));
  remove_ids(placed, select_ids(truth.labels));
  placed.reset();
  for (const auto& [copy, expected] : {std::pair{&clone, device()}, {&back, NEARSIDE_DEVICE_CPU}}) {
    int place = 9;
    must(nearside_index_device(*copy, &place));
    EXPECT_EQ(place, expected);
    expect_same(search(*copy, data.queries, 10), truth);
    EXPECT_EQ(reconstruct(*copy, kWide + 77), unit_length(data.base.slice(77, 1)).values);
  }
}

TEST(Placement, AutoTakesAGpuIfThereIsOneAndOtherwiseLogsWhyNot) {
  const Resources resources = new_resources();
  std::string log;
  const auto record = [](void* text, int, const char* message) { *static_cast<std::string*>(text) += message; };
  must(nearside_resources_set_log(resources, record, &log));
  const Index index = new_index(NEARSIDE_DEVICE_AUTO, resources, 4, Measure::l2);
  must(nearside_resources_set_log(resources, nullptr, nullptr));
  int place = 9;
  must(nearside_index_device(index, &place));
  EXPECT_EQ(place, gpu_count() > 0 ? 0 : NEARSIDE_DEVICE_CPU);
  EXPECT_EQ(log.find("CPU") != std::string::npos, gpu_count() == 0) << log;

  log.clear();
  add(new_index(NEARSIDE_DEVICE_AUTO, resources, 4, Measure::l2), line(10));
  EXPECT_EQ(log, "");
}

}  // namespace
}  // namespace nearside::abi
