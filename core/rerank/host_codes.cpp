#include "core/rerank/host_codes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <system_error>
#include <unordered_set>

#include "core/base/parallel.hpp"

namespace nearside {
namespace {

int segment_shift(size_t width) {
  constexpr size_t kSegmentBytes = size_t{128} << 10;  // What replacing one code copies.
  return static_cast<int>(std::bit_width(std::max<size_t>(kSegmentBytes / width, 1))) - 1;
}

size_t system_page_bytes() {
  static const auto kBytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return kBytes;
}

}  // namespace

/// Hands out segments of a file that it maps piece by piece.
class HostCodes::SpillFile : public std::enable_shared_from_this<SpillFile> {
 public:
  SpillFile(const std::string& folder, size_t segment_bytes)
      : folder_(folder), stride_(round_up(segment_bytes, system_page_bytes())) {
    std::string name = folder + "/.nearside-XXXXXX";
    number_ = mkostemp(name.data(), O_CLOEXEC);
    if (number_ < 0) refuse(errno, "make");
    unlink(name.c_str());
  }
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile() {
    for (const std::span<uint8_t> piece : pieces_) munmap(piece.data(), piece.size());
    close(number_);
  }

  std::shared_ptr<uint8_t> take() {
    std::unique_lock lock(mutex_);
    if (free_.empty()) grow();
    uint8_t* segment = free_.back();
    free_.pop_back();
    lock.unlock();
    return {segment, [self = shared_from_this()](uint8_t* unused) {
              const std::lock_guard guard(self->mutex_);
              self->free_.push_back(unused);  // It has room for them all.
            }};
  }

 private:
  [[noreturn]] void refuse(int error, const char* verb) const {
    fail(Status::io, "could not ", verb, " a file for the rows that re-rank in ", shortened(folder_), ": ",
         std::generic_category().message(error));
  }

  /// The disk's room is taken first, since a write to a hole in a full one would end the process.
  void grow() {
    constexpr size_t kMaxPieceBytes = size_t{256} << 20;
    const size_t count = std::clamp<size_t>(segments_, 1, ceil_div(kMaxPieceBytes, stride_));
    free_.reserve(std::bit_ceil(segments_ + count));
    pieces_.reserve(std::bit_ceil(pieces_.size() + 1));
    const auto offset = static_cast<off_t>(segments_ * stride_);
    if (const int error = posix_fallocate(number_, offset, static_cast<off_t>(count * stride_)))
      refuse(error, "extend");
    void* start = mmap(nullptr, count * stride_, PROT_READ | PROT_WRITE, MAP_SHARED, number_, offset);
    if (start == MAP_FAILED) refuse(errno, "map");
    const std::span<uint8_t> piece = pieces_.emplace_back(static_cast<uint8_t*>(start), count * stride_);
    for (size_t i = count; i-- > 0;) free_.push_back(&piece[i * stride_]);
    segments_ += count;
  }

  std::string folder_;
  size_t stride_;
  int number_ = -1;
  std::mutex mutex_;
  size_t segments_ = 0;
  std::vector<std::span<uint8_t>> pieces_;
  std::vector<uint8_t*> free_;
};

HostCodes::HostCodes(std::shared_ptr<Backend> host, size_t width, const std::string& folder)
    : host_(std::move(host)),
      width_(width),
      shift_(segment_shift(width)),
      file_(folder.empty() ? nullptr : std::make_shared<SpillFile>(folder, segment_bytes())) {}

size_t HostCodes::bytes_for(size_t width, int64_t rows) {
  return round_up(static_cast<size_t>(rows), size_t{1} << segment_shift(width)) * width;
}

HostCodes HostCodes::emptied() const {
  HostCodes empty(host_, width_);
  empty.file_ = file_;
  return empty;
}

std::shared_ptr<uint8_t> HostCodes::new_segment() const {
  if (file_) return file_->take();
  const std::shared_ptr<Buffer> memory = host_->make_buffer(segment_bytes(), Purpose::rows);
  return {memory, memory->as<uint8_t>()};
}

void HostCodes::fetch(int64_t key) const {
  static const size_t kHalfOfMemory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * system_page_bytes() / 2;
  const uint8_t* code = (*this)[key];
  if ((file_ || adopted_) && size_ * width_ > kHalfOfMemory) {
    const size_t before = reinterpret_cast<uintptr_t>(code) % system_page_bytes();
    madvise(const_cast<uint8_t*>(code - before), before + width_, MADV_WILLNEED);
  }
  for (size_t at = 0; at < std::min<size_t>(width_, 1024); at += 64) __builtin_prefetch(code + at);
}

std::vector<uint8_t> HostCodes::read(std::span<const int64_t> keys) const {
  std::vector<uint8_t> codes;
  codes.reserve(keys.size() * width_);
  for (const int64_t key : keys) codes.insert(codes.end(), (*this)[key], (*this)[key] + width_);
  return codes;
}

void HostCodes::adopt(const std::shared_ptr<const void>& owner, const uint8_t* codes, int64_t rows) {
  // The last segment is a copy unless it is full, so that no append writes to the owner's memory.
  for (; size_ + (int64_t{1} << shift_) <= rows; size_ += int64_t{1} << shift_) {
    segments_.push_back({owner, const_cast<uint8_t*>(codes + size_ * width_)});
  }
  adopted_ = true;
  write({codes + size_ * width_, (rows - size_) * width_});
}

void HostCodes::reserve(int64_t rows) {
  const size_t wanted = segments_for(rows);
  if (wanted > segments_.size() && !file_) {
    host_->require_possible((wanted - segments_.size()) * segment_bytes(), Purpose::rows);
  }
  while (segments_.size() < wanted) segments_.push_back(new_segment());
}

/// The first touch of new memory takes longer than the copy, so threads share the segments.
void HostCodes::append(std::span<const uint8_t> codes) {
  const int64_t end = size_ + static_cast<int64_t>(codes.size() / width_);
  reserve(end);
  const int64_t first_segment = size_ >> shift_;
  parallel_for(static_cast<int64_t>(segments_for(end)) - first_segment, [&](int64_t number) {
    const int64_t first = std::max(size_, (first_segment + number) << shift_);
    const int64_t count = std::min(end, (first_segment + number + 1) << shift_) - first;
    std::copy_n(codes.begin() + static_cast<ptrdiff_t>((first - size_) * width_), count * width_,
                const_cast<uint8_t*>((*this)[first]));
  });
  size_ = end;
}

void HostCodes::write(std::span<const uint8_t> codes, std::span<const int64_t> keys) {
  if (keys.empty()) return append(codes);
  std::unordered_set<int64_t> copied;
  for (size_t i = 0; i < keys.size(); ++i) {
    const int64_t key = keys[i];
    if (key >= size_) {
      reserve(key + 1);
      size_ = key + 1;
    } else if (copied.insert(key >> shift_).second) {
      const int64_t first = key >> shift_ << shift_;
      const std::shared_ptr<uint8_t> copy = new_segment();
      std::memcpy(copy.get(), (*this)[first], std::min((size_ - first) * width_, segment_bytes()));
      segments_.edit(key >> shift_) = copy;
    }
    std::memcpy(const_cast<uint8_t*>((*this)[key]), &codes[i * width_], width_);
  }
}

}  // namespace nearside
