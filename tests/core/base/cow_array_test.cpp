#include "core/base/cow_array.hpp"

#include <gtest/gtest.h>

#include <random>

namespace nearside {
namespace {

struct ModelledArray {
  CowArray<uint32_t> array;
  std::vector<uint32_t> model;
};

std::vector<uint32_t> items_of(const CowArray<uint32_t>& array) {
  std::vector<uint32_t> items(array.size());
  array.read(0, items);
  return items;
}

TEST(CowArray, CopiesKeepTheirItemsAndDifferOnlyWhereTheySay) {
  std::mt19937 random(1);
  std::vector<ModelledArray> copies(4);
  for (uint32_t step = 1; step < 600; ++step) {
    ModelledArray& own = copies[random() % copies.size()];
    auto& array = own.array;
    auto& model = own.model;
    const ModelledArray& other = copies[random() % copies.size()];
    if (const auto kind = random() % 6; kind == 0) {
      array = other.array;
      model = other.model;
    } else if (kind == 1 || model.empty()) {
      model.resize(random() % (size_t{1} << random() % 18));
      array.resize(model.size());
    } else if (const size_t at = random() % model.size(); kind == 2) {
      const size_t count = std::min<size_t>(random() % 700, model.size() - at);
      array.fill(at, count, [&](size_t i) { return model[i] = step + static_cast<uint32_t>(i); });
    } else {
      array.edit(at) = model[at] = step;
      array.push_back(model.emplace_back(step));
    }
    for (const ModelledArray& each : copies) ASSERT_EQ(items_of(each.array), each.model) << step;

    std::vector<uint32_t> patched = other.model;
    patched.resize(std::min(model.size(), patched.size()));
    array.for_each_difference(other.array, [&, &source = model](size_t first, size_t count) {
      std::copy_n(&source[first], count, &patched[first]);
    });
    ASSERT_TRUE(std::equal(patched.begin(), patched.end(), model.begin())) << step;
    ASSERT_TRUE(!array.shares_all_with(other.array) || model == other.model);
  }
}

TEST(CowArray, AnEditCopiesOnePage) {
  CowArray<uint32_t> array;
  array.resize(1'000'000);
  EXPECT_EQ(array.find(5), nullptr);
  array.fill(0, array.size(), [](size_t i) { return static_cast<uint32_t>(i); });
  const CowArray<uint32_t> before = array;
  EXPECT_TRUE(array.shares_all_with(before));
  array.edit(777'777) = 0;
  size_t differing = 0;
  array.for_each_difference(before, [&](size_t /*first*/, size_t count) { differing += count; });
  EXPECT_EQ(differing, 8);
  EXPECT_EQ(before[777'777], 777'777);
}

TEST(CowArray, KeepsTheValuesOfAWideItemTogether) {
  CowArray<int> array(300);
  array.resize(40);
  for (int i = 0; i < 40; ++i) std::fill_n(&array.edit(i), 300, i);
  for (int i = 0; i < 40; ++i) EXPECT_EQ(std::count(array.find(i), array.find(i) + 300, i), 300);
}

}  // namespace
}  // namespace nearside
