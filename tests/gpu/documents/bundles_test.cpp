// How a screen lays its documents out. This is host arithmetic, so it needs no GPU.
#include <gmock/gmock.h>

#include "gpu/documents/document_screen.hpp"

namespace nearside::gpu {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

TEST(Bundles, TakeTheLongestDocumentsFirstAndMarkWhereTheyEnd) {
  // The lengths are 40, 3, 3, 4, 1, 1, 9, 2, 1 and 69, so the bundles have 70, 4 and 2 rows of each document.
  const std::vector<uint32_t> starts = {0, 40, 43, 46, 50, 51, 52, 61, 63, 64, 133};
  std::vector<uint32_t> documents = {0, 1, 2, 3, 4, 5, 7, 8, 9};
  const std::vector<TileMarks> marks = plan_bundles(starts, documents);
  EXPECT_THAT(documents, ElementsAre(9, 0, 1, 2, 3, 4, 5, 7, 8));
  EXPECT_THAT(marks,
              ElementsAre(FieldsAre(0, 0, 0), FieldsAre(0, 32, 0), FieldsAre(0, 64, 0b110100), FieldsAre(0, 0, 0)));
}

TEST(Bundles, OneThatFillsATileLeavesTheNextToAnother) {
  const std::vector<uint32_t> starts = {0, 32, 64, 95, 127, 128};
  std::vector<uint32_t> documents = {0, 1, 2, 3, 4};
  EXPECT_THAT(plan_bundles(starts, documents),
              ElementsAre(FieldsAre(0, 0, 0x8000), FieldsAre(1, 0, 1), FieldsAre(0, 0, 0)));
}

}  // namespace
}  // namespace nearside::gpu
