// The part of ListStore that codes vectors and searches.
#include <array>
#include <charconv>
#include <numeric>

#include "core/backend/unfit_value.hpp"
#include "core/ids/masks.hpp"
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
  const bool overlaps = backend().device() != Backend::kCpu;  // A chunk is visited while it finds the next one's lists.
  std::function<void()> waiting;
  const size_t more_bytes = code_bytes +
                            (encoder().is_product() ? encoder().format.fields * encoder().format.codeword_bytes() : 0) +
                            kSlotBytes;
  const auto catch_up = [&] {
    if (waiting) std::exchange(waiting, {})();
  };
  const auto code = [&](int64_t first, const Dense& x) {
    const Temporary<int64_t> labels(backend(), table_.count() > 1 ? x.count : 0, options);
    if (labels.data() != nullptr && chosen.empty()) {
      centroids().search({.queries = x.rows(), .k = 1, .labels = labels.data(), .masks = {}, .options = options});
    } else if (labels.data() != nullptr) {
      backend().copy(labels.data(), &chosen[first], sizeof(int64_t) * x.count, options);
    }
    catch_up();
    const Temporary<uint8_t> codes(backend(), x.count * code_bytes, options);
    std::vector<int64_t> lists(x.count);
    const TileStore::Pinned pinned = centroids().pin(/*outlives_call=*/false);
    const StoreView* bases = model_->view.residual ? &pinned.view : nullptr;
    if (const auto at = backend().lists().encode(
            {model_->view.quantizer, x, bases, labels.data(), range, codes.data(), lists, model_->view.metric},
            options)) {
      const bool as_given = source.direct() != nullptr && !source.direct()->unit_length;
      throw UnfitValue(first + static_cast<int64_t>(*at / x.dim),
                       join(", column ", *at % x.dim, " of x", as_given ? "" : ", once transformed,", " is ",
                            text_of(download(backend(), x.data + *at, 1, options)[0]),
                            codes_residuals() ? " away from its centroid, and this index codes that residual; " : "; ",
                            encoder().type->value_range_text()));
    }
    options.check_deadline();
    const uint8_t* coded = code_bytes > 0 ? codes.data() : reinterpret_cast<const uint8_t*>(x.data);
    waiting = [&visit, first, codes, coded, found = std::move(lists)] { visit(first, found, coded); };
    if (!overlaps) catch_up();
  };
  source.for_each_ahead(backend(), more_bytes, /*keep_previous=*/overlaps && code_bytes == 0, options, code, catch_up);
}

