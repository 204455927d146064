// RaBitQ codes, alone and under IVF, and the quick rotation in front of them.
#include <cstring>
#include <numeric>
#include <span>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

class Rabitq : public OnTrained {};
NEARSIDE_ON_BOTH_BACKENDS(Rabitq);

/// Clusters away from the origin.
Dataset clustered_rows(int64_t rows, int dim, int64_t queries) {
  Dataset data{gaussian_matrix(rows, dim, 1), gaussian_matrix(queries, dim, 2)};
  Random random(3);
  support::reshape::around_centres(data, random, 12, 0.8F);
  support::reshape::scale_and_shift(data, 2, 1);
  return data;
}

std::vector<uint8_t> standalone_codes(const FaissIndex* index, const Matrix& rows) {
  size_t bytes = 0;
  must(faiss_Index_sa_code_size(index, &bytes));
  std::vector<uint8_t> codes(bytes * rows.rows);
  must(faiss_Index_sa_encode(index, rows.rows, rows.row(0), codes.data()));
  return codes;
}

/// The papers' estimate of a distance, in float64, from the bits of a code and the row itself.
double estimate_of(Measure measure, int bits, const uint8_t* code, const float* row, const float* query,
                   const std::vector<double>& centre) {
  const auto dim = static_cast<int>(centre.size());
  const auto bit = [&](int at) { return code[at / 8] >> at % 8 & 1; };
  double squares = 0;
  double with_row = 0;
  double with_query = 0;
  double known = 0;
  for (int i = 0; i < dim; ++i) {
    int level = bit(i);
    for (int j = bits - 2; j >= 0; --j) level = 2 * level + bit(8 * ((dim + 7) / 8 + 12) + i * (bits - 1) + j);
    const double point = level - ((1 << bits) - 1) / 2.0;
    const double r = row[i] - centre[i];
    const double p = query[i] - centre[i];
    squares += r * r;
    with_row += point * r;
    with_query += point * p;
    known += measure == Measure::l2 ? r * r + p * p : (query[i] + r) * centre[i];
  }
  const double product = squares * with_query / with_row;
  return measure == Measure::l2 ? std::max(known - 2 * product, 0.0) : known + product;
}

TEST_P(Rabitq, ADistanceIsThePapersEstimateOrABoundThatIsWorse) {
  for (const int dim : {1, 7, 33, 96, 200}) {
    const Dataset data = clustered_rows(300, dim, 3);
    std::vector<double> centre(dim);
    for (size_t i = 0; i < data.base.values.size(); ++i) centre[i % dim] += data.base.values[i] / 300.0;
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      for (int bits = 1; bits <= 9; ++bits) {
        SCOPED_TRACE(testing::Message() << dim << " dimensions, " << bits << " bits, L2 " << (measure == Measure::l2));
        const Index index = filled("RaBitQ" + std::to_string(bits), data.base, measure);
        const std::vector<uint8_t> codes = standalone_codes(index, data.base);
        const Found found = search(index, data.queries, 300);
        const double rounding = 0.003 * dim;
        int equal = 0;
        for (size_t i = 0; i < found.labels.size(); ++i) {
          const int64_t row = found.labels[i];
          const double wanted = estimate_of(measure, bits, &codes[row * codes.size() / 300], data.base.row(row),
                                            data.queries.row(static_cast<int64_t>(i / 300)), centre);
          const double worse = (found.distances[i] - wanted) * (measure == Measure::l2 ? 1 : -1);
          ASSERT_GE(worse, -rounding);
          equal += worse <= rounding ? 1 : 0;
        }
        EXPECT_GE(equal, 850);
      }
    }
  }
}

TEST_P(Rabitq, EachBitHalvesTheErrorOfAReconstruction) {
  const Matrix rows = gaussian_matrix(200, 100, 1);
  double before = 2;
  for (int bits = 1; bits <= 9; ++bits) {
    const double error = squared_error(vectors_of(filled("RR,IVF2,RaBitQ" + std::to_string(bits), rows)), rows);
    EXPECT_LT(error, before / 3) << bits << " bits";
    before = error;
  }
}

TEST_P(Rabitq, RecallGrowsWithTheBits) {
  const Dataset data = clustered_rows(4'000, 128, 100);
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    const Found truth = nearest(measure, data.base, data.queries, 10);
    for (const auto& [bits, least] : {std::pair{"", 0.25}, {"2", 0.55}, {"4", 0.82}, {"8", 0.92}}) {
      const Index index = filled(std::string("RR,IVF16,RaBitQ") + bits, data.base, measure);
      adjust(index, "nprobe=16");
      EXPECT_GE(recall(search(index, data.queries, 10), truth), least) << bits;
    }
  }
}

