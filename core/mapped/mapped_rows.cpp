#include "core/mapped/mapped_rows.hpp"

#include <bit>
#include <cstring>

#include "core/backend/host_charge.hpp"
#include "core/backend/host_results.hpp"
#include "core/backend/ivf_totals.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/ids/masks.hpp"

namespace nearside {
namespace {

constexpr uint32_t kBlockRows = 32;      // What HostMath::distances takes at once.
constexpr int64_t kQueriesPerTile = 16;  // They share the copy of each block of a Flat index.
/// A thread is worth waking for about this many bytes of rows.
constexpr size_t kBytesPerShare = size_t{1} << 20;

void keep_least(std::vector<Key>& heap, Key key, int64_t k) {
  if (std::ssize(heap) == k) {
    if (key >= heap.front()) return;
    std::ranges::pop_heap(heap);
    heap.pop_back();
  }
  heap.push_back(key);
  std::ranges::push_heap(heap);
}

}  // namespace

MappedRows::MappedRows(std::shared_ptr<Backend> backend, int dim, Metric metric, Layout layout)
    : backend_(std::move(backend)),
      dim_(dim),
      metric_(metric),
      code_bytes_(sizeof(float) * dim),
      layout_(std::move(layout)) {}

MappedRows::MappedRows(const ListStore& model, Metric metric, bool residual, Layout layout)
    : backend_(model.centroids().backend()),
      dim_(model.encoder().format.dim),
      metric_(metric),
      code_bytes_(model.encoder().format.bytes()),
      residual_(residual),
      model_(model),
      layout_(std::move(layout)),
      charge_(charge_host(backend_, Purpose::ids, sizeof(List) * layout_.lists.size())) {}

void MappedRows::append_code(uint32_t list, uint32_t row, uint32_t key, CodedRows& to) const {
  const uint8_t* code = layout_.lists[list].codes + row * code_bytes_;
  to.lists.push_back(list);
  to.keys.push_back(key);
  to.codes.insert(to.codes.end(), code, code + code_bytes_);
}

CodedRows MappedRows::read_coded(std::span<const int64_t> keys) const {
  CodedRows rows;
  for (const int64_t key : keys) {
    const auto [list, row] = layout_.ids ? ids().place_of(key) : MappedIds::Place{0, static_cast<uint32_t>(key)};
    append_code(list, row, static_cast<uint32_t>(key), rows);
  }
  return rows;
}

std::vector<int64_t> MappedRows::list_offsets() const {
  std::vector<int64_t> offsets(size());
  for (uint32_t list = 0; list < layout_.lists.size(); ++list) {
    for (uint32_t row = 0; row < list_size(list); ++row) offsets[key_of(list, row)] = int64_t{list} << 32 | row;
  }
  return offsets;
}

void MappedRows::decode(const CodedRows& rows, float* out) const {
  if (model_) return model_->decode(rows, out);
  std::memcpy(out, rows.codes.data(), rows.codes.size());
}

void MappedRows::read(std::span<const int64_t> keys, float* out) const {
  for_each_chunk(std::ssize(keys), sizeof(float) * dim_, [&](int64_t first, int64_t count) {
    decode(read_coded(keys.subspan(first, count)), out + first * dim_);
  });
}

void MappedRows::copy_to(ListStore& store) const {
  ids().check_keys();
  uint32_t list = 0;
  uint32_t row = 0;
  store.append_coded(size(), [&] {
    CodedRows rows;
    while (list < layout_.lists.size() && rows.codes.size() < kBytesPerShare) {
      if (row < list_size(list)) {
        append_code(list, row, key_of(list, row), rows);
        ++row;
      } else {
        ++list;
        row = 0;
      }
    }
    if (!store.encoder().type->are_finite(store.encoder().format, rows.codes)) {
      fail(Status::corrupt_file, "the file is inconsistent: a vector of its lists holds NaN or infinity");
    }
    return rows;
  });
}

const ListStore& MappedRows::loaded() const {
  return loaded_.get([&] {
    ListStore store(metric_, model_->centroids(), model_->encoder(), residual_);
    copy_to(store);
    return store;
  });
}

std::vector<MappedRows::Visit> MappedRows::visits_of(const float* query, const uint32_t* mask, int64_t nprobe,
                                                     const ScanLimit& limit, const CallOptions& options) const {
  if (!model_) return {{0, list_size(0)}};
  const int64_t lists = std::ssize(layout_.lists);
  const auto nearest = [&](int64_t count) {
    std::vector<int64_t> found(count);
    Search search;
    search.queries = Rows::dense(query, 1, dim_);
    search.k = count;
    search.labels = found.data();
    search.options = options.stops();
    model_->centroids().search(search);
    std::erase(found, -1);
    return found;
  };
  std::vector<Visit> visits;
  uint64_t probed_rows = 0;
  for (const int64_t list : nearest(nprobe)) {
    visits.push_back({static_cast<uint32_t>(list), limit.share(probed_rows, list_size(list))});
    probed_rows += list_size(list);
  }
  if (mask == nullptr) return visits;

  const ProbeBudget budget = ProbeBudget::of(size(), nprobe, lists, limit);
  const uint32_t in_last_word = size() % 32 != 0 ? count_ones(mask[size() / 32] & low_bits(size() % 32)) : 0;
  const bool takes_all = count_members({mask, static_cast<size_t>(size() / 32)}) + in_last_word <= budget.all_rows;
  auto left = static_cast<int64_t>(takes_all ? size() : std::min<uint64_t>(probed_rows, budget.max_rows));
  visits.clear();
  for (const int64_t list : nearest(lists)) {
    if (left <= 0) break;
    visits.push_back({static_cast<uint32_t>(list), list_size(list)});
    for (uint32_t row = 0; row < list_size(list); ++row) left -= has_position(mask, key_of(list, row)) ? 1 : 0;
  }
  return visits;
}

void MappedRows::scan(const Search& search, int64_t first, const Dense& queries, std::span<const Visit> visits,
                      int64_t share, int64_t shares, bool both_orders, std::span<std::vector<Key>> heaps) const {
  const DefaultFloatMode mode;
  const bool floats = !model_ || (!residual_ && code_bytes_ == sizeof(float) * dim_);
  const uint32_t* common_mask = search.masks.size() == 1 || queries.count == 1 ? host_mask(search, first) : nullptr;
  std::vector<float> values(size_t{kBlockRows} * dim_);
  std::array<const float*, kBlockRows> vectors{};
  for (size_t i = 0; i < kBlockRows; ++i) vectors[i] = &values[i * dim_];
  std::array<float, kBlockRows> distances{};
  CodedRows block;
  int64_t turn = 0;
  for (const Visit& visit : visits) {
    for (uint64_t start = 0; start < visit.rows; start += kBlockRows) {
      if (turn++ % shares != share) continue;
      search.options.check_deadline();
      block.lists.clear();
      block.keys.clear();
      block.codes.clear();
      for (auto row = static_cast<uint32_t>(start); row < std::min<uint64_t>(start + kBlockRows, visit.rows); ++row) {
        const uint32_t key = both_orders ? ids().number_of({visit.list, row}) : key_of(visit.list, row);
        if (common_mask != nullptr && !has_position(common_mask, key)) continue;
        if (floats) {
          std::memcpy(&values[block.keys.size() * dim_], layout_.lists[visit.list].codes + row * code_bytes_,
                      code_bytes_);
          block.keys.push_back(key);
        } else {
          append_code(visit.list, row, key, block);
        }
      }
      if (block.keys.empty()) continue;
      if (!floats) decode(block, values.data());
      for (int64_t i = 0; i < queries.count; ++i) {
        const float* query = queries.data + i * dim_;
        if (!std::isfinite(*query)) continue;
        const uint32_t* mask = host_mask(search, first + i);
        backend_->host_math().distances(metric_, dim_, query, std::span(vectors).first(block.keys.size()),
                                        distances.data());
        for (size_t row = 0; row < block.keys.size(); ++row) {
          if (mask != nullptr && !has_position(mask, block.keys[row])) continue;
          const Key key = make_key(metric_, distances[row], block.keys[row]);
          if (std::ssize(heaps[i]) == search.k && key >> 32 > heaps[i].front() >> 32) continue;  // Not even a tie.
          keep_least(heaps[i], key, search.k);
          if (!both_orders) continue;
          const int64_t id = ids().id_at({visit.list, static_cast<uint32_t>(start + row)});
          keep_least(heaps[1], make_key(metric_, distances[row], static_cast<uint32_t>(id)), search.k);
        }
      }
    }
  }
}

void MappedRows::answer(const Search& search, int64_t query, std::span<const std::vector<Key>> best) const {
  if (!layout_.ids || search.label_kind != Labels::ids) return write_results(search, metric_, query, best[0]);
  const auto same_row = [&](Key by_number, Key by_id) {
    return static_cast<uint32_t>(ids().label(position_of(by_number))) == position_of(by_id);
  };
  const bool agree = best.size() == 2 && std::ranges::equal(best[0], best[1], same_row);
  if (!agree && ids().are_keys()) return write_results(search, metric_, query, best.back());
  write_results(search, metric_, query, best[0]);
  relabel(search.slice(query, 1), [&](uint32_t number) { return ids().label(number); });
}

void MappedRows::search(const Search& search, int64_t nprobe, const ScanLimit& limit) const {
  const auto search_tile = [&](int64_t first, const Dense& tile, bool alone) {
    // Ties go by key, and only all the ids together tell whether they are the keys. So until that is known, a query is
    // ranked both ways, which differ only for some ties.
    const bool both_orders =
        layout_.ids && !ids().knows_keys() && search.label_kind == Labels::ids && search.masks.empty();
    const int64_t orders = both_orders ? 2 : 1;
    const int64_t width = orders * tile.count;
    const std::vector<Visit> visits = visits_of(tile.data, host_mask(search, first), nprobe, limit, search.options);
    size_t bytes = 0;
    for (const Visit& visit : visits) bytes += sizeof(float) * dim_ * visit.rows;
    if (search.counted) ivf_totals().add_scan(visits.size(), bytes / sizeof(float) / dim_);
    const int64_t shares =
        alone ? std::clamp<int64_t>(static_cast<int64_t>(bytes / kBytesPerShare), 1, parallel_width()) : 1;
    std::vector<std::vector<Key>> heaps(shares * width);
    parallel_for(shares, [&](int64_t share) {
      scan(search, first, tile, visits, share, shares, both_orders, std::span(heaps).subspan(share * width, width));
    });
    for (int64_t i = 0; i < width; ++i) {
      for (int64_t share = 1; share < shares; ++share) {
        for (const Key key : heaps[share * width + i]) keep_least(heaps[i], key, search.k);
      }
      std::ranges::sort(heaps[i]);
    }
    for (int64_t i = 0; i < tile.count; ++i) answer(search, first + i, std::span(heaps).subspan(i * orders, orders));
  };
  const int64_t step = model_ ? 1 : kQueriesPerTile;
  RowSource(search.queries)
      .for_each(*backend_, 0, RowSource::NotFinite::pass, search.options, [&](int64_t first, const Dense& chunk) {
        const int64_t tiles = ceil_div(chunk.count, step);
        parallel_for(tiles, [&](int64_t tile) {
          const int64_t at = tile * step;
          search_tile(first + at, {chunk.data + at * dim_, std::min(step, chunk.count - at), dim_},
                      tiles < parallel_width());
        });
      });
}

}  // namespace nearside
