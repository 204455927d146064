#include "mpi/points.hpp"

#include <numeric>

namespace nearside::mpi {
namespace {

uint64_t mix_bits(uint64_t bits) {
  for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93U;
  return bits ^ bits >> 32;
}

}  // namespace

Points::Points(Group& group, int dim, int64_t count, const float* rows)
    : group_(group), dim_(dim), rows_(rows), counts_(group.collect(count)) {
  first_ = std::accumulate(counts_.begin(), counts_.begin() + group.rank(), int64_t{0});
  total_ = std::accumulate(counts_.begin(), counts_.end(), int64_t{0});
}

// Stratified sampling: one random vector from each of `wanted` strata. A rank visits only strata that overlap its rows.
std::vector<float> Points::pick(int64_t wanted, uint64_t seed) const {
  const auto scaled = [](int64_t value, int64_t by, int64_t over) {
    return static_cast<int64_t>(static_cast<__int128_t>(value) * by / over);
  };
  std::vector<float> picked;
  if (count() == 0) return picked;
  picked.reserve((scaled(count(), wanted, total_) + 2) * dim_);
  for (int64_t stratum = scaled(first_, wanted, total_); stratum < wanted; ++stratum) {
    const int64_t begin = scaled(stratum, total_, wanted);
    const int64_t length = scaled(stratum + 1, total_, wanted) - begin;
    const int64_t own = begin + static_cast<int64_t>(mix_bits(seed << 40 ^ stratum) % length) - first_;
    if (own >= count()) break;
    if (own >= 0) picked.insert(picked.end(), row(own), row(own + 1));
  }
  return picked;
}

std::vector<float> Points::gather(int64_t wanted, uint64_t seed, bool to_all) const {
  const std::vector<float> own = pick(wanted, seed);
  const Shares shares = Shares::of(group_.collect(std::ssize(own) / dim_));
  const int count = shares.counts[group_.rank()];
  const RowType type(dim_, MPI_FLOAT);
  std::vector<float> all(to_all || group_.rank() == 0 ? wanted * dim_ : 0);
  group_.exchange([&](Transfers& transfers) {
    if (to_all) return transfers.gather_to_all(own.data(), count, all.data(), shares, type.get());
    transfers.gather(own.data(), count, all.data(), shares, type.get(), 0);
  });
  return all;
}

}  // namespace nearside::mpi
