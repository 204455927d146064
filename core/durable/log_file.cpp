#include "core/durable/log_file.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cstring>

#include "core/durable/draft.hpp"

namespace nearside {
namespace {

constexpr uint64_t kLogPieceBytes = uint64_t{1} << 20;

/// Of all but the last field, which is to hold it.
template <typename Fields>
uint64_t header_checksum(const Fields& fields) {
  return checksum_of(bytes_of(fields).first(sizeof fields - sizeof fields.checksum));
}

}  // namespace

Path log_path_of(const Path& index_file) { return index_file.native() + "-wal"; }

LogFile::LogFile(Descriptor file, uint64_t size) : file_(std::move(file)), size_(size) {
  if (size_ < sizeof header_ || file_.read(0, writable_bytes_of(header_)) < sizeof header_ ||
      header_.magic != Header::kMagic || header_.checksum != header_checksum(header_)) {
    fail(Status::corrupt_file, "the log ", file_.name().native(), " is damaged at byte 0, in its header");
  }
  if (header_.version != Trailer::kVersion) {
    fail(Status::unsupported, "the log ", file_.name().native(), " has format version ", header_.version,
         ", and this library reads up to ", Trailer::kVersion);
  }
  end_.sequence = header_.starts_after.sequence;
}

LogFile LogFile::create(const Path& path, const struct stat& like, uint64_t id, uint64_t file_checksum,
                        const LogFile& old, Mark start) {
  LogFile made;
  made.header_.starts_after = {id, start.sequence};
  made.header_.file_checksum = file_checksum;
  made.header_.checksum = header_checksum(made.header_);
  made.end_.sequence = std::max(start.sequence, old.end_.sequence);

  Draft draft(path, like, LOCK_EX);
  draft.file().write(0, bytes_of(made.header_));
  std::vector<std::byte> piece;
  for (uint64_t at = start.offset; at < old.end_.offset; at += piece.size()) {
    piece.resize(std::min(old.end_.offset - at, kLogPieceBytes));
    if (old.file_.read(at, piece) < piece.size()) fail(Status::io, path.native(), " was shortened by another program");
    draft.file().write(made.end_.offset, piece);
    made.end_.offset += piece.size();
  }
  draft.flush();
  made.file_ = draft.commit();
  return made;
}

void LogFile::require_empty(const char* is) const {
  if (is_empty()) return;
  fail(Status::corrupt_file, "the log ", file_.name().native(), " holds changes, but the index file beside it is ", is,
       "; put the right file back, or remove the log to do without those changes");
}

bool LogFile::replay(const std::optional<Trailer>& trailer, const std::function<uint64_t()>& file_checksum,
                     const Visit& visit) {
  uint64_t included = end_.sequence;
  if (trailer && trailer->includes.log == id() && trailer->includes.sequence >= included) {
    included = trailer->includes.sequence;
  } else if (file_checksum() != header_.file_checksum) {
    require_empty("not the one that they were made to");
    return false;
  }
  if (included == LogPosition::kPastAll) return false;
  for (std::vector<std::byte> body; read_record(body);) {
    try {
      if (end_.sequence >= included) visit(body);
    } catch (const Error& error) {
      if (error.status() != Status::invalid_argument && error.status() != Status::unsupported) throw;
      refuse_record(join("cannot be applied: ", error.what()));
    }
    end_ = {end_.sequence + 1, end_.offset + sizeof(RecordHeader) + body.size()};
  }
  return end_.sequence >= included;
}

bool LogFile::is_sound(const RecordHeader& head) const {
  return head.log == id() && head.checksum == header_checksum(head);
}

/// A record is written only after the one before it is on the disk. So only the last can be torn, in any of its pages.
bool LogFile::read_record(std::vector<std::byte>& body) const {
  RecordHeader head;
  if (size_ - end_.offset < sizeof head || file_.read(end_.offset, writable_bytes_of(head)) < sizeof head) return false;
  if (!is_sound(head)) {
    if (has_later_record()) refuse_record("has a header that does not match its checksum");
    return false;
  }
  if (head.sequence != end_.sequence + 1) refuse_record(join("is missing, and record ", head.sequence, " is there"));
  const uint64_t left = size_ - end_.offset - sizeof head;
  if (head.bytes > left) return false;
  body.resize(head.bytes);
  if (file_.read(end_.offset + sizeof head, body) < body.size()) return false;
  if (checksum_of(body) == head.body_checksum) return true;
  if (head.bytes < left) refuse_record("does not match its checksum");
  return false;
}

bool LogFile::has_later_record() const {
  RecordHeader head;
  std::vector<std::byte> piece;
  for (uint64_t at = end_.offset + 1; at < size_; at += kLogPieceBytes) {
    piece.resize(std::min(size_ - at, kLogPieceBytes + sizeof head));
    piece.resize(file_.read(at, piece));
    for (size_t i = 0; i + sizeof head <= piece.size(); ++i) {
      std::memcpy(&head, &piece[i], sizeof head);
      if (is_sound(head) && head.sequence > end_.sequence) return true;
    }
  }
  return false;
}

void LogFile::refuse_record(const std::string& why) const {
  fail(Status::corrupt_file, "the log ", file_.name().native(), " is damaged at byte ", end_.offset, ": record ",
       end_.sequence + 1, " ", why);
}

void LogFile::append(std::span<const std::byte> body) {
  RecordHeader head{id(), end_.sequence + 1, body.size(), checksum_of(body)};
  head.checksum = header_checksum(head);
  file_.write(end_.offset, bytes_of(head));
  file_.write(end_.offset + sizeof head, body);
  file_.flush();
  end_ = {head.sequence, end_.offset + sizeof head + body.size()};
}

void LogFile::drop_tail() const {
  file_.truncate(end_.offset);
  file_.flush();
}

}  // namespace nearside
