#include "cpu/simd/nibble_kernels.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "cpu/ivf/page_codes.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::cpu {
namespace {

/// One page of random codes, and a table of large entries, so that 16-bit sums would overflow.
void expect_plain_sums(const Kernels& kernels, int fields, Metric metric) {
  SCOPED_TRACE(join(kernels.name, " with ", fields, " fields"));
  support::Random random(fields);
  ListsView lists{.quantizer = {{CodeKind::product, 2 * fields, fields, 4}}, .metric = metric};
  std::vector<float> memory(ceil_div(lists.page_bytes(), sizeof(float)));
  Page page{reinterpret_cast<uint8_t*>(memory.data()), 0, 1};
  lists.pages = &page;
  const NibbleKernel& kernel = nibble_kernel(kernels, lists.quantizer);
  const PageCodes codes(kernels, lists);
  std::vector<uint8_t> code(lists.quantizer.stored_bytes());
  std::vector<uint8_t> table(32 * code.size());
  for (uint8_t& entry : table) entry = static_cast<uint8_t>(255 - random.below(64));
  const NibbleQuery query{.table = table.data(), .constant = -7, .step = 0.5F};

  std::array<float, kPageRows> expected{};
  for (uint32_t row = 0; row < kPageRows; ++row) {
    for (uint8_t& byte : code) byte = static_cast<uint8_t>(random.bits());
    codes.store(code.data(), codes.first(page, row));
    if (metric == Metric::l2) expected[row] = ListsView::biases(page)[row] = static_cast<float>(row);
    expected[row] += query.constant;
    for (int field = 0; field < 2 * std::ssize(code); ++field) {
      expected[row] +=
          query.step * static_cast<float>(table[kernel.table_offset(field) + field_of(code.data(), field, 4)]);
    }
  }
  const DirectoryEntry entry{0, ~0U};
  const float least = std::ranges::min(expected);
  PageBounds found{};
  EXPECT_EQ(kernel.scan(lists, query, &entry, &entry + 1, least - 1, found), &entry + 1);
  ASSERT_EQ(kernel.scan(lists, query, &entry, &entry + 1, least, found), &entry);
  for (uint32_t row = 0; row < kPageRows; ++row) {
    EXPECT_NEAR(found.bounds[row], expected[row], 0.01);
    EXPECT_EQ((found.rows >> row & 1) != 0, expected[row] == least);
  }
}

TEST(NibbleKernels, AllGiveThePlainSums) {
  for (const Kernels* kernels : supported_kernels()) {
    for (const int fields : {1, 5, 8, 30, 64, 602, 608}) {
      for (const Metric metric : {Metric::l2, Metric::inner_product}) expect_plain_sums(*kernels, fields, metric);
    }
  }
}

}  // namespace
}  // namespace nearside::cpu
