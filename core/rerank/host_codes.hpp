#pragma once

#include <string>

#include "core/backend/backend.hpp"
#include "core/base/cow_array.hpp"

namespace nearside {

/// Codes of one width by their keys, in host memory or in a file. A copy is a snapshot, as that of a RowStore is.
class HostCodes {
 public:
  /// With a `folder`, the codes lie in a nameless file there, and the system keeps in memory what it has room for.
  HostCodes(std::shared_ptr<Backend> host, size_t width, const std::string& folder = {});
  /// The host memory that `rows` codes take outside a file.
  static size_t bytes_for(size_t width, int64_t rows);

  /// With no codes, and the same place for new ones.
  HostCodes emptied() const;
  size_t width() const { return width_; }
  int64_t size() const { return size_; }
  const uint8_t* operator[](int64_t key) const { return segments_.find(key >> shift_)->get() + offset_of(key); }
  /// Starts fetching a code into the cache, or from the disk if the codes are too many for memory.
  void fetch(int64_t key) const;
  std::vector<uint8_t> read(std::span<const int64_t> keys) const;

  /// Fills an empty array with `rows` codes that stay where they lie, for as long as `owner` does.
  void adopt(const std::shared_ptr<const void>& owner, const uint8_t* codes, int64_t rows);
  /// As RowStore::write.
  void write(std::span<const uint8_t> codes, std::span<const int64_t> keys = {});
  void reserve(int64_t rows);
  void trim() { segments_.resize(segments_for(size_)); }

 private:
  class SpillFile;

  size_t segment_bytes() const { return width_ << shift_; }
  size_t segments_for(int64_t rows) const { return ceil_div(static_cast<size_t>(rows), size_t{1} << shift_); }
  size_t offset_of(int64_t key) const { return (key & ((int64_t{1} << shift_) - 1)) * width_; }
  std::shared_ptr<uint8_t> new_segment() const;
  void append(std::span<const uint8_t> codes);

  std::shared_ptr<Backend> host_;
  size_t width_;
  int shift_;  ///< A segment has 2^shift_ codes.
  std::shared_ptr<SpillFile> file_;
  bool adopted_ = false;
  /// An append writes past the end of every snapshot, and a replacement copies its segment.
  CowArray<std::shared_ptr<uint8_t>> segments_;
  int64_t size_ = 0;
};

}  // namespace nearside
