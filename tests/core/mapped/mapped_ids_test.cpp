// What the ids of a mapped index cost, by its accounts.
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "core/durable/named_files.hpp"
#include "cpu/backend.hpp"
#include "tests/core/line.hpp"

namespace nearside::test {
namespace {

struct MappedCase {
  const char* description;
  int64_t first_id;  ///< Vector i has this plus i.
};

void PrintTo(const MappedCase& each, std::ostream* out) { *out << each.description << " from " << each.first_id; }

class MappedLine : public testing::TestWithParam<MappedCase> {
 protected:
  ~MappedLine() override { std::filesystem::remove(path_); }

  /// It has accounts of its own.
  std::shared_ptr<Index> mapped(int64_t size) const {
    const auto new_backend = [] { return cpu::make_backend(std::make_shared<Accounts>()); };
    const auto index = make_index(parse_description(GetParam().description, 1), new_backend(), Metric::l2);
    const Labels ids = counting(GetParam().first_id, size);
    index->train(rows_of(counting(0.0F, 200)), {});
    index->add(rows_of(counting(0.0F, size)), ids[0] != 0 ? ids.data() : nullptr, {});
    save_index(*index, path_, Holds::floats, {});
    return load_index(path_, new_backend(), Holds::floats, {}, {.map = true});
  }
  static size_t peak_bytes(const Index& index) {
    return index.backend()->accounts().usage(Pool::host, Purpose::ids).peak;
  }
  static Labels ids_of(Labels vectors) {
    for (int64_t& id : vectors) id += GetParam().first_id;
    return vectors;
  }

 private:
  const std::string path_ = std::filesystem::temp_directory_path() / join("nearside-mapped-", getpid());
};

TEST_P(MappedLine, OpensAndSearchesInMemoryThatDoesNotGrowWithItsRows) {
  const auto bytes_for = [&](int64_t size) {
    const std::shared_ptr<Index> index = mapped(size);
    EXPECT_EQ(nearest(*index, 10.25F, 3), ids_of({10, 11, 9}));
    EXPECT_EQ(nearest(*index, 10.5F, 3), ids_of({10, 11, 9}));  // Ties that the file and the ids settle alike.
    EXPECT_EQ(index->statistics().rows, size);
    return peak_bytes(*index);
  };
  EXPECT_EQ(bytes_for(300), bytes_for(20'000));
}

TEST_P(MappedLine, ThreadsThatFindIdsAtOnceShareOneSetOfTables) {
  const auto bytes_for = [&](int threads) {
    const std::shared_ptr<Index> index = mapped(20'000);
    const int64_t id = GetParam().first_id + 15;
    const auto use = [&] {
      EXPECT_EQ(nearest(*index, 10, 1), ids_of({10}));
      EXPECT_EQ(nearest(*index, 10, 1, {range(id, id + 5), {}}), Labels{id});
      float vector = 0;
      index->read([&](const Engine& engine) { engine.reconstruct(Labels{id}, &vector); });
      EXPECT_EQ(vector, 15);
    };
    for (std::vector<std::jthread> running; std::ssize(running) < threads;) running.emplace_back(use);
    return peak_bytes(*index);
  };
  EXPECT_EQ(bytes_for(8), bytes_for(1));
}

INSTANTIATE_TEST_SUITE_P(Kinds, MappedLine,
                         testing::Values(MappedCase{"Flat", 0}, MappedCase{"IDMap2,Flat", 1000},
                                         MappedCase{"IVF4,Flat", 0}, MappedCase{"IVF4,Flat", 7},
                                         MappedCase{"IVF4,Flat", int64_t{1} << 40},
                                         MappedCase{"IDMap2,IVF4,Flat", 1000}));

}  // namespace
}  // namespace nearside::test
