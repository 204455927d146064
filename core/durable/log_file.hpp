// The write-ahead log of a durable index: a header, and then records that each hold the changes of one flush.
// docs/files.md describes the format.
#pragma once

#include <functional>

#include "core/durable/checksum.hpp"

namespace nearside {

Path log_path_of(const Path& index_file);

class LogFile {
 public:
  /// The end of a record, or of the header.
  struct Mark {
    uint64_t sequence = 0;
    uint64_t offset = 0;
  };
  using Visit = std::function<void(std::span<const std::byte>)>;

  LogFile() = default;
  /// Reads the header. Later reads stop at `size`, since a writer may be appending.
  LogFile(Descriptor file, uint64_t size);
  /// Writes a locked log for the index file with that checksum, and renames it to `path`. It holds the records of `old`
  /// after `start`. The folder is yet to be flushed.
  static LogFile create(const Path& path, const struct stat& like, uint64_t id, uint64_t file_checksum,
                        const LogFile& old, Mark start);

  const Descriptor& file() const { return file_; }
  uint64_t id() const { return header_.starts_after.log; }
  const Mark& end() const { return end_; }
  /// Of the records, with their headers.
  uint64_t bytes() const { return end_.offset - sizeof header_; }

  /// Calls visit(body) for each record that an index file lacks, and moves end() past the last whole one.
  /// file_checksum() is called if the trailer does not name this log. Returns whether the log can continue that file;
  /// if not, it holds nothing of use. Throws corrupt_file for damage, and for the records of another file.
  bool replay(const std::optional<Trailer>& trailer, const std::function<uint64_t()>& file_checksum,
              const Visit& visit);
  /// Whether it had only its header when it was opened.
  bool is_empty() const { return size_ == sizeof header_; }
  /// Throws corrupt_file if there is more than the header, saying that the index file `is` so.
  void require_empty(const char* is) const;

  /// Writes and flushes a record. If it throws, a part or all of the record may lie past end().
  void append(std::span<const std::byte> body);
  /// Removes what lies past end(), and flushes.
  void drop_tail() const;

 private:
  struct Header {
    static constexpr Trailer::Magic kMagic{'N', 'E', 'A', 'R', 'S', 'L', 'O', 'G'};

    Trailer::Magic magic = kMagic;
    uint64_t version = Trailer::kVersion;
    LogPosition starts_after;
    uint64_t file_checksum = 0;
    uint64_t checksum = 0;
  };
  struct RecordHeader {
    uint64_t log = 0;
    uint64_t sequence = 0;
    uint64_t bytes = 0;
    uint64_t body_checksum = 0;
    uint64_t checksum = 0;
  };

  bool is_sound(const RecordHeader& head) const;
  /// Reads the record at end(). False if there is none, or only a torn one.
  bool read_record(std::vector<std::byte>& body) const;
  bool has_later_record() const;
  [[noreturn]] void refuse_record(const std::string& why) const;

  Descriptor file_;
  uint64_t size_ = 0;
  Header header_;
  Mark end_{0, sizeof header_};
};

}  // namespace nearside
