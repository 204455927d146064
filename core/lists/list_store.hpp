#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/backend/backend_memory.hpp"
#include "core/backend/row_source.hpp"
#include "core/base/poison.hpp"
#include "core/ids/masks.hpp"
#include "core/lists/list_table.hpp"
#include "core/quantize/quantizer.hpp"

namespace nearside {

/// Some rows of the lists, on the host.
struct CodedRows {
  std::vector<int64_t> lists;
  std::vector<uint32_t> positions;
  std::vector<uint8_t> codes;
};

/// Coded rows at positions 0 to size() - 1, each in the list of its best centroid. The rules are a RowStore's.
class ListStore {
 public:
  /// The centroids never change; their own metric picks the lists.
  ListStore(std::shared_ptr<Backend> backend, Metric metric, std::shared_ptr<const RowStore> centroids,
            Quantizer encoder, bool residual);
  /// For codes with no coarse quantizer: one list, around the origin.
  static std::unique_ptr<ListStore> with_one_list(const std::shared_ptr<Backend>& backend, Metric metric,
                                                  Quantizer encoder);
  /// At most this, with the centroids, once `rows` are reserved.
  static Footprint footprint(const Backend& backend, Metric metric, int64_t lists, const Quantizer& encoder,
                             int64_t rows);

  const std::shared_ptr<const RowStore>& centroids() const { return centroids_; }
  const Quantizer& encoder() const { return encoder_; }
  int64_t size() const { return size_; }
  std::vector<uint32_t> list_sizes() const;
  uint32_t list_size(uint32_t list) const { return table_->size(list); }

  /// `chosen`, unless empty, has a list for each row, in place of that of its best centroid. Like encode(), it throws
  /// UnfitValue if the code cannot hold a row.
  void write(const RowSource& source, std::span<const int64_t> positions, const CallOptions& options,
             std::span<const int64_t> chosen = {});
  /// The rows' positions are those of `replacing`, and those from size() on.
  void write_coded(const CodedRows& rows, std::span<const int64_t> replacing = {});
  /// Appends what `next` gives until it gives no rows: `expected` in all, unless that is 0. In the end their positions
  /// are those from size() on.
  void append_coded(int64_t expected, const std::function<CodedRows()>& next);
  /// Fills an empty store from one with the same centroids and quantizer.
  void append_from(const ListStore& other);
  void retain(std::span<const uint32_t> mask);
  /// Gives the row at each position the one at that place of `numbers`, which has each position once.
  void renumber(std::span<const uint32_t> numbers);
  /// As RowStore::truncate. If the device keeps failing, the store refuses all use.
  void truncate(int64_t size) noexcept;
  void clear();
  void reserve(int64_t rows) { table_->reserve(rows); }
  void trim();

  /// Goes through the rows in the order of the lists.
  class Reader {
   public:
    explicit Reader(const ListStore& store, uint32_t first_list = 0) : store_(store), list_(first_list) {}
    /// A chunk of at most `most` rows, or none at the end.
    CodedRows next(int64_t most, bool with_codes);

   private:
    friend class ListStore;
    std::vector<uint32_t> next_slots(int64_t most, std::vector<int64_t>& lists);

    const ListStore& store_;
    uint32_t list_;
    uint32_t row_ = 0;
  };

  void gather(std::span<const int64_t> positions, float* out) const;
  std::vector<int64_t> lists_at(std::span<const int64_t> positions) const;
  std::vector<uint8_t> codes_at(std::span<const int64_t> positions) const;
  /// For each position, its list times 2^32 plus its place in that list.
  std::vector<int64_t> places() const;
  /// Calls visit(first, rows) with the lists and codes of each chunk.
  void encode(const RowSource& source, const std::function<void(int64_t, const CodedRows&)>& visit) const;
  void decode(const CodedRows& rows, float* out) const;
  /// `chosen` is empty, or as in a ListScan but on the host. `ht` is that of a HammingFilter.
  void search(const Search& search, int64_t probes, const ScanLimit& limit, uint32_t ht,
              std::span<const int64_t> chosen = {}) const;

 private:
  class Change;

  Lists lists() const;
  int dim() const { return encoder_.format.dim; }
  bool codes_residuals() const;
  /// What the values to be coded must lie in, if not all finite ones do.
  std::optional<ValueRange> value_range() const;
  /// Calls visit(first, lists on the host, codes in the back end's memory) for each chunk.
  template <typename Visit>
  void for_each_coded(const RowSource& source, std::span<const int64_t> chosen, const std::optional<ValueRange>& range,
                      const CallOptions& options, Visit visit) const;
  /// The code of each query in each of its `lists`, as a HammingFilter takes them but on the host.
  std::vector<uint8_t> query_codes(const Search& search, std::span<const int64_t> lists) const;
  void scan(const Search& search, uint32_t probes, const ScanLimit& limit, std::span<const int64_t> chosen,
            const HammingFilter& hamming) const;
  CodedRows read(std::span<const uint32_t> slots, bool with_codes) const;
  /// The slot of each position. It is worked out when first needed, and kept until trim().
  std::span<const uint32_t> slots(const CallOptions& options = {}) const;
  /// Of those positions that are below size().
  std::vector<uint32_t> slots_at(std::span<const int64_t> positions, const CallOptions& options = {}) const;
  void reserve_slots(size_t count) const;
  void drop_slots() const noexcept;

  std::shared_ptr<Backend> backend_;
  std::shared_ptr<const RowStore> centroids_;
  Quantizer encoder_;
  Charge encoder_charge_;
  std::unique_ptr<Buffer> constants_;  ///< The origin, and then the quantizer's tables.
  ListsView view_;                     ///< But for the tables of the lists.
  std::unique_ptr<ListTable> table_;
  int64_t size_ = 0;
  Poison poison_;

  mutable std::mutex slots_mutex_;
  mutable std::vector<uint32_t> slots_;
  mutable Charge slots_charge_;
};

}  // namespace nearside
