#include "gpu/codes/code_plan.hpp"

#include <algorithm>
#include <cmath>

#include "core/quantize/codecs.hpp"

namespace nearside::gpu {
namespace {

// Chosen limits.
constexpr size_t kCodeBatchBytes = size_t{64} << 20;  // A batch's queries, or its results.
constexpr int64_t kMinCodeBatch = 32;                 // With less room, the lists' own screen does as well.

// Estimates for Hopper.
constexpr double kMinCodeWork = 2e7;         // Stored values times queries. Less is scanned sooner than it is screened.
constexpr uint32_t kPagesPerResult = 8;      // With fewer, many pages hold several results, and are scored whole.
constexpr int64_t kStagedCodeBatch = 2'112;  // The next one comes up meanwhile, and ranking takes one wave.
constexpr int64_t kResidentCodeBatch = 9'216;
constexpr uint32_t kRankSlicesPerSm = 2;
constexpr double kValuesPerMergedKey = 8;  // Merging one key costs about as much as scanning this many values.

double stored_values(const SearchShape& shape) { return static_cast<double>(shape.rows) * shape.geometry.pitch; }

/// More slices shorten a scan, but one block merges k keys from each.
uint32_t code_slices(const SearchShape& shape, uint32_t most) {
  const auto balance = static_cast<uint32_t>(std::sqrt(stored_values(shape) / kValuesPerMergedKey / shape.k));
  return std::max(std::min({most, balance, ceil_div(shape.rows, kStripRows)}), 1U);
}

CodePlan screened_plan(const SearchShape& shape, CodeElement element, const Card& card, int64_t most) {
  const int64_t block = int64_t{kMaxQueryTiles} * tile_queries(element);
  int64_t batch = std::min(shape.queries, most);
  int64_t first = batch;
  if (most >= 2 * block && shape.queries >= 3 * block && shape.staged_query_bytes > 0) {
    first = block + shape.queries % block;  // The device starts soon, and all other batches are whole blocks.
    batch = std::min(shape.queries - first, most);
  }
  if (batch < shape.queries && batch > block) batch -= batch % block;
  const uint32_t slices = code_slices(shape, kRankSlicesPerSm * card.multiprocessors / static_cast<uint32_t>(batch));
  return {element, true, static_cast<uint32_t>(std::min(first, batch)), static_cast<uint32_t>(batch), slices};
}

}  // namespace

std::optional<CodeElement> element_of(const CodeFormat& format) {
  if (has_codec<Float16Codec>(format)) return CodeElement::f16;
  if (has_codec<Bfloat16Codec>(format)) return CodeElement::bf16;
  if (has_codec<ScalarCodec>(format) && format.bits == 8) return CodeElement::byte;
  return std::nullopt;
}

std::optional<CodePlan> plan_codes(const SearchShape& shape, CodeElement element, const Card& card, size_t room) {
  const auto fits = [&](const CodePlan& plan) { return CodeWorkspace(shape, plan, nullptr).bytes <= room; };
  if (shape.rows == 0) return std::nullopt;
  if (shape.queries == 1) {
    const CodePlan scan{.element = element, .slices = code_slices(shape, kCodeScanBlocksPerSm * card.multiprocessors)};
    return fits(scan) ? std::optional(scan) : std::nullopt;
  }
  if (card.loop != MainLoop::hopper || shape.k > shape.rows / kPageRows / kPagesPerResult ||
      stored_values(shape) * static_cast<double>(shape.queries) < kMinCodeWork) {
    return std::nullopt;
  }
  const size_t query_bytes = std::max(shape.geometry.row_bytes(), shape.staged_result_bytes);
  int64_t most = std::min({shape.queries, static_cast<int64_t>(kCodeBatchBytes / query_bytes),
                           shape.staged_query_bytes > 0 ? kStagedCodeBatch : kResidentCodeBatch});
  for (; most >= std::min(shape.queries, kMinCodeBatch); most = most * 3 / 4) {
    if (const CodePlan plan = screened_plan(shape, element, card, most); fits(plan)) return plan;
  }
  return std::nullopt;
}

CodeWorkspace::CodeWorkspace(const SearchShape& shape, const CodePlan& plan, std::byte* block) {
  BumpAllocator arena(block);
  const size_t batch = plan.batch;
  const size_t each = tile_queries(plan.element);
  const size_t padded = plan.screened ? round_up(batch, kMaxQueryTiles * each) : batch;
  staging = Staging(arena, shape, plan.first_batch, plan.batch);
  search.element = plan.element;
  search.strips = ceil_div(shape.rows, kStripRows);
  search.row_bytes = shape.geometry.pitch * (plan.element == CodeElement::byte ? 1 : 2);
  search.context.queries.vectors = arena.take<float>(batch * shape.geometry.pitch);
  search.pages = arena.take<ListedPage>(search.page_count());
  search.query_terms = arena.take<QueryTerms>(padded);
  if (plan.screened) {
    search.strip_terms = arena.take<StripTerms>(search.strips);
    search.query_codes = arena.take<uint8_t>(padded / each * search.stages() * kQueryTileBytes);
    search.bounds = arena.take<GridBounds>(batch * search.page_count());
    search.strip_bounds = arena.take<uint32_t>(batch * search.strips);
  }
  search.slices = plan.slices;
  search.keys = take_keys(arena, KeySpace::of(shape.k, kRescoreBurst), batch * plan.slices);
  search.merge_buffer = {arena.take<Key>(plan.slices > 1 ? batch * plan.slices * shape.k : 0),
                         arena.take<uint32_t>(batch * MergeBuffer::kCounters)};
  bytes = arena.used();
}

}  // namespace nearside::gpu
