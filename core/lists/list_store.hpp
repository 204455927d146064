#pragma once

#include "core/base/snapshot_members.hpp"
#include "core/lists/list_table.hpp"
#include "core/quantize/quantizer.hpp"
#include "core/store/tile_store.hpp"

namespace nearside {

/// Some rows of the lists, on the host.
struct CodedRows {
  std::vector<int64_t> lists;
  std::vector<uint32_t> keys;
  std::vector<uint8_t> codes;
};

/// Coded rows, each in the list of its best centroid.
class ListStore final : public RowStore {
 public:
  /// The centroids are a plain store on the back end. Their own metric picks the lists.
  ListStore(Metric metric, const TileStore& centroids, Quantizer encoder, bool residual);
  /// For codes with no coarse quantizer: one list, around the origin, or around RaBitQ's centre.
  static ListStore with_one_list(const std::shared_ptr<Backend>& backend, Metric metric, Quantizer encoder);
  /// At most this, with the centroids, once `rows` are reserved.
  static Footprint footprint(Backend& backend, Metric metric, int64_t lists, const Quantizer& encoder, int64_t rows);

  const TileStore& centroids() const { return model_->centroids; }
  const Quantizer& encoder() const { return model_->encoder; }
  /// The number of live rows.
  int64_t size() const { return size_; }
  uint32_t list_size(uint32_t list) const { return table_.live_rows(list); }
  std::vector<uint32_t> list_sizes() const;
  /// The live rows that a mask keeps in each list.
  std::vector<uint32_t> selected_sizes(const RowMask& mask, const CallOptions& options) const;

  /// Like encode(), it throws UnfitValue if the code cannot hold a row.
  void write(const RowSource& source, std::span<const int64_t> keys, const CallOptions& options) override {
    write_to_lists(source, keys, {}, options);
  }
  /// `chosen`, unless empty, has a list for each row, in place of that of its best centroid.
  void write_to_lists(const RowSource& source, std::span<const int64_t> keys, std::span<const int64_t> chosen,
                      const CallOptions& options);
  /// Appends what `next` gives until it gives no rows: `expected` in all, unless that is 0. Their keys are new.
  void append_coded(int64_t expected, const std::function<CodedRows()>& next);
  /// Appends rows under the next keys.
  void append_coded(CodedRows rows);
  /// Fills an empty store from one with the same centroids and quantizer. Each row's key becomes its position.
  void append_from(const ListStore& other, const RowKeys& keys);
  void erase(std::span<const int64_t> keys) override;
  void compact_keys(const RowKeys& keys) override;
  /// Gives the row with each key the one at that index of `keys`, which has each key once.
  void permute_keys(std::span<const int64_t> keys);
  bool wants_merge(MergeGoal goal) const override;
  bool merge(MergeGoal goal) override;
  void clear() override;
  void reserve(int64_t rows) override { table_.reserve(rows); }

  /// Goes through the live rows in the order of the lists.
  class Reader {
   public:
    explicit Reader(const ListStore& store, uint32_t first_list = 0) : store_(store), next_{first_list, 0} {}

    /// A chunk of at most `limit` rows, or none at the end. With `places`, also says where each is.
    CodedRows next(int64_t limit, bool with_codes, std::vector<Place>* places = nullptr);

   private:
    const ListStore& store_;
    Place next_;
  };

