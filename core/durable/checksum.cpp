#include "core/durable/checksum.hpp"

#define XXH_INLINE_ALL  // So that libnearside.so needs no other library at run time.
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace nearside {

uint64_t checksum_of(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

Checksum::Checksum() : state_(std::make_shared<XXH3_state_t>()) {
  XXH3_64bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

void Checksum::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

uint64_t Checksum::value() const { return XXH3_64bits_digest(static_cast<const XXH3_state_t*>(state_.get())); }

uint64_t checksum_of(const Descriptor& file, uint64_t size, const CallOptions& options) {
  return checksum_of(file, size, [&] {
    options.check_deadline();
    return true;
  });
}

uint64_t checksum_of(const Descriptor& file, uint64_t size, const std::function<bool()>& go_on) {
  constexpr uint64_t kPieceBytes = uint64_t{256} << 10;  // It stays in the L2 cache from the read to the sum.
  std::vector<std::byte> buffer(std::min(size, kPieceBytes));
  Checksum sum;
  for (uint64_t done = 0; done < size && go_on(); done += kPieceBytes) {
    const std::span piece = std::span(buffer).first(std::min(size - done, kPieceBytes));
    sum.add(piece.first(file.read(done, piece)));
  }
  return sum.value();
}

std::optional<Trailer> Trailer::at_end_of(const Descriptor& file) {
  const uint64_t size = file.size();
  Trailer trailer;
  if (size < sizeof trailer || file.read(size - sizeof trailer, writable_bytes_of(trailer)) < sizeof trailer) return {};
  return trailer.magic == kMagic && trailer.offset == size - sizeof trailer ? std::optional(trailer) : std::nullopt;
}

std::optional<Trailer> Trailer::after_index(std::span<const std::byte> bytes, uint64_t offset) {
  if (bytes.empty()) return {};
  Trailer trailer;
  std::memcpy(&trailer, bytes.data(), std::min(bytes.size(), sizeof trailer));
  if (trailer.magic != kMagic && trailer.offset != offset)
    return {};  // Either tells a trailer if the other is damaged.
  if (bytes.size() < sizeof trailer) {
    fail(Status::corrupt_file, "the file is truncated: it ends at byte ", offset + bytes.size(),
         ", within its trailer");
  }
  if (trailer.offset != offset) {
    fail(Status::corrupt_file, "the file is damaged: its trailer is at byte ", offset, ", but says ", trailer.offset);
  }
  return trailer;
}

void Trailer::verify(uint64_t found) const {
  if (found != checksum) {
    fail(Status::corrupt_file, "the file is damaged: the checksum of its first ", summed_size(), " bytes is ", std::hex,
         found, ", but its trailer says ", checksum);
  }
  if (version != kVersion) {
    fail(Status::unsupported, "the file has format version ", version, ", and this library reads up to ", kVersion);
  }
}

}  // namespace nearside
