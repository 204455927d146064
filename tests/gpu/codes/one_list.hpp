// A data set as one list of codes, whose pages a test lays out itself, and whose kernels it runs one at a time.
#pragma once

#include "core/quantize/codecs.hpp"
#include "gpu/codes/code_plan.hpp"
#include "tests/gpu/flat/one_batch.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::gpu {

/// Its pages lie in reverse order amid bytes that read as NaN, its keys run backwards, and every 11th row is dead.
class OneList {
 public:
  /// `centre` is each value of the centroid. Values that the code cannot hold become the nearest that it can.
  OneList(std::shared_ptr<Gpu> gpu, const support::Matrix& base, std::string_view code, Metric metric, float centre = 0)
      : rows(base.rows, base.dim),
        gpu_(std::move(gpu)),
        backend_(backend_of(*gpu_)),
        centroid_(TileStore::of(backend_, Rows::dense(std::vector(base.dim, centre).data(), 1, base.dim), metric)),
        pinned_(centroid_.pin(/*outlives_call=*/false)) {
    Quantizer quantizer = *Quantizer::scalar(base.dim, code);
    if (quantizer.trained_size() > 0) quantizer.trained = ranges_of(base, centre);
    const std::vector<float> tables = quantizer.tables();
    const QuantizerView host{quantizer.format, tables.data()};
    std::vector<uint8_t> codes(base.rows * host.bytes());
    std::vector<float> residual(base.dim);
    for (int64_t row = 0; row < base.rows; ++row) {
      uint8_t* own = &codes[row * host.bytes()];
      for (int i = 0; i < base.dim; ++i) residual[i] = base.row(row)[i] - centre;
      for (int at = 0; at < static_cast<int>(host.bytes()); ++at)
        own[at] = encode_byte(host, residual.data(), nullptr, at);
      for (int i = 0; i < base.dim; ++i) rows.row(key_of(row))[i] = decode_value(host, own, i) + centre;
    }
    std::vector<float> origin(host.pitch());
    if (metric == Metric::l2) std::fill_n(origin.begin(), base.dim, centre);
    lists.centroids = pinned_.view;
    lists.view.quantizer = {quantizer.format, resident(tables)};
    lists.view.metric = metric;
    lists.view.residual = true;
    lists.view.origin = resident(origin);
    lists.view.centroid_norm = length_from(double{centre} * centre * base.dim);
    place(codes);
  }

  /// Also the place in the list of a key.
  int64_t key_of(int64_t place) const { return rows.rows - 1 - place; }
  static bool is_live(int64_t place) { return place % 11 != 7; }
  support::Measure measure() const {
    return lists.view.metric == Metric::l2 ? support::Measure::l2 : support::Measure::inner_product;
  }

  /// As an index would search it.
  support::Found search(const support::Matrix& queries, int64_t k, std::span<const RowMask> masks = {}) const {
    support::Found found(queries.rows, k);
    ListScan scan;
    scan.rows = scan.keys = static_cast<uint32_t>(rows.rows);
    scan.max_pages = ceil_div(scan.rows, kPageRows);
    backend_->lists().search(lists, scan,
                             {.queries = Rows::dense(queries.row(0), queries.rows, queries.dim),
                              .k = k,
                              .distances = found.distances.data(),
                              .labels = found.labels.data(),
                              .masks = masks});
    return found;
  }

  /// Prepares and screens one batch, whatever the planner would do.
  CodeSearch screen(const support::Matrix& queries, uint32_t k, uint32_t slices) {
    const auto count = static_cast<uint32_t>(queries.rows);
    const SearchShape shape{Geometry::of(rows.dim), static_cast<uint32_t>(rows.rows), count, k};
    const CodePlan plan{*element_of(lists.view.quantizer), true, count, count, slices};
    const std::vector scratch(CodeWorkspace(shape, plan, nullptr).bytes, std::byte{0xFF});
    CodeSearch search = CodeWorkspace(shape, plan, resident(scratch)).search;
    search.lists = lists.view;
    search.context.store = lists.centroids;
    search.context.queries.count = count;
    const Rows source = Rows::dense(resident(queries.values), count, rows.dim);
    Lease lease = gpu_->lease();
    launch_prepare_codes(queue_of(lease), search, source, /*with_pages=*/true);
    launch_screen_codes(queue_of(lease), search, gpu_->card.multiprocessors);
    lease.finish();
    return search;
  }

