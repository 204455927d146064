// The inner loops over codes, written so that the compiler vectorises them for each instruction set that inlines them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "core/backend/pages.hpp"
#include "core/quantize/additive_quantizer.hpp"
#include "core/quantize/codecs.hpp"

// A scan reads whole lines, with rows that an add may be writing. It uses nothing that it finds for those.
#ifdef __clang__
#define NEARSIDE_READS_UNUSED_ROWS clang::no_sanitize("thread")
#else
#define NEARSIDE_READS_UNUSED_ROWS gnu::no_sanitize("thread")
#endif

namespace nearside::cpu {

inline constexpr int kMaxCodewords = 256;

/// Prefetch distance of a scan of codes.
inline constexpr size_t kBytesAhead = 2048;
/// That of a scan of floats, which go by more quickly. They are fetched into the second-level cache.
inline constexpr size_t kFloatBytesAhead = 8192;

/// Safe on addresses past the end of an allocation.
[[gnu::always_inline]] inline void prefetch(const uint8_t* bytes, size_t count) {
  for (size_t at = 0; at < count; at += 64) __builtin_prefetch(bytes + at);
}

template <typename T>
[[gnu::always_inline]] inline T load(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// Spreads `count` fields of 1, 4 or 6 bits, from a multiple of four on, over a byte each.
[[gnu::always_inline]] inline void spread_fields(const uint8_t* __restrict code, int bits, size_t count,
                                                 uint8_t* __restrict fields) {
  if (bits == 1) {
    for (size_t i = 0; i < count; ++i) fields[i] = code[i / 8] >> i % 8 & 1;
    return;
  }
  if (bits == 4) {
    for (size_t i = 0; i < ceil_div(count, 2); ++i) {
      const auto both = static_cast<uint16_t>((code[i] | code[i] << 4) & 0x0F0F);
      std::memcpy(fields + 2 * i, &both, sizeof both);
    }
    return;
  }
  for (size_t i = 0; i < count / 4; ++i) {
    const uint32_t packed = code[3 * i] | code[3 * i + 1] << 8 | code[3 * i + 2] << 16;
    const uint32_t four =
        (packed & 0x3F) | (packed << 2 & 0x3F00) | (packed << 4 & 0x3F0000) | (packed << 6 & 0x3F000000);
    std::memcpy(fields + 4 * i, &four, sizeof four);
  }
  for (size_t i = count / 4 * 4; i < count; ++i)
    fields[i] = static_cast<uint8_t>(field_of(code, static_cast<int>(i), 6));
}

/// Writes value(i), plus the base if there is one.
template <typename Value>
[[gnu::always_inline]] inline void write_values(size_t count, const float* __restrict base, float* __restrict out,
                                                const Value& value) {
  if (base == nullptr) {
    for (size_t i = 0; i < count; ++i) out[i] = value(i);
  } else {
    for (size_t i = 0; i < count; ++i) out[i] = value(i) + base[i];
  }
}

[[gnu::always_inline]] inline void decode_row(ScalarCodec, const QuantizerView& quantizer, const uint8_t* code,
                                              const float* base, float* out) {
  constexpr size_t kRun = 1024;
  std::array<uint8_t, kRun> spread;
  for (size_t first = 0; first < static_cast<size_t>(quantizer.dim); first += kRun) {
    const size_t count = std::min(kRun, quantizer.dim - first);
    const uint8_t* fields = quantizer.bits == 8 ? code + first : spread.data();
    if (quantizer.bits != 8) spread_fields(code + first * quantizer.bits / 8, quantizer.bits, count, spread.data());
    const float* steps = ScalarCodec::steps(quantizer) + first;
    const float* offsets = ScalarCodec::offsets(quantizer) + first;
    write_values(count, base != nullptr ? base + first : nullptr, out + first,
                 [&](size_t i) { return std::fma(static_cast<float>(fields[i]), steps[i], offsets[i]); });
  }
}

[[gnu::always_inline]] inline void decode_row(ProductCodec, const QuantizerView quantizer, const uint8_t* code,
                                              const float* base, float* out) {
  const size_t subspace_dim = quantizer.subspace_dim();
  for (int subspace = 0; quantizer.bits == 8 && subspace < quantizer.fields;
       ++subspace) {  // The codebooks outgrow the cache.
    __builtin_prefetch(ProductCodec::codeword(quantizer, subspace, code[subspace]));
  }
  const auto copy_pairs = [&](auto width) {  // The two fields of a byte.
    const float* codebook = quantizer.tables;
    float* to = out;
    for (int byte = 0; byte < quantizer.fields / 2; ++byte, codebook += 32 * width, to += 2 * width) {
      std::memcpy(to, codebook + (code[byte] & 0x0F) * width, sizeof(float) * width);
      std::memcpy(to + width, codebook + (16 + (code[byte] >> 4)) * width, sizeof(float) * width);
    }
    for (int i = 0; base != nullptr && i < quantizer.dim; ++i) out[i] += base[i];
  };
  if (quantizer.bits == 4 && quantizer.fields % 2 == 0) {
    if (subspace_dim == 1) return copy_pairs(std::integral_constant<size_t, 1>());
    if (subspace_dim == 2) return copy_pairs(std::integral_constant<size_t, 2>());
    if (subspace_dim == 4) return copy_pairs(std::integral_constant<size_t, 4>());
  }
  // A codeword goes in whole runs, whose excess the next one overwrites.
  const auto copy_codewords = [&](auto run, auto number_of) {
    const size_t padded = round_up(subspace_dim, size_t{run});
    const float* codebook = quantizer.tables;
    for (size_t subspace = 0, first = 0; first < static_cast<size_t>(quantizer.dim); ++subspace) {
      const float* codeword = codebook + number_of(subspace) * subspace_dim;
      if (first + padded > static_cast<size_t>(quantizer.dim)) {
        std::copy_n(codeword, subspace_dim, out + first);
      } else {
        std::memcpy(out + first, codeword, sizeof(float) * run);
        for (size_t at = run; run == 16 && at < padded; at += run) {
          std::memcpy(out + first + at, codeword + at, sizeof(float) * run);
          asm("");  // Or the loop becomes a call of memcpy.
        }
      }
      first += subspace_dim;
      codebook += subspace_dim << quantizer.bits;
    }
  };
  const auto copy_with = [&](auto number_of) {
    if (subspace_dim <= 4) return copy_codewords(std::integral_constant<size_t, 4>(), number_of);
    if (subspace_dim <= 8) return copy_codewords(std::integral_constant<size_t, 8>(), number_of);
    copy_codewords(std::integral_constant<size_t, 16>(), number_of);
  };
  if (quantizer.bits == 8) {
    copy_with([&](size_t subspace) -> size_t { return code[subspace]; });
  } else if (quantizer.bits == 4) {
    copy_with([&](size_t subspace) -> size_t { return code[subspace / 2] >> subspace % 2 * 4 & 0x0F; });
  } else {
    copy_with([&](size_t subspace) -> size_t { return field_of(code, static_cast<int>(subspace), quantizer.bits); });
  }
  for (int i = 0; base != nullptr && i < quantizer.dim; ++i) out[i] += base[i];
}

/// For any codec that has no decoder of its own here.
template <typename Codec>
[[gnu::always_inline]] inline void decode_row(Codec, const QuantizerView& quantizer, const uint8_t* code,
                                              const float* base, float* out) {
  write_values(quantizer.dim, base, out, [&](size_t i) { return Codec::decode(quantizer, code, i); });
}

/// Adds the codewords in order, and then the base.
[[gnu::always_inline]] inline void decode_sum(const QuantizerView& quantizer, const uint8_t* code, const float* base,
                                              float* __restrict out) {
  const AdditiveTables tables(quantizer);
  const auto add = [](const float* __restrict term, size_t count, float* __restrict to) {
    for (size_t i = 0; i < count; ++i) to[i] += term[i];
  };
  std::fill_n(out, quantizer.dim, 0.0F);
  for (int number = 0; number < quantizer.fields; ++number) {
    const AdditiveStage stage = tables.stage(number);
    add(tables.codeword(stage, stage.field(code)), stage.dim, out + stage.first_dim);
  }
  if (base != nullptr) add(base, quantizer.dim, out);
}

[[gnu::always_inline]] inline void decode_loop(const QuantizerView& quantizer, const uint8_t* code, const float* base,
                                               float* out) {
  if (is_additive(quantizer)) return decode_sum(quantizer, code, base, out);
  visit_codec(
      quantizer.kind, [&](auto codec)
                          __attribute__((always_inline)) { decode_row(codec, quantizer, code, base, out); });
}

/// Inner products of `weights` with `count` adjacent 8-bit codes. No sum may overflow int32.
[[gnu::always_inline]] inline void byte_products_loop(std::span<const int16_t> weights, const uint8_t* codes,
                                                      size_t count, int32_t* out) {
  const size_t bytes = weights.size();
  for (size_t row = 0; row < count; row += 2) {
    const size_t other = std::min(row + 1, count - 1);
    const uint8_t* first = codes + row * bytes;
    const uint8_t* second = codes + other * bytes;
    if (row * bytes + kBytesAhead < count * bytes) prefetch(first + kBytesAhead, 2 * bytes);
    int32_t first_sum = 0;
    int32_t second_sum = 0;
    for (size_t i = 0; i < bytes; ++i) {
      first_sum += weights[i] * static_cast<int16_t>(first[i]);
      second_sum += weights[i] * static_cast<int16_t>(second[i]);
    }
    out[row] = first_sum;
    out[other] = second_sum;
  }
}

[[gnu::always_inline]] inline bool all_above(const std::array<float, kPageRows>& values, float limit) {
  int others = 0;
#pragma omp simd reduction(| : others)
  for (uint32_t i = 0; i < kPageRows; ++i) others |= values[i] > limit ? 0 : -1;
  return others == 0;
}

/// A bit for each value that is NaN or at most `limit`.
inline uint32_t not_above(const std::array<float, kPageRows>& values, float limit) {
  if (all_above(values, limit)) return 0;
  uint32_t bits = 0;
  for (uint32_t i = 0; i < kPageRows; ++i) bits |= static_cast<uint32_t>(!(values[i] > limit)) << i;
  return bits;
}

/// Hamming distances from `query` to `count` adjacent codes of `bytes` each.
[[gnu::always_inline]] inline void hamming_loop(const uint8_t* query, const uint8_t* codes, size_t bytes, size_t count,
                                                float* __restrict out) {
  const auto run = [&](auto width) __attribute__((always_inline)) {
    for (size_t row = 0; row < count; ++row, codes += width) {
      const auto word = [&](size_t at) { return load<uint64_t>(query + at) ^ load<uint64_t>(codes + at); };
      int distance = 0;
      for (size_t at = 0; at + 8 <= width; at += 8) distance += std::popcount(word(at));
      if (width > 8 && width % 8 != 0) distance += std::popcount(word(width - 8) >> 8 * (8 - width % 8));
      for (size_t at = 0; width < 8 && at < width; ++at) distance += std::popcount<uint8_t>(query[at] ^ codes[at]);
      out[row] = static_cast<float>(distance);
    }
  };
  if (bytes == 8) return run(std::integral_constant<size_t, 8>());
  if (bytes == 16) return run(std::integral_constant<size_t, 16>());
  if (bytes == 32) return run(std::integral_constant<size_t, 32>());
  run(bytes);
}

/// The first of some full pages that has a row within a Hamming distance of `limit`, or else `end`.
template <auto kHamming>
[[gnu::always_inline]] inline const DirectoryEntry* first_near_page_loop(const ListsView& lists, const uint8_t* query,
                                                                         const DirectoryEntry* entry,
                                                                         const DirectoryEntry* end, float limit) {
  const size_t bytes = lists.quantizer.stored_bytes();
  for (std::array<float, kPageRows> distances; entry != end; ++entry) {
    if (end - entry > 2) prefetch(lists.code(lists.pages[entry[2].page], 0), 128);
    kHamming(query, lists.code(lists.pages[entry->page], 0), bytes, kPageRows, distances.data());
    if (!all_above(distances, limit)) break;
  }
  return entry;
}

/// `columns` is one subspace's codebook as [dimension][kMaxCodewords], padded with copies of codeword 0. Returns the
/// bits of the least distance in the high half, and the first codeword with it in the low one.
[[gnu::always_inline]] inline uint64_t nearest_codeword_loop(const float* point, const float* columns, int subspace_dim,
                                                             int levels) {
  constexpr int kRun = 64;
  std::array<int32_t, kMaxCodewords> distances;  // The bits of floats that are not negative keep their order.
  int32_t least = INT32_MAX;
  const int padded = round_up(levels, kRun);
  for (int first = 0; first < padded; first += kRun) {
    std::array<float, kRun> sums{};
    for (int i = 0; i < subspace_dim; ++i) {
      const float* column = columns + static_cast<ptrdiff_t>(i) * kMaxCodewords + first;
      const float value = point[i];
#pragma omp simd
      for (int j = 0; j < kRun; ++j) sums[j] = std::fma(value - column[j], value - column[j], sums[j]);
    }
#pragma omp simd reduction(min : least)
    for (int j = 0; j < kRun; ++j) {
      const auto bits = static_cast<int32_t>(bits_of(sums[j]) & 0x7FFFFFFFU);
      distances[first + j] = bits;
      least = bits < least ? bits : least;
    }
  }
  int best = kMaxCodewords;
#pragma omp simd reduction(min : best)
  for (int j = 0; j < padded; ++j) {
    const int number = distances[j] == least ? j : kMaxCodewords;
    best = number < best ? number : best;
  }
  return static_cast<uint64_t>(least) << 32 | static_cast<uint8_t>(best);
}

/// The PQ lookup table: each codeword's inner product with its subvector, as [subspace][codeword].
[[gnu::always_inline]] inline void codeword_products_loop(const QuantizerView& quantizer, const float* vector,
                                                          float* __restrict products) {
  const size_t levels = quantizer.levels();
  const float* __restrict column = ProductCodec::transposed(quantizer);
  const size_t subspace_dim = quantizer.subspace_dim();
  const auto fill = [&](auto run) {  // `run` codewords at a time, summed in registers.
    for (int subspace = 0; subspace < quantizer.fields;
         ++subspace, vector += subspace_dim, column += subspace_dim * levels) {
      for (size_t first = 0; first < levels; first += run, products += run) {
        std::array<float, run> sums{};
        for (size_t i = 0; i < subspace_dim; ++i) {
          const float value = vector[i];
          const float* codewords = column + i * levels + first;
#pragma omp simd
          for (size_t j = 0; j < run; ++j) sums[j] = std::fma(value, codewords[j], sums[j]);
        }
        std::ranges::copy(sums, products);
      }
    }
  };
  if (levels >= 64) return fill(std::integral_constant<size_t, 64>());
  if (levels >= 16) return fill(std::integral_constant<size_t, 16>());
  fill(std::integral_constant<size_t, 1>());
}

}  // namespace nearside::cpu
