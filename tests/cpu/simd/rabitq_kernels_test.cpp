// Each instruction set's RaBitQ loops against the portable ones.
#include "cpu/simd/rabitq_kernels.hpp"

#include <gtest/gtest.h>

#include "core/quantize/quantizer.hpp"

namespace nearside::cpu {
namespace {

struct RabitqResults {
  std::vector<uint8_t> code;
  std::vector<float> decoded;
  std::array<float, kPageRows> bounds = {};
  uint32_t survivors = 0;
  std::array<int64_t, kPageRows> products = {};

  bool operator==(const RabitqResults&) const = default;
};

/// With `extreme`, every value and every bit is as large as it can be, so that a narrow sum would overflow.
RabitqResults run_rabitq(const Kernels& isa, int dim, int bits, bool extreme) {
  const RabitqKernels& kernels = rabitq_kernels(isa);
  ListsView lists;
  lists.quantizer = {Quantizer::rabitq(dim, bits, /*in_lists=*/true).format};
  const RabitqPage layout = RabitqPage::of(lists.quantizer);
  Random random(dim);
  std::vector<float> vector(dim);
  std::ranges::generate(vector, [&] { return extreme ? 1 : random.gaussian(); });
  const std::vector<float> centroid(dim, 0.25F);
  std::vector<uint32_t> words(lists.page_bytes() / sizeof(uint32_t));
  std::ranges::generate(words, [&] { return extreme ? ~0U : static_cast<uint32_t>(random.bits()); });
  auto* page = reinterpret_cast<uint8_t*>(words.data());
  for (uint32_t row = 0; row < kPageRows; ++row) layout.set_factors(page, row, {random.gaussian(), 1, 0.01F, 0, -1});

  RabitqResults results{std::vector<uint8_t>(layout.code.bytes()), std::vector<float>(dim)};
  kernels.encode(layout.code, Metric::l2, vector.data(), centroid.data(), results.code.data());
  std::vector<float> by_groups(dim);
  const uint8_t* code = results.code.data();
  kernels.decode(lists.quantizer, code, centroid.data(), results.decoded.data());
  for (int group = 0; group < layout.code.groups(); ++group) {
    layout.code.decode(layout.code.factors(code), group, code[group], layout.code.extras(code, group), centroid.data(),
                       by_groups.data());
  }
  EXPECT_EQ(results.decoded, by_groups);
  std::vector<std::byte> block(RabitqQuery::bytes(layout));
  RabitqQuery query(layout, block.data());
  kernels.prepare(lists, 0, vector.data(), centroid.data(), 1, query);
  results.survivors = kernels.scan(lists, query, page, 0, results.bounds.data());
  for (uint32_t row = 0; row < kPageRows; ++row) results.products[row] = kernels.multiply(layout, query, page, row);
  return results;
}

TEST(RabitqKernels, EveryInstructionSetGivesTheSameBits) {
  for (const int dim : {1, 8, 31, 32, 33, 96, 300, kMaxRabitqDim}) {
    for (const int bits : {1, 2, 4, 9}) {
      for (const bool extreme : {false, true}) {
        const RabitqResults wanted = run_rabitq(kPortableKernels, dim, bits, extreme);
        for (const Kernels* isa : supported_kernels()) {
          EXPECT_TRUE(run_rabitq(*isa, dim, bits, extreme) == wanted) << isa->name << ' ' << dim << ' ' << bits;
        }
      }
    }
  }
}

}  // namespace
}  // namespace nearside::cpu
