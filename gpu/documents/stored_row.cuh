#pragma once

#include "core/backend/documents.hpp"
#include "core/quantize/rabitq_page.hpp"
#include "gpu/device/distance.cuh"
#include "gpu/ivf/decoders.cuh"
#include "gpu/ivf/list_rows.cuh"

namespace nearside::gpu {

/// With an octet, like the next.
__device__ inline void decode_rabitq_row(const ListsView& lists, const Page& page, uint32_t row, const float* centroid,
                                         float* out) {
  const RabitqPage layout = RabitqPage::of(lists.quantizer);
  const RabitqFactors factors = layout.factors(lists, page, row);
  for (int group = lane_id() % kOctetLanes; group < layout.code.groups(); group += kOctetLanes) {
    const uint32_t signs = RabitqPage::signs(page.data)[group / 4 * RabitqPage::kWordBytes + 4 * row + group % 4];
    const uint64_t extras = layout.extras(page.data, row, group);
    const int first = 8 * group;
    if (first + 8 > layout.code.dim) {
      layout.code.decode(factors, group, signs, extras, centroid, out);
      for (int i = layout.code.dim; i < lists.quantizer.pitch(); ++i) out[i] = 0;
      continue;
    }
    // Through registers, so that loads and stores take 16 bytes.
    const float4 low = load_as<float4>(centroid + first);
    const float4 high = load_as<float4>(centroid + first + 4);
    const float base[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    float values[8] = {};
    __builtin_assume(layout.code.dim >= 8);
    layout.code.decode(factors, 0, signs, extras, base, values);
    reinterpret_cast<float4*>(out + first)[0] = {values[0], values[1], values[2], values[3]};
    reinterpret_cast<float4*>(out + first)[1] = {values[4], values[5], values[6], values[7]};
  }
}

/// Writes the vector that an index holds under a key, padded, with the bits that reading it gives.
__device__ inline void decode_stored_row(const DocumentRows& rows, uint32_t key, float* out) {
  const uint32_t slot = rows.slot_of(key);
  const auto write = [&](auto four) {
#pragma unroll 4
    for (int i = 4 * (lane_id() % kOctetLanes); i < rows.geometry.pitch; i += kPartialSums)
      *reinterpret_cast<float4*>(out + i) = four(i);
  };
  if (rows.list_count == 0) {
    const float* row = rows.store.row(slot);
    return write([&](int i) { return row_values(row, i); });
  }
  const ListsView& lists = rows.lists;
  const QuantizerView& quantizer = lists.quantizer;
  const Page page = lists.pages[slot / kPageRows];
  if (is_rabitq(quantizer)) return decode_rabitq_row(lists, page, slot % kPageRows, rows.store.row(page.list), out);
  const uint8_t* code = lists.code(page, slot % kPageRows);
  const float* base = lists.residual ? rows.store.row(page.list) : nullptr;
  const auto decode = [&](const auto& decoder) {
    write([&](int i) {
      const float4 values = decoder.four(code, i);
      return base != nullptr ? values + load_as<float4>(base + i) : values;
    });
  };
  if (has_codec<Float32Codec>(quantizer)) return decode(FloatDecoder(quantizer));
  if (has_codec<Float16Codec>(quantizer) || has_codec<Bfloat16Codec>(quantizer)) return decode(HalfDecoder(quantizer));
  if (has_codec<ScalarCodec>(quantizer)) return decode(ScalarDecoder(quantizer));
#pragma unroll 1
  for (int i = lane_id() % kOctetLanes; i < rows.geometry.pitch; i += kOctetLanes)
    out[i] = i < quantizer.dim ? row_value(quantizer, code, base, i) : 0.0F;
}

}  // namespace nearside::gpu
