// Where the CPU keeps the codes of a page: row after row, or for fast-scan with the rows' bytes interleaved.
#pragma once

#include <cstring>

#include "core/quantize/rabitq_page.hpp"
#include "cpu/simd/code_loops.hpp"
#include "cpu/simd/fast_scan_kernels.hpp"

namespace nearside::cpu {

class PageCodes {
 public:
  PageCodes(const Kernels& kernels, const ListsView& lists)
      : header_(lists.header_bytes()),
        bytes_(lists.quantizer.stored_bytes()),
        unit_(is_fast_scanned(lists.quantizer) ? fast_scan_kernel(kernels, lists.quantizer).unit : bytes_) {}

  /// A row's first byte.
  uint8_t* first(const Page& page, uint32_t row) const { return page.data + header_ + row * unit_; }

  /// The code that starts there, in one piece: where it is, or copied to `room`, which has stored_bytes().
  const uint8_t* whole(const uint8_t* start, uint8_t* room) const {
    if (unit_ == bytes_) return start;
    with_unit([&](auto unit) {
      for (size_t at = 0, end = bytes_; at < end; at += unit) std::memcpy(room + at, start + at * kPageRows, unit);
    });
    return room;
  }

  /// `code` has stored_bytes().
  void store(const uint8_t* code, uint8_t* start) const {
    with_unit([&](auto unit) {
      for (size_t at = 0, end = bytes_; at < end; at += unit) std::memcpy(start + at * kPageRows, code + at, unit);
    });
  }

  /// Copies the codes of `rows` neighbours.
  void copy(const uint8_t* from, uint32_t rows, uint8_t* to) const {
    for (size_t at = 0; at < bytes_; at += unit_) std::memcpy(to + at * kPageRows, from + at * kPageRows, rows * unit_);
  }

 private:
  /// Calls use(unit), with a constant if the unit is small.
  template <typename Use>
  void with_unit(Use use) const {
    if (unit_ == 1) return use(std::integral_constant<size_t, 1>());
    if (unit_ == 2) return use(std::integral_constant<size_t, 2>());
    unit_ == 4 ? use(std::integral_constant<size_t, 4>()) : use(unit_);
  }

  size_t header_;
  size_t bytes_;
  size_t unit_;
};

/// Asks for the start of the next page while one is scanned.
class PageFetcher {
 public:
  explicit PageFetcher(const ListsView& lists)
      : lists_(lists),
        floats_(has_codec<Float32Codec>(lists.quantizer)),
        bytes_(is_rabitq(lists.quantizer) ? RabitqPage::of(lists.quantizer).scanned_bytes()
                                          : std::min(lists.page_bytes(), floats_ ? kFloatBytesAhead : kBytesAhead)) {}

  /// Inlined, since a compiler may drop a call that does nothing but prefetch.
  [[gnu::always_inline]] void fetch(uint32_t page) const {
    const uint8_t* data = lists_.pages[page].data;
    if (!floats_) return prefetch(data, bytes_);
    prefetch(reinterpret_cast<const uint8_t*>(lists_.keys_of(page)), sizeof(uint32_t) * kPageRows);
    for (size_t at = 0; at < bytes_; at += 64) __builtin_prefetch(data + at, 0, 2);
  }

 private:
  const ListsView& lists_;
  bool floats_;
  size_t bytes_;
};

}  // namespace nearside::cpu