  support::Found rank(CodeSearch search) {
    support::Found found(search.context.queries.count, search.keys.k);
    ResultView& results = search.context.results;
    results.distances = {resident(found.distances), search.keys.k};
    results.labels = {resident(found.labels), search.keys.k};
    Lease lease = gpu_->lease();
    launch_rank_codes(queue_of(lease), search, search.slices > 1 ? kMaxCodeRankThreads : 64);
    lease.finish();
    found.distances = read(results.distances.data, found.distances.size());
    found.labels = read(results.labels.data, found.labels.size());
    return found;
  }

  template <typename T>
  std::vector<T> read(const T* device, size_t count) const {
    std::vector<T> host(count);
    backend_->copy(host.data(), device, count * sizeof(T), {});
    return host;
  }

  support::Matrix rows;  ///< As they decode, by key.
  Lists lists;

 private:
  static std::vector<float> ranges_of(const support::Matrix& base, float centre) {
    std::vector<float> ranges(size_t{2} * base.dim);
    for (int i = 0; i < base.dim; ++i) {
      float least = base.row(0)[i];
      float most = least;
      for (int64_t row = 0; row < base.rows; ++row) {
        least = std::min(least, base.row(row)[i]);
        most = std::max(most, base.row(row)[i]);
      }
      ranges[i] = least - centre;
      ranges[base.dim + i] = most - least;
    }
    return ranges;
  }

  template <typename T>
  T* resident(const std::vector<T>& host) {
    if (host.empty()) return nullptr;
    std::byte* device = memory_.emplace_back(gpu_->allocate(sizeof(T) * host.size(), Purpose::scratch)).data();
    backend_->copy(device, host.data(), sizeof(T) * host.size(), {});
    return reinterpret_cast<T*>(device);
  }

  void place(const std::vector<uint8_t>& codes) {
    const auto count = static_cast<uint32_t>(rows.rows);
    std::vector<Page> pages(ceil_div(count, kPageRows));
    std::vector<DirectoryEntry> directory(1 + pages.size());
    uint8_t* data = resident(std::vector<uint8_t>(pages.size() * lists.view.page_bytes(), 0xFF));
    for (size_t page = 0; page < pages.size(); ++page) {
      pages[page] = {data + page * lists.view.page_bytes(), 0, 0};
      directory[1 + page] = {static_cast<uint32_t>(pages.size() - 1 - page), ~0U};
    }
    std::vector<uint32_t> slots(count);
    std::vector<uint32_t> keys(count);
    for (uint32_t at = 0; at < count; ++at) {
      DirectoryEntry& entry = directory[1 + at / kPageRows];
      if (!is_live(at)) entry.live ^= 1U << at % kPageRows;
      slots[at] = entry.page * kPageRows + at % kPageRows;
      keys[at] = static_cast<uint32_t>(key_of(at));
    }
    lists.view.heads = resident(std::vector{ListHead{1, count}});
    lists.view.directory = resident(directory);
    lists.view.pages = resident(pages);
    lists.view.keys = resident(std::vector(pages.size() * kPageRows, ~0U));
    backend_->lists().place(lists, {.codes = resident(codes), .slots = slots, .keys = keys}, {});
  }

  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<Backend> backend_;
  TileStore centroid_;
  TileStore::Pinned pinned_;
  std::vector<DeviceMemory> memory_;
};

}  // namespace nearside::gpu
