// Every codec: the part of a quantizer that runs on either device, with the same bits. Kernels include this file too.
//
// A codec has decode(view, code, i), which gives dimension i of a code that need not be aligned. One that has a field
// for each dimension also has encode(view, i, value). Each back end may add a quicker decoder of its own.
#pragma once

#include "core/quantize/float_quantizer.hpp"
#include "core/quantize/lloyd_max_quantizer.hpp"
#include "core/quantize/product_quantizer.hpp"
#include "core/quantize/scalar_quantizer.hpp"

namespace nearside {

enum class CodeKind : int { f32, f16, bf16, scalar, product, lloyd_max, rabitq, additive };

/// RaBitQ has no codec: its costs are estimates, and not the distances to decoded vectors. See rabitq_page.hpp.
NEARSIDE_ANYWHERE inline bool is_rabitq(const CodeFormat& format) { return format.kind == CodeKind::rabitq; }

/// Nor has a sum of codewords, which no GPU decodes. See additive_quantizer.hpp.
NEARSIDE_ANYWHERE inline bool is_additive(const CodeFormat& format) { return format.kind == CodeKind::additive; }

/// Calls `visit` with the codec for `kind`, and returns its result.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Visit>
[[gnu::always_inline]] NEARSIDE_ANYWHERE inline auto visit_codec(CodeKind kind, Visit visit) {
  switch (kind) {
    case CodeKind::f32:
      return visit(Float32Codec());
    case CodeKind::f16:
      return visit(Float16Codec());
    case CodeKind::bf16:
      return visit(Bfloat16Codec());
    case CodeKind::scalar:
      return visit(ScalarCodec());
    case CodeKind::product:
      return visit(ProductCodec());
    case CodeKind::lloyd_max:
      return visit(LloydMaxCodec());
    case CodeKind::rabitq:
    case CodeKind::additive:
      break;
  }
  __builtin_unreachable();
}

template <typename Codec>
NEARSIDE_ANYWHERE bool has_codec(const CodeFormat& format) {
  return !is_rabitq(format) && !is_additive(format) &&
         visit_codec(format.kind, [](auto codec) { return std::is_same_v<decltype(codec), Codec>; });
}

NEARSIDE_ANYWHERE inline float decode_value(const QuantizerView& view, const uint8_t* code, int i) {
  return visit_codec(view.kind, [&](auto codec) { return codec.decode(view, code, i); });
}

/// Byte `at` of the code of `values`. A product code is made of `codewords`, the nearest in each subspace.
NEARSIDE_ANYWHERE inline uint8_t encode_byte(const QuantizerView& view, const float* values, const uint8_t* codewords,
                                             int at) {
  return visit_codec(view.kind, [&](auto codec) {
    return code_byte(view, at, [&](int i) -> uint32_t {
      if constexpr (std::is_same_v<decltype(codec), ProductCodec>) {
        return codeword_at(codewords, i, view.levels());
      } else {
        return codec.encode(view, i, values[i]);
      }
    });
  });
}

}  // namespace nearside
