#include "core/ids/id_table.hpp"

#include <bit>

namespace nearside {

IdSet::IdSet(std::span<const int64_t> ids)
    : ids_(ids.begin(), ids.end()),
      table_(ids.size()),
      sieve_bits_(std::countr_zero(std::bit_ceil(ids.size())) + 5),
      sieve_(std::bit_ceil(ids.size())) {
  table_.insert(ids_.data(), 0, std::ssize(ids_), [](int64_t, int64_t) {});
  for (const int64_t id : ids_) {
    const uint64_t bit = sieve_bit(id);
    sieve_[bit / 32] |= 1U << (bit % 32);
  }
}

}  // namespace nearside