  void read(std::span<const int64_t> keys, float* out) const override;
  CodedRows read_coded(std::span<const int64_t> keys) const;
  /// For each live key, its list times 2^32 plus its index among the live rows of that list.
  std::vector<int64_t> list_offsets() const;
  /// Calls visit(first, rows) with the lists and codes of each chunk.
  void encode(const RowSource& source, const std::function<void(int64_t, const CodedRows&)>& visit,
              const CallOptions& options = {}) const;
  void decode(const CodedRows& rows, float* out) const;
  void search(const Search& search) const override { search_lists(search, table_.count(), {}, 0); }
  /// `chosen` is empty, or as in a ListScan but on the host. `ht` is that of a HammingFilter.
  void search_lists(const Search& search, int64_t nprobe, const ScanLimit& limit, uint32_t ht,
                    std::span<const int64_t> chosen = {}) const;
  /// What a back end searches, for as long as this lasts.
  struct Pinned {
    TileStore::Pinned centroids;
    Lists lists;
    std::array<std::shared_ptr<const void>, 2> tables = {};
  };
  Pinned pin(bool outlives_call) const;
  /// With `probes_on`, `limit` becomes part of a ProbeBudget.
  ListScan scan_of(uint32_t nprobe, const ScanLimit& limit, bool probes_on) const;
  StoreStatistics statistics() const override { return {table_.pool().used(), table_.dead(), merged_}; }

 private:
  /// What training fixes.
  struct Model {
    TileStore centroids;
    Quantizer encoder;
    Charge charge = {};
    std::unique_ptr<Buffer> constants = nullptr;  ///< The origin, the quantizer's tables and any centroids' norms.
    ListsView view = {};                          ///< But for the tables of the lists.
  };
  /// The place of each key. It is worked out when first needed.
  struct PlaceTable {
    Charge charge;
    std::vector<Place> places;
    uint64_t stamp = 0;  ///< It is right while this is `stamp_`.
  };
  class Writer;

  Backend& backend() const { return *centroids().backend(); }
  int dim() const { return encoder().format.dim; }
  bool codes_residuals() const;
  /// What the values to be coded must lie in, if not all finite ones do.
  std::optional<ValueRange> value_range() const;
  /// Calls use(const Lists&) with all but the heads and the directory.
  template <typename Use>
  void with_pages(Use use) const {
    const TileStore::Pinned pinned = centroids().pin(/*outlives_call=*/true);
    Lists lists{model_->view, pinned.view};
    table_.describe(lists.view);
    use(lists);
  }
  /// Calls visit(first, lists on the host, codes in the back end's memory) for each chunk.
  using CodedVisit = std::function<void(int64_t, const std::vector<int64_t>&, const uint8_t*)>;
  void for_each_coded(const RowSource& source, std::span<const int64_t> chosen, const std::optional<ValueRange>& range,
                      const CallOptions& options, const CodedVisit& visit) const;
  /// The lists of a few finite rows on the host that are their own codes, which so need no copy on the device. Empty
  /// for any other rows.
  std::vector<int64_t> lists_of_few(const RowSource& source, const CallOptions& options) const;
  /// The code of each query in each of its `lists`, as a HammingFilter takes them but on the host.
  std::vector<uint8_t> query_codes(const Search& search, std::span<const int64_t> lists) const;
  void run(const Search& search, ListScan scan, std::span<const int64_t> chosen) const;
  /// The lists of each query that a scan takes, padded with -1 to one length. It waits for the device.
  std::vector<int64_t> lists_for(const Search& search, const ListScan& scan) const;
  CodedRows read_slots(std::span<const uint32_t> slots, bool with_codes) const;
  std::vector<Place> places_of(std::span<const int64_t> keys, const CallOptions& options = {}) const;
  /// Null unless the table is there and right.
  PlaceTable* place_table() const;
  /// Calls update(places) on the table if there is one, since rows have moved or come. It must not throw.
  template <typename Update>
  void update_places(Update update);
  void apply(const ListTable::Edits& edits);

  std::shared_ptr<const Model> model_;
  ListTable table_;
  int64_t size_ = 0;
  int64_t keys_ = 0;
  int64_t merged_ = 0;
  uint64_t stamp_ = unique_stamp();
  Unshared<PlaceTable> places_;
};

/// What the back end is sent for each row that is placed or read, beside its code.
inline constexpr size_t kSlotBytes = 32;

}  // namespace nearside