void ListStore::encode(const RowSource& source, const std::function<void(int64_t, const CodedRows&)>& visit,
                       const CallOptions& options) const {
  CodedRows rows;  // One for all chunks, since new memory is slow to touch.
  const auto fetch = [&](int64_t first, const std::vector<int64_t>& lists, const uint8_t* codes) {
    rows.lists = lists;
    rows.codes.resize(lists.size() * model_->view.quantizer.bytes());
    backend().copy(rows.codes.data(), codes, rows.codes.size(), options);
    visit(first, rows);
  };
  for_each_coded(source, {}, value_range(), options, fetch);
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

ListStore::Pinned ListStore::pin(bool outlives_call) const {
  Pinned pinned{centroids().pin(outlives_call), {model_->view, {}}};
  pinned.lists.centroids = pinned.centroids.view;
  pinned.tables = table_.pin(pinned.lists.view, outlives_call);
  return pinned;
}

ListScan ListStore::scan_of(uint32_t nprobe, const ScanLimit& limit, bool probes_on) const {
  ListScan scan{.rows = static_cast<uint32_t>(size_ + table_.dead()),
                .keys = static_cast<uint32_t>(keys_),
                .probes = nprobe,
                .max_pages = table_.max_pages(nprobe),
                .limit = probes_on ? ScanLimit() : limit,
                .pages = table_.pool().used(),
                .entries = table_.directory_size()};
  if (probes_on) scan.budget = ProbeBudget::of(size_, nprobe, table_.count(), limit);
  return scan;
}

void ListStore::run(const Search& search, ListScan scan, std::span<const int64_t> chosen) const {
  const Temporary<int64_t> resident(backend(), chosen.size(), search.options);
  if (!chosen.empty()) backend().copy(resident.data(), chosen.data(), chosen.size_bytes(), search.options);
  scan.chosen = resident.data();
  backend().lists().search(pin(search.may_outlive_call()).lists, scan, search);
}

std::vector<uint32_t> ListStore::selected_sizes(const RowMask& mask, const CallOptions& options) const {
  const std::vector<uint32_t> copied =
      download(backend(), mask.resident, mask.resident != nullptr ? mask_words(keys_) : 0, options);
  const uint32_t* words = mask.resident != nullptr ? copied.data() : mask.host;
  std::vector<uint32_t> sizes(table_.count());
  Reader reader(*this);
  for (CodedRows rows; !(rows = reader.next(size_, /*with_codes=*/false)).lists.empty(); options.check_deadline()) {
    for (size_t i = 0; i < rows.keys.size(); ++i) sizes[rows.lists[i]] += has_position(words, rows.keys[i]) ? 1 : 0;
  }
  return sizes;
}

std::vector<int64_t> ListStore::lists_for(const Search& search, const ListScan& scan) const {
  const bool probes_on = scan.budget.max_rows > 0;
  const size_t width = probes_on ? table_.count() : scan.probes;
  std::vector<int64_t> ordered(search.queries.count * width);
  centroids().search({.queries = search.queries,
                      .k = static_cast<int64_t>(width),
                      .labels = ordered.data(),
                      .options = search.options});
  if (!probes_on) return ordered;

  const std::vector<uint32_t> selected = selected_sizes(search.masks[0], search.options);
  const bool takes_all = std::reduce(selected.begin(), selected.end()) <= scan.budget.all_rows;
  size_t longest = 1;
  for (int64_t query = 0; query < search.queries.count; ++query) {
    const std::span own = std::span(ordered).subspan(query * width, width);
    if (own[0] < 0) continue;
    int64_t left = 0;
    for (const int64_t list : own.first(scan.probes)) left += list_size(list);
    left = takes_all ? size_ : std::min<int64_t>(left, scan.budget.max_rows);
    size_t taken = 0;
    for (size_t i = 0; i < width && left > 0; ++i) {
      left -= selected[own[i]];
      if (selected[own[i]] > 0) own[taken++] = own[i];
    }
    std::ranges::fill(own.subspan(taken), -1);
    longest = std::max(longest, taken);
  }
  for (size_t i = 0; i < search.queries.count * longest; ++i) ordered[i] = ordered[i / longest * width + i % longest];
  ordered.resize(search.queries.count * longest);
  return ordered;
}

void ListStore::search_lists(const Search& search, int64_t nprobe, const ScanLimit& limit, uint32_t ht,
                             std::span<const int64_t> chosen) const {
  const auto probed = static_cast<uint32_t>(std::min<int64_t>(nprobe, table_.count()));
  const bool limited = limit.rows < static_cast<uint64_t>(size_ + table_.dead());
  const bool may_probe_on = chosen.empty() && (probed < table_.count() || limited);
  const auto words_of = [](const RowMask& mask) { return mask.resident != nullptr ? mask.resident : mask.host; };
  const auto is_masked = [&](const RowMask& mask) { return words_of(mask) != nullptr; };
  // A limit may stop a query with no mask within a list, which a budget cannot. And lists_for() takes one mask.
  const auto differ = [&](const RowMask& a, const RowMask& b) {
    return ht > 0 ? words_of(a) != words_of(b) : limited && is_masked(a) != is_masked(b);
  };
  if (may_probe_on && std::ranges::adjacent_find(search.masks, differ) != search.masks.end()) {
    for (auto first = search.masks.begin(); first != search.masks.end();) {
      const auto end =
          std::find_if(first, search.masks.end(), [&](const RowMask& mask) { return differ(*first, mask); });
      search_lists(search.slice(first - search.masks.begin(), end - first), nprobe, limit, ht);
      first = end;
    }
    return;
  }
  const ListScan scan =
      scan_of(probed, limited ? limit : ScanLimit(), may_probe_on && std::ranges::any_of(search.masks, is_masked));
  if (ht == 0) return run(search, scan, chosen);

  const size_t max_lists = scan.budget.max_rows > 0 ? table_.count() : probed;
  chunks_of(backend(), search.queries.count, max_lists * kSlotBytes).for_each([&](int64_t first, int64_t count) {
    const Search part = search.slice(first, count);
    const std::vector<int64_t> found = chosen.empty() ? lists_for(part, scan) : std::vector<int64_t>();
    const std::span lists = chosen.empty() ? std::span(found) : chosen.subspan(first * probed, count * probed);
    const auto width = static_cast<uint32_t>(lists.size() / count);
    ListScan given = scan_of(width, scan.limit, /*probes_on=*/false);
    chunks_of(backend(), count, width * (sizeof(float) * dim() + kSlotBytes)).for_each([&](int64_t at, int64_t some) {
      const std::span own = lists.subspan(at * width, some * width);
      const std::vector<uint8_t> codes = query_codes(part.slice(at, some), own);
      const Temporary<uint8_t> resident(backend(), codes.size(), search.options);
      backend().copy(resident.data(), codes.data(), codes.size(), search.options);
      given.hamming = {ht, resident.data()};
      run(part.slice(at, some), given, own);
    });
  });
}

}  // namespace nearside
