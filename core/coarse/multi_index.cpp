#include "core/coarse/multi_index.hpp"

#include <queue>

#include "core/backend/host_results.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/ids/masks.hpp"
#include "core/quantize/product_quantizer.hpp"

namespace nearside {
namespace {

void write_pair(const Quantizer& halves, int64_t pair, float* out) {
  const QuantizerView view{halves.format, halves.trained.data()};
  const int width = view.subspace_dim();
  std::copy_n(ProductCodec::codeword(view, 0, pair % view.levels()), width, out);
  std::copy_n(ProductCodec::codeword(view, 1, pair / view.levels()), width, out + width);
}

[[noreturn]] void refuse_other_vectors() {
  fail(Status::unsupported, "a multi-index holds only the pairs of its codewords, which its IVF index trains");
}

}  // namespace

MultiIndex::MultiIndex(const std::shared_ptr<Backend>& backend, const Quantizer& halves)
    : StoreEngine(backend->host(), halves.format.dim, Metric::l2),
      format_(halves.format),
      halves_(std::make_shared<const Quantizer>(halves)) {
  if (format_.fields != 2 || format_.bits > kMaxBits) {
    fail(Status::unsupported, "the multi-index is ", format_.fields, "x", format_.bits, "; it may be from 2x1 to 2x",
         kMaxBits);
  }
  if (halves.is_trained()) install(halves);
}

void MultiIndex::install(Quantizer halves) {
  halves_ = std::make_shared<const Quantizer>(std::move(halves));
  ids_.clear();
  trained_ = halves_->is_trained();
  if (trained_) ids_.append(pairs(), {});
}

void MultiIndex::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const MultiIndex&>(snapshot);
  halves_ = old.halves_;
  ids_ = old.ids_;
  trained_ = old.trained_;
}

TileStore MultiIndex::learn_centroids(const Dense& points, Random& random, const CallOptions& options) const {
  Quantizer halves = Quantizer::product(dim(), 2, format_.bits);
  halves.train(*backend(), points, random, options);
  const Sample all(*backend(), pairs(), dim());
  for (int64_t pair = 0; pair < pairs(); ++pair) write_pair(halves, pair, all.dense().slice(pair, 1).data);
  return TileStore::of(backend(), all.dense().rows(), Metric::l2);
}

void MultiIndex::set_centroids(const TileStore& centroids, const CallOptions& /*options*/) {
  if (centroids.size() != pairs()) refuse_other_vectors();
  Quantizer halves = Quantizer::product(dim(), 2, format_.bits);
  halves.trained.resize(halves.trained_size());
  const int64_t width = dim() / 2;
  const int64_t levels = format_.levels();
  std::vector<float> row(dim());
  for (int64_t number = 0; number < levels; ++number) {
    centroids.read(std::array{number * levels + number}, row.data());
    std::copy_n(row.data(), width, &halves.trained[number * width]);
    std::copy_n(&row[width], width, &halves.trained[(levels + number) * width]);
  }
  std::vector<float> given;
  for_each_chunk(pairs(), sizeof(float) * dim(), [&](int64_t first, int64_t count) {
    given.resize(count * dim());
    centroids.read(run_of(first, count), given.data());
    for (int64_t i = 0; i < count; ++i) {
      write_pair(halves, first + i, row.data());
      if (!std::equal(row.begin(), row.end(), &given[i * dim()])) refuse_other_vectors();
    }
  });
  install(std::move(halves));
}

void MultiIndex::read(std::span<const int64_t> keys, float* out) const {
  for (size_t i = 0; i < keys.size(); ++i) write_pair(*halves_, keys[i], out + i * dim());
}

std::unique_ptr<Engine> MultiIndex::copy_to(const Destination& to) const {
  return std::make_unique<MultiIndex>(to.backend, *halves_);
}

void MultiIndex::write(const RowSource& /*source*/, const Targets& /*targets*/, const CallOptions& /*options*/) {
  refuse_other_vectors();
}

void MultiIndex::erase(std::span<const int64_t> /*keys*/, IdPolicy /*policy*/) { refuse_other_vectors(); }

void MultiIndex::clear() { install(Quantizer::product(dim(), 2, format_.bits)); }

std::vector<Key> MultiIndex::rank_codewords(const float* query, int half, size_t count) const {
  constexpr uint32_t kTogether = 32;
  const QuantizerView view{format_, halves_->trained.data()};
  const int width = view.subspace_dim();
  const auto levels = static_cast<uint32_t>(view.levels());
  std::vector<Key> keys(levels);
  std::array<const float*, kTogether> codewords{};
  std::array<float, kTogether> distances{};
  for (uint32_t first = 0; first < levels; first += kTogether) {
    const uint32_t some = std::min(kTogether, levels - first);
    for (uint32_t i = 0; i < some; ++i) codewords[i] = ProductCodec::codeword(view, half, first + i);
    backend()->host_math().distances(Metric::l2, width, query + ptrdiff_t{half} * width, {codewords.data(), some},
                                     distances.data());
    for (uint32_t i = 0; i < some; ++i) keys[first + i] = make_key(Metric::l2, distances[i], first + i);
  }
  const auto end = keys.begin() + static_cast<ptrdiff_t>(std::min<size_t>(count, levels));
  std::partial_sort(keys.begin(), end, keys.end());
  keys.erase(end, keys.end());
  return keys;
}

/// The sums of two ascending lists, in order: each pair that is taken lets in its successor in the second list, and if
/// it is the first of that list, also in the first.
std::vector<Key> MultiIndex::nearest_pairs(const float* query, int64_t k, const uint32_t* mask) const {
  const size_t needed = mask != nullptr ? SIZE_MAX : k;
  const std::vector<Key> first = rank_codewords(query, 0, needed);
  const std::vector<Key> second = rank_codewords(query, 1, needed);
  const int bits = format_.bits;
  std::priority_queue<Key, std::vector<Key>, std::greater<>> waiting;
  const auto let_in = [&](uint32_t i, uint32_t j) {
    if (i < first.size() && j < second.size())
      waiting.push(make_key(Metric::l2, cost_of(first[i]) + cost_of(second[j]), i << bits | j));
  };
  std::vector<Key> found;
  for (let_in(0, 0); !waiting.empty() && std::ssize(found) < k;) {
    const Key next = waiting.top();
    waiting.pop();
    const uint32_t i = position_of(next) >> bits;
    const uint32_t j = position_of(next) - (i << bits);
    const uint32_t pair = position_of(second[j]) << bits | position_of(first[i]);
    if (mask == nullptr || has_position(mask, pair)) found.push_back(make_key(Metric::l2, cost_of(next), pair));
    let_in(i, j + 1);
    if (j == 0) let_in(i + 1, 0);
  }
  return found;
}

void MultiIndex::search_rows(const Search& search) const {
  RowSource(search.queries)
      .for_each(*backend(), 0, RowSource::NotFinite::pass, search.options, [&](int64_t first, const Dense& chunk) {
        parallel_for(chunk.count, [&](int64_t i) {
          const DefaultFloatMode mode;
          search.options.check_deadline();
          const float* query = chunk.slice(i, 1).data;
          const int64_t k = std::isfinite(*query) ? search.k : 0;
          write_results(search, Metric::l2, first + i, nearest_pairs(query, k, host_mask(search, first + i)));
        });
      });
}

}  // namespace nearside
