// The part of ListStore that codes vectors and searches.
#include <array>
#include <charconv>

#include "core/backend/unfit_value.hpp"
#include "core/lists/list_store.hpp"

namespace nearside {
namespace {

/// With as many digits as tell it from its neighbours.
std::string text_of(float value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace

bool ListStore::codes_residuals() const { return model_->view.residual && model_->view.centroid_norm > kMinLength; }

std::optional<ValueRange> ListStore::value_range() const {
  std::optional<ValueRange> range = encoder().type->value_range();
  if (range && codes_residuals()) range->whole_numbers = false;  // Centroids are seldom whole.
  // Only a residual from a centroid that is too long to screen can overflow.
  if (!range && codes_residuals() && model_->view.centroid_norm > kMaxLength)
    range = ValueRange{-FLT_MAX, FLT_MAX, false};
  return range;
}

void ListStore::for_each_coded(const RowSource& source, std::span<const int64_t> chosen,
                               const std::optional<ValueRange>& range, const CallOptions& options,
                               const CodedVisit& visit) const {
  const size_t code_bytes = encoder().is_float32() ? 0 : model_->view.quantizer.bytes();
  const size_t more_bytes = code_bytes + (encoder().is_product() ? model_->view.quantizer.fields : 0) + kSlotBytes;
  source.for_each(backend(), more_bytes, RowSource::NotFinite::refuse, options, [&](int64_t first, const Dense& x) {
    const Temporary<int64_t> labels(backend(), table_.count() > 1 ? x.count : 0, options);
    if (labels.data() != nullptr && chosen.empty()) {
      centroids().search({.queries = x.rows(), .k = 1, .labels = labels.data(), .masks = {}, .options = options});
    } else if (labels.data() != nullptr) {
      backend().copy(labels.data(), &chosen[first], sizeof(int64_t) * x.count, options);
    }
    const Temporary<uint8_t> codes(backend(), x.count * code_bytes, options);
    std::vector<int64_t> lists(x.count);
    const TileStore::Pinned pinned = centroids().pin(/*outlives_call=*/false);
    const StoreView* bases = model_->view.residual ? &pinned.view : nullptr;
    if (const auto at = backend().lists().encode(
            {model_->view.quantizer, x, bases, labels.data(), range, codes.data(), lists}, options)) {
      const bool as_given = source.direct() != nullptr && !source.direct()->unit_length;
      throw UnfitValue(first + static_cast<int64_t>(*at / x.dim),
                       join(", column ", *at % x.dim, " of x", as_given ? "" : ", once transformed,", " is ",
                            text_of(download(backend(), x.data + *at, 1, options)[0]),
                            codes_residuals() ? " away from its centroid, and this index codes that residual; " : "; ",
                            encoder().type->value_range_text()));
    }
    options.check_deadline();
    visit(first, lists, code_bytes > 0 ? codes.data() : reinterpret_cast<const uint8_t*>(x.data));
  });
}

void ListStore::encode(const RowSource& source, const std::function<void(int64_t, const CodedRows&)>& visit) const {
  for_each_coded(source, {}, value_range(), {},
                 [&](int64_t first, const std::vector<int64_t>& lists, const uint8_t* codes) {
                   visit(first, {lists, {}, download(backend(), codes, lists.size() * model_->view.quantizer.bytes())});
                 });
}

void ListStore::decode(const CodedRows& rows, float* out) const {
  const size_t code_bytes = model_->view.quantizer.bytes();
  const Chunks chunks = chunks_of(backend(), std::ssize(rows.lists), sizeof(float) * dim() + code_bytes + kSlotBytes);
  const Temporary<int64_t> labels(backend(), chunks.size());
  const Temporary<uint8_t> codes(backend(), chunks.size() * code_bytes);
  const Temporary<float> vectors(backend(), chunks.size() * dim());
  const TileStore::Pinned pinned = centroids().pin(/*outlives_call=*/false);
  chunks.for_each([&](int64_t first, int64_t count) {
    backend().copy(labels.data(), &rows.lists[first], sizeof(int64_t) * count, {});
    backend().copy(codes.data(), &rows.codes[first * code_bytes], count * code_bytes, {});
    backend().lists().decode(model_->view.quantizer, codes.data(), model_->view.residual ? &pinned.view : nullptr,
                             labels.data(), {vectors.data(), count, dim()});
    backend().copy(out + first * dim(), vectors.data(), sizeof(float) * count * dim(), {});
  });
}

std::vector<uint8_t> ListStore::query_codes(const Search& search, std::span<const int64_t> lists) const {
  const CallOptions& options = search.options;
  const int64_t probes = std::ssize(lists) / search.queries.count;
  std::vector<float> queries(search.queries.count * dim());
  RowSource(search.queries)
      .for_each(backend(), 0, RowSource::NotFinite::pass, options, [&](int64_t first, const Dense& x) {
        backend().copy(&queries[first * dim()], x.data, sizeof(float) * x.values(), options);
      });
  // A probe with no list, as each of a query with NaN is, gets a code that nothing reads.
  std::vector<float> repeated(lists.size() * dim());
  std::vector<int64_t> homes(lists.size());
  for (int64_t i = 0; i < std::ssize(lists); ++i) {
    if (lists[i] < 0) continue;
    homes[i] = lists[i];
    std::ranges::replace_copy_if(
        std::span(queries).subspan(i / probes * dim(), dim()), &repeated[i * dim()],
        [](float value) { return !std::isfinite(value); }, 0.0F);
  }
  const size_t bytes = model_->view.quantizer.bytes();
  std::vector<uint8_t> codes(lists.size() * bytes);
  for_each_coded(Rows::dense(repeated.data(), std::ssize(lists), dim()), homes, std::nullopt, options,
                 [&](int64_t first, const std::vector<int64_t>& some, const uint8_t* made) {
                   backend().copy(&codes[first * bytes], made, some.size() * bytes, options);
                 });
  return codes;
}

void ListStore::scan(const Search& search, uint32_t nprobe, const ScanLimit& limit, std::span<const int64_t> chosen,
                     const HammingFilter& hamming) const {
  const Temporary<int64_t> resident(backend(), chosen.size(), search.options);
  if (!chosen.empty()) backend().copy(resident.data(), chosen.data(), chosen.size_bytes(), search.options);
  const TileStore::Pinned pinned = centroids().pin(search.may_outlive_call());
  Lists lists{model_->view, pinned.view};
  const auto tables = table_.pin(lists.view, search.may_outlive_call());
  const ListScan what{static_cast<uint32_t>(size_ + table_.dead()),
                      static_cast<uint32_t>(keys_),
                      nprobe,
                      table_.max_pages(nprobe),
                      limit,
                      resident.data(),
                      hamming};
  backend().lists().search(lists, what, search);
}

void ListStore::search_lists(const Search& search, int64_t nprobe, const ScanLimit& limit, uint32_t ht,
                             std::span<const int64_t> chosen) const {
  const auto probed = static_cast<uint32_t>(std::min<int64_t>(nprobe, table_.count()));
  if (ht == 0) return scan(search, probed, limit, chosen, {});
  const size_t query_bytes = probed * (sizeof(float) * dim() + kSlotBytes);
  chunks_of(backend(), search.queries.count, query_bytes).for_each([&](int64_t first, int64_t count) {
    const Search part = search.slice(first, count);
    std::vector<int64_t> lists(count * probed);
    if (chosen.empty()) {
      Search nearest;
      nearest.queries = part.queries;
      nearest.k = probed;
      nearest.labels = lists.data();
      nearest.options = search.options;
      centroids().search(nearest);
    } else {
      std::copy_n(&chosen[first * probed], lists.size(), lists.begin());
    }
    const std::vector<uint8_t> codes = query_codes(part, lists);
    const Temporary<uint8_t> resident(backend(), codes.size(), search.options);
    backend().copy(resident.data(), codes.data(), codes.size(), search.options);
    scan(part, probed, limit, lists, {ht, resident.data()});
  });
}

}  // namespace nearside
