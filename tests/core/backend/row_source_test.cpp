// Reading rows a chunk ahead of their use.
#include "core/backend/row_source.hpp"

#include <gmock/gmock.h>

#include <numeric>

#include "tests/core/spy_backend.hpp"

namespace nearside {
namespace {

class ReadingAhead : public testing::Test {
 protected:
  static constexpr int kDim = 8;
  static constexpr int64_t kRows = 1'003;

  ReadingAhead() {
    std::iota(values.begin(), values.end(), 0.0F);
    backend->accounts().set_budget(Pool::device, 100'000);  // For chunks of about a hundred rows.
  }

  /// The values of all chunks. With `late`, each is read only after the next has come.
  std::vector<float> read(const RowSource& source, bool late) const {
    std::vector<float> all;
    Dense waiting;
    const auto catch_up = [&] {
      std::copy_n(waiting.data, waiting.values(), std::back_inserter(all));
      waiting = {};
    };
    const auto visit = [&](int64_t first, const Dense& chunk) {
      catch_up();
      EXPECT_EQ(first * chunk.dim, std::ssize(all));
      EXPECT_LT(chunk.count, kRows / 4);
      waiting = chunk;
      if (!late) catch_up();
    };
    source.for_each_ahead(*backend, 0, late, {}, visit, catch_up);
    return all;
  }

  std::shared_ptr<test::SpyBackend> backend = std::make_shared<test::SpyBackend>();
  std::vector<float> values = std::vector<float>(kRows * kDim);
  Rows rows = Rows::dense(values.data(), kRows, kDim);
};

TEST_F(ReadingAhead, GivesWhatOneReadDoes) {
  const std::vector<uint8_t> bytes(values.begin(), values.begin() + 251);
  std::vector<uint8_t> repeated;
  while (repeated.size() < values.size()) repeated.insert(repeated.end(), bytes.begin(), bytes.end());
  const Rows narrow{repeated.data(), kRows, kDim, Element::u8, kDim};
  Rows strided = rows;
  strided.dim = kDim - 1;
  const std::array<int32_t, 3> sources{7, -1, 2};
  const RowSource remapped = RowSource(rows).through({.matrix = {}, .sources = sources});
  for (const RowSource& source : {RowSource(rows), RowSource(narrow), RowSource(strided), remapped}) {
    std::vector<float> expected(kRows * source.dim());
    source.read(*backend, 0, {expected.data(), kRows, source.dim()}, RowSource::NotFinite::refuse, {});
    for (const bool late : {false, true}) EXPECT_EQ(read(source, late), expected) << late;
  }
}

TEST_F(ReadingAhead, NamesARowThatIsNotFinite) {
  values[900 * kDim + 3] = std::numeric_limits<float>::infinity();
  EXPECT_THAT([&] { read(rows, true); }, testing::ThrowsMessage<Error>(testing::HasSubstr("row 900 ")));
}

TEST_F(ReadingAhead, PassesOnTheFailureOfAnUpload) {
  int calls = 0;
  backend->on_change = [&] { require(++calls < 5, "the fifth call fails"); };
  EXPECT_THAT([&] { read(rows, false); }, testing::ThrowsMessage<Error>(testing::HasSubstr("fifth")));
}

}  // namespace
}  // namespace nearside
