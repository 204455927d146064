#include "core/io/input.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "core/base/parallel.hpp"
#include "core/io/system.hpp"

namespace nearside {
namespace {

constexpr size_t kReadPieceBytes = size_t{2} << 20;

std::optional<uint64_t> bytes_left(std::FILE* stream) {
  struct stat facts {};
  const off_t position = ftello(stream);
  if (position < 0 || fstat(fileno(stream), &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
  return std::max<off_t>(facts.st_size - position, 0);
}

size_t read_stream(std::FILE* stream, std::span<std::byte> bytes) {
  const size_t got = std::fread(bytes.data(), 1, bytes.size(), stream);
  check_io(got == bytes.size() || std::ferror(stream) == 0, "reading failed");
  return got;
}

/// Reads with several threads, since one copies from the page cache much more slowly than a GPU can upload.
size_t read_in_parallel(std::FILE* stream, std::span<std::byte> bytes) {
  const off_t start = ftello(stream);
  std::atomic<size_t> total = 0;
  parallel_for(static_cast<int64_t>(ceil_div(bytes.size(), kReadPieceBytes)), [&](int64_t piece) {
    const size_t end = std::min(bytes.size(), (piece + 1) * kReadPieceBytes);
    for (size_t at = piece * kReadPieceBytes; at < end;) {
      const ssize_t got = pread(fileno(stream), &bytes[at], end - at, start + static_cast<off_t>(at));
      if (got == 0) return;
      check_io(got > 0 || errno == EINTR, "reading failed");
      at += std::max<ssize_t>(got, 0);
      total += std::max<ssize_t>(got, 0);
    }
  });
  check_io(fseeko(stream, start + static_cast<off_t>(total), SEEK_SET) == 0, "seeking failed");
  return total;
}

}  // namespace

Input Input::of_stream(std::FILE* stream, const CallOptions& options) {
  const std::optional<uint64_t> size = bytes_left(stream);
  const auto read = [stream, size](std::span<std::byte> bytes) {
    return size && bytes.size() > kReadPieceBytes ? read_in_parallel(stream, bytes) : read_stream(stream, bytes);
  };
  return {read, size, options};
}

Input Input::of_file(const std::string& path, const CallOptions& options) {
  File opened(std::fopen(path.c_str(), "rbe"));
  check_io(opened != nullptr, "could not open ", path, " for reading");
  return of_own_stream(std::move(opened), options);
}

Input Input::of_own_stream(File opened, const CallOptions& options) {
  Input input = of_stream(opened.get(), options);
  input.read_ = [file = std::shared_ptr(std::move(opened)), read = input.read_](auto bytes) { return read(bytes); };
  return input;
}

Input Input::of_file(const Descriptor& file, const CallOptions& options) {
  const int copy = fcntl(file.number(), F_DUPFD_CLOEXEC, 0);
  File opened(fdopen(copy, "rb"));
  if (opened == nullptr && copy >= 0) close(copy);
  check_io(opened != nullptr, "could not open ", file.name().native(), " for reading");
  return of_own_stream(std::move(opened), options);
}

Input Input::of_memory(std::span<const uint8_t> bytes, const CallOptions& options) {
  Input input({}, bytes.size(), options);
  input.memory_ = bytes;
  return input;
}

void Input::finish() const {
  if (size_ > offset_) options_.report("reading", static_cast<int64_t>(*size_), static_cast<int64_t>(*size_));
}

bool Input::expect(uint64_t count, size_t item_bytes, const char* what) const {
  const uint64_t end = size_.value_or(uint64_t{1} << 62);
  if (count > (end - std::min(offset_, end)) / std::max<size_t>(item_bytes, 1)) {
    check(size_.has_value(), "there cannot be ", count, " items in ", what);
    fail(Status::corrupt_file, "the file is truncated or damaged: it ends at byte ", end, ", but from byte ", offset_,
         " on it should hold ", what, ", ", count, " x ", item_bytes, " bytes");
  }
  return size_.has_value();
}

void Input::fill(std::span<std::byte> bytes, const char* what) {
  field_ = offset_;
  if (read_) {
    offset_ += bytes.empty() ? 0 : read_(bytes);
  } else if (const size_t count = std::min<uint64_t>(bytes.size(), memory_.size() - offset_); count > 0) {
    std::memcpy(bytes.data(), &memory_[offset_], count);
    offset_ += count;
  }
  if (offset_ - field_ < bytes.size()) {
    if (offset_ == 0) fail(Status::corrupt_file, "the file is empty: it ends at byte 0");
    fail(Status::corrupt_file, "the file is truncated: it ends at byte ", offset_, ", within ", what);
  }
  if (offset_ / kReportBytes != field_ / kReportBytes || offset_ == size_) {
    options_.report("reading", static_cast<int64_t>(offset_), static_cast<int64_t>(size_.value_or(0)));
  }
}

void Input::skip(uint64_t count, size_t item_bytes, const char* what) {
  expect(count, item_bytes, what);
  if (!read_) {
    offset_ += count * item_bytes;
    return;
  }
  std::vector<std::byte> unused(std::min<uint64_t>(count * item_bytes, kStepBytes));
  for (uint64_t left = count * item_bytes; left > 0; left -= std::min<uint64_t>(left, kStepBytes)) {
    fill(std::span(unused).first(std::min<uint64_t>(left, kStepBytes)), what);
  }
}

bool Input::take_flag(const char* what) {
  const int value = take<uint8_t>(what);
  check(value <= 1, what, " is ", value, ", not 0 or 1");
  return value == 1;
}

std::string Input::take_tag() {
  std::string tag(4, 0);
  fill(std::as_writable_bytes(std::span(tag)), "a record's tag");
  return tag;
}

void Input::take_count(uint64_t wanted, const char* what) {
  const auto count = take<uint64_t>(what);
  check(count == wanted, "the size of ", what, " is ", count, ", not ", wanted);
}

std::vector<float> Input::take_finite_array(const char* what) {
  std::vector<float> values = take_array<float>(what);
  check(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }), "NaN or infinity is in ", what);
  return values;
}

}  // namespace nearside
