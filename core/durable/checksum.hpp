// The checksum of files and logs, which is XXH3 with 64 bits, and the trailer that holds it in an index file.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>

#include "core/base/call_options.hpp"
#include "core/io/descriptor.hpp"

namespace nearside {

uint64_t checksum_of(std::span<const std::byte> bytes, uint64_t seed = 0);

/// The same with no seed, a piece at a time.
class Checksum {
 public:
  Checksum();
  void add(std::span<const std::byte> bytes);
  uint64_t value() const;

 private:
  std::shared_ptr<void> state_;
};

/// Of the first `size` bytes, or of all if there are fewer. It stops early if go_on() says so.
uint64_t checksum_of(const Descriptor& file, uint64_t size, const std::function<bool()>& go_on);
uint64_t checksum_of(const Descriptor& file, uint64_t size, const CallOptions& options);

template <typename Fields>
std::span<const std::byte> bytes_of(const Fields& fields) {
  return std::as_bytes(std::span(&fields, 1));
}

template <typename Fields>
std::span<std::byte> writable_bytes_of(Fields& fields) {
  return std::as_writable_bytes(std::span(&fields, 1));
}

/// A place in the log of a durable index: after its record `sequence`.
struct LogPosition {
  static constexpr uint64_t kPastAll = UINT64_MAX;

  uint64_t log = 0;  ///< The log's random id, or 0 for none.
  uint64_t sequence = 0;
};

/// What follows the index in a file that was saved by name. docs/files.md describes the fields.
struct Trailer {
  using Magic = std::array<char, 8>;
  static constexpr Magic kMagic{'N', 'E', 'A', 'R', 'S', 'I', 'D', 'E'};
  static constexpr uint64_t kVersion = 2;

  Magic magic = kMagic;
  uint64_t version = kVersion;
  LogPosition includes;
  uint64_t offset = 0;    ///< Of the trailer itself.
  uint64_t checksum = 0;  ///< Of all the file's bytes before this field.

  /// The trailer at the end of a file, if there is one. It may be damaged.
  static std::optional<Trailer> at_end_of(const Descriptor& file);
  /// The trailer in `bytes`, which follow the index that ends at `offset`, if they begin as one. Throws corrupt_file if
  /// it is cut short.
  static std::optional<Trailer> after_index(std::span<const std::byte> bytes, uint64_t offset);

  std::span<const std::byte> summed_bytes() const { return bytes_of(*this).first(sizeof(Trailer) - sizeof checksum); }
  uint64_t summed_size() const { return offset + summed_bytes().size(); }
  /// Throws unless `found` is the checksum, and the version is known.
  void verify(uint64_t found) const;
};

}  // namespace nearside
