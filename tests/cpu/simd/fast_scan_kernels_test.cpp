#include "cpu/simd/fast_scan_kernels.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "cpu/ivf/page_codes.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::cpu {
namespace {

/// One page of random codes, and a table of large entries, so that 16-bit sums would overflow.
void expect_plain_sums(const Kernels& kernels, int fields, int bits, Metric metric) {
  SCOPED_TRACE(join(kernels.name, " with ", fields, " fields of ", bits));
  support::Random random(fields);
  ListsView lists{.quantizer = {{CodeKind::product, 2 * fields, fields, bits}}, .metric = metric};
  std::vector<float> memory(ceil_div(lists.page_bytes(), sizeof(float)));
  Page page{reinterpret_cast<uint8_t*>(memory.data()), 0, 1};
  lists.pages = &page;
  const FastScanKernel& kernel = fast_scan_kernel(kernels, lists.quantizer);
  const PageCodes codes(kernels, lists);
  std::vector<uint8_t> code(lists.quantizer.stored_bytes());
  std::vector<uint8_t> table(FastScanKernel::table_bytes(lists.quantizer));
  for (uint8_t& entry : table) entry = static_cast<uint8_t>(255 - random.below(64));
  const FastScanQuery query{.table = table.data(), .constant = -7, .step = 0.5F};

  std::array<float, kPageRows> expected{};
  for (uint32_t row = 0; row < kPageRows; ++row) {
    for (uint8_t& byte : code) byte = static_cast<uint8_t>(random.bits());
    codes.store(code.data(), codes.first(page, row));
    if (metric == Metric::l2) expected[row] = ListsView::biases(page)[row] = static_cast<float>(row);
    expected[row] += query.constant;
    for (int field = 0; field < 8 * std::ssize(code) / bits; ++field) {
      expected[row] +=
          query.step * static_cast<float>(table[kernel.table_offset(field, bits) + field_of(code.data(), field, bits)]);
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

TEST(FastScanKernels, AllGiveThePlainSums) {
  for (const Kernels* kernels : supported_kernels()) {
    for (const int fields : {1, 4, 5, 8, 30, 64, 602, 604, 608}) {
      for (const Metric metric : {Metric::l2, Metric::inner_product}) {
        for (const int bits : {4, 8}) expect_plain_sums(*kernels, fields, bits, metric);
      }
    }
  }
}

TEST(FastScanKernels, RoundEachProductUpByLessThanAStep) {
  support::Random random(3);
  for (const Kernels* kernels : supported_kernels()) {
    for (const auto& [fields, bits] : {std::pair{5, 4}, {8, 4}, {3, 8}}) {
      const CodeFormat format{CodeKind::product, 2 * fields, fields, bits};
      const FastScanKernel& kernel = fast_scan_kernel(*kernels, format);
      std::vector<float> products(fields << bits);
      for (float& product : products) product = static_cast<float>(random.below(2'000)) - 700;
      std::vector<float> tops(fields);
      std::vector<uint8_t> table(FastScanKernel::table_bytes(format));
      const TableScale scale = kernel.round_table(kernel, format, products.data(), tops.data(), table.data());
      for (int word = 0; word < format.levels(); ++word) {
        double excess = scale.most;
        for (int field = 0; field < fields; ++field)
          excess -=
              double{scale.step} * table[kernel.table_offset(field, bits) + word] + products[(field << bits) + word];
        EXPECT_GE(excess, 0);
        EXPECT_LT(excess, 1.1 * fields * scale.step);
      }
      products[1] = NAN;
      EXPECT_EQ(kernel.round_table(kernel, format, products.data(), tops.data(), table.data()).most, INFINITY);
    }
  }
}

TEST(HammingKernels, AllCountTheBitsThatDiffer) {
  support::Random random(4);
  for (const Kernels* kernels : supported_kernels()) {
    for (const size_t bytes : {1, 7, 8, 13, 16, 32, 64, 98, 200}) {
      for (const size_t rows : {1, 19, 32}) {
        std::vector<uint8_t> query(bytes), codes(bytes * rows);
        for (auto* each : {&query, &codes}) std::ranges::generate(*each, [&] { return random.bits() & 0xFF; });
        std::vector<float> found(rows), expected(rows);
        for (size_t at = 0; at < codes.size(); ++at)
          expected[at / bytes] += static_cast<float>(std::popcount<uint8_t>(codes[at] ^ query[at % bytes]));
        kernels->hamming(query.data(), codes.data(), bytes, rows, found.data());
        EXPECT_EQ(found, expected) << kernels->name << " with " << bytes << " bytes";
      }
    }
  }
}

}  // namespace
}  // namespace nearside::cpu
