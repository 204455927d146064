// Reading the fields of a file that may be damaged. Memory is allocated only as the bytes are read.
#pragma once

#include <bit>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/backend/backend.hpp"
#include "core/io/descriptor.hpp"
#include "core/io/system.hpp"

namespace nearside {

static_assert(std::endian::native == std::endian::little, "fields are read and written as they lie in memory");

class Input {
 public:
  /// Fills the span and returns the bytes read, which are fewer only at the end of the file. Throws on failure.
  using Read = std::function<size_t(std::span<std::byte>)>;

  Input(Read read, std::optional<uint64_t> size, const CallOptions& options)
      : read_(std::move(read)), size_(size), options_(options) {}
  /// Reads from the stream's current position, with no read-ahead.
  static Input of_stream(std::FILE* stream, const CallOptions& options);
  static Input of_file(const std::string& path, const CallOptions& options);
  /// Reads a regular file from its start.
  static Input of_file(const Descriptor& file, const CallOptions& options);

  /// Reads from memory, and skips with no copy.
  static Input of_memory(std::span<const uint8_t> bytes, const CallOptions& options);

  uint64_t offset() const { return offset_; }
  bool is_sized() const { return size_.has_value(); }
  const CallOptions& options() const { return options_; }
  /// Gives the last report of progress, if the file goes on past the index.
  void finish() const;
  /// Throws corrupt_file if `count` items cannot fit in the rest of the file. Returns whether its size is known.
  bool expect(uint64_t count, size_t item_bytes, const char* what) const;
  void fill(std::span<std::byte> bytes, const char* what);
  void skip(uint64_t count, size_t item_bytes, const char* what);

  template <typename T>
  T take(const char* what) {
    T value{};
    fill(std::as_writable_bytes(std::span(&value, 1)), what);
    return value;
  }
  bool take_flag(const char* what);
  std::string take_tag();
  /// Reads the count in front of an array, and refuses any but `wanted`.
  void take_count(uint64_t wanted, const char* what);

  template <typename T>
  void append(std::vector<T>& values, uint64_t count, const char* what) {
    expect(count, sizeof(T), what);
    for (uint64_t part = 0; count > 0; count -= part) {
      part = std::min<uint64_t>(count, kStepBytes / sizeof(T));
      values.resize(values.size() + part);
      fill(std::as_writable_bytes(std::span(values).last(part)), what);
    }
  }
  /// Reads a uint64 count and then that many values.
  template <typename T>
  std::vector<T> take_array(const char* what) {
    std::vector<T> values;
    append(values, take<uint64_t>(what), what);
    return values;
  }
  std::vector<float> take_finite_array(const char* what);

  /// Throws corrupt_file, with the offset of the latest field, unless `condition` holds.
  template <typename... Parts>
  void check(bool condition, const Parts&... parts) const {
    if (!condition) fail(Status::corrupt_file, "the file is inconsistent at byte ", field_, ": ", parts...);
  }
  template <typename... Parts>
  [[noreturn]] void decline(const Parts&... parts) const {
    fail(Status::unsupported, "the file cannot be read at byte ", field_, ": ", parts...);
  }
  /// Returns make(), and turns its invalid_argument into corrupt_file.
  template <typename Make>
  auto blame(Make make) const {
    try {
      return make();
    } catch (const Error& error) {
      check(error.status() != Status::invalid_argument, error.what());
      throw;
    }
  }

 private:
  static constexpr size_t kStepBytes = size_t{4} << 20;

  static Input of_own_stream(File opened, const CallOptions& options);

  Read read_;  ///< Empty if it reads `memory_`.
  std::span<const uint8_t> memory_;
  std::optional<uint64_t> size_;
  CallOptions options_;
  uint64_t offset_ = 0;
  uint64_t field_ = 0;
};

}  // namespace nearside