TEST_P(Rabitq, DroppingRowsByTheirSignsChangesNoAnswer) {
  const Dataset data = clustered_rows(6'000, 70, 80);
  for (const std::string description : {"RaBitQ", "RR,RaBitQ3", "IVF9,RaBitQ2", "RR,IVF9,RaBitQ9"}) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(description);
      const Index index = filled(description, data.base, measure);
      if (description.find("IVF") != std::string::npos) adjust(index, "nprobe=5");
      const Found all = search(index, data.queries, 6'000);
      for (const int64_t k : {1, 10, 100, 700}) {
        expect_same(search(index, data.queries, k), part_of(all, 0, 80, k));
        expect_same(search(index, data.queries.slice(7, 1), k), part_of(all, 7, 1, k));
      }
    }
  }
}

TEST_P(Rabitq, AFilterOrARemovalLeavesTheOtherRowsInTheirOrder) {
  const Dataset data = clustered_rows(5'000, 40, 50);
  for (const double share : {0.5, 0.01}) {
    const Index index = filled("IVF7,RaBitQ4", data.base, Measure::inner_product);
    adjust(index, "nprobe=7");
    const Found all = search(index, data.queries, 5'000);
    const Bitmap kept(5'000, share, 5);
    Found wanted(50, 10);
    for (int64_t query = 0; query < 50; ++query) {
      for (int64_t from = query * all.k, to = query * 10; to < (query + 1) * 10; ++from) {
        if (!kept.has(all.labels[from])) continue;
        wanted.distances[to] = all.distances[from];
        wanted.labels[to++] = all.labels[from];
      }
    }
    expect_same(search_among(index, data.queries, 10, kept.selector()), wanted);
    Ids others = run_of(0, 5'000);
    std::erase_if(others, [&](idx_t id) { return kept.has(id); });
    remove_ids(index, select_ids(others));
    expect_same(search(index, data.queries, 10), wanted);
    must(nearside_index_trim(index));
    expect_same(search(index, data.queries, 10), wanted);
  }
}

TEST_P(Rabitq, ARangeSearchGivesTheRowsThatASearchPutsWithinIt) {
  const Dataset data = clustered_rows(2'000, 48, 1);
  const Index index = filled("RaBitQ5", data.base);
  const Found best = search(index, data.queries, 301);
  Ids hits = range_search(index, data.queries, best.distances[300]).labels[0];
  EXPECT_TRUE(std::ranges::is_permutation(hits, std::span(best.labels).first(300)));
}

TEST_P(Rabitq, EqualRowsComeInTheOrderOfTheirIdsAndABadQueryFindsNothing) {
  Matrix rows(3'000, 64);
  std::ranges::fill(rows.values, 2.0F);
  const Index index = filled("RR,RaBitQ4", rows);
  Matrix queries = gaussian_matrix(40, 64, 1);
  queries.row(1)[5] = NAN;
  const Found found = search(index, queries, 5);
  EXPECT_EQ(part_of(found, 0, 1, 5).labels, run_of(0, 5));
  EXPECT_EQ(part_of(found, 1, 1, 5).labels, Ids(5, -1));
  EXPECT_EQ(part_of(found, 39, 1, 5).labels, run_of(0, 5));
}

TEST_P(Rabitq, EveryFormOfFileGivesTheSameAnswersAndTheSameFileAgain) {
  const Dataset data = clustered_rows(700, 67, 20);
  for (const std::string front : {"", "RR,IVF5,", "IDMap2,IVF5,"}) {
    for (const std::string code : {"RaBitQ", "RaBitQ6", "RaBitQfs", "RaBitQfs3_96"}) {
      SCOPED_TRACE(front + code);
      const Index index = filled(front + code, data.base, Measure::inner_product);
      const std::string bytes = bytes_of(index);
      const Index again = from_bytes(bytes);
      expect_same(search(again, data.queries, 10), search(index, data.queries, 10));
      EXPECT_TRUE(bytes_of(again) == bytes);
      for (const Index& empty : {untrained(front + code, 67), trained(front + code, data.base)}) {
        EXPECT_TRUE(bytes_of(from_bytes(bytes_of(empty))) == bytes_of(empty));
      }
    }
  }
}

TEST_P(Rabitq, WhatItCannotHoldIsRefused) {
  Index index;
  const auto make = [&](const char* description, int dim) {
    return nearside_index_new(index.out(), dim, description, METRIC_L2, device(), resources);
  };
  expect_invalid(make("RaBitQ0", 8), "from 1 to 9");
  expect_invalid(make("IVF4,RaBitQ10", 8), "from 1 to 9");
  expect_invalid(make("RaBitQfs2_48", 8), "multiple of 32");
  expect_refused(make("RaBitQ", 8'193), NEARSIDE_UNSUPPORTED, "at most 8192 dimensions");

  index = filled("RaBitQ2", line(10));
  expect_invalid(faiss_Index_add(index, 2, points({1, 1e17F}).row(0)), "RaBitQ holds values from");
  EXPECT_EQ(faiss_Index_ntotal(index), 10);

  constexpr size_t kFirstFactor = 37 + 28 + 8 + 1;  // After the header, the quantizer, a count and the signs.
  std::string bytes = bytes_of(index);
  std::memset(&bytes[kFirstFactor], 0xFF, sizeof(float));
  Index damaged;
  expect_refused(read_bytes(bytes, damaged, device(), resources), NEARSIDE_CORRUPT_FILE, "NaN or infinity");
}

TEST_P(Rabitq, TheQuickRotationKeepsDistancesAndSpreadsEveryAxis) {
  for (const int dim : {64, 65, 96, 127, 384}) {
    Matrix axes(dim, dim);
    for (int i = 0; i < dim; ++i) axes.row(i)[i] = 1;
    const Index index = filled("RR,Flat", axes);
    EXPECT_LT(squared_error(vectors_of(index), axes), 1e-13) << dim;  // Undone by the matrix's transpose.
    Floats rotated(axes.values.size());
    std::memcpy(rotated.data(), standalone_codes(index, axes).data(), sizeof(float) * rotated.size());
    const double sizes = std::transform_reduce(rotated.begin(), rotated.end(), 0.0, std::plus(),
                                               [](float value) { return std::abs(value); });
    EXPECT_NEAR(sizes / dim / std::sqrt(dim), 0.8, 0.02) << dim;  // That of a normal variable.
  }
}

TEST_P(Rabitq, BothDevicesGiveTheSameCodesAndAnswers) {
  if (!on_gpu()) GTEST_SKIP() << "The GPU's run compares the two.";
  struct Case {
    const char* description;
    int dim;
    int64_t rows;
  };
  for (const Case& shape : {Case{"RR,IVF40,RaBitQ4", 96, 60'000}, Case{"L2norm,RR,IVF40,RaBitQ", 384, 9'000},
                            Case{"IVF40,RaBitQ9", 35, 9'000}, Case{"RR,IVF40,RaBitQ2", 770, 5'000},
                            Case{"RR,IVF40,RaBitQ3", 2'100, 2'000}, Case{"IVF40,RaBitQ7", 8'192, 600}}) {
    const char* description = shape.description;
    const int64_t rows = shape.rows;
    const Dataset data = clustered_rows(rows, shape.dim, 150);
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(testing::Message() << description << ", L2 " << (measure == Measure::l2));
      const Index here = trained(description, data.base.slice(0, 600), measure);
      const Index host = copy_to(here, NEARSIDE_DEVICE_CPU, resources);
      const auto each = [&](auto change) {
        change(here);
        change(host);
      };
      const auto compare = [&] {
        for (const int64_t count : {1, 5, 150}) {
          const Matrix queries = data.queries.slice(0, count);
          for (const int64_t k : {10, 100, 300}) expect_same(search(here, queries, k), search(host, queries, k));
          for (const double share : {0.4, 0.01}) {
            const Bitmap kept(rows, share, 1);
            expect_same(search_among(here, queries, 10, kept.selector()),
                        search_among(host, queries, 10, kept.selector()));
          }
        }
      };
      each([&](FaissIndex* index) { add(index, data.base); });
      EXPECT_TRUE(bytes_of(here) == bytes_of(host));
      EXPECT_EQ(reconstruct(here, 0, 50), reconstruct(host, 0, 50));
      for (const char* settings : {"nprobe=40", "nprobe=6,max_codes=333", "max_codes=0"}) {
        each([&](FaissIndex* index) { adjust(index, settings); });
        compare();
      }
      each([&](FaissIndex* index) { remove_ids(index, Bitmap(rows, 0.3, 2).selector()); });
      compare();
    }
  }
}

}  // namespace
}  // namespace nearside::abi
