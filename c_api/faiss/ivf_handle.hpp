#pragma once

#include "c_api/support/handles.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/indexes/codes_index.hpp"
#include "core/indexes/ivf.hpp"

namespace nearside::c_api {

/// The kinds of index with codes that Faiss has functions for.
enum class Family { ivf, ivf_flat, ivf_scalar, scalar };

inline bool is_a(Family family, const FaissIndex* index) noexcept {
  const Engine* engine =
      family == Family::scalar ? static_cast<const Engine*>(engine_as<CodesIndex>(index)) : engine_as<Ivf>(index);
  if (engine == nullptr || family == Family::ivf) return engine != nullptr;
  const Quantizer& encoder = *engine->encoder_settings();
  return family == Family::ivf_flat ? encoder.is_float32() : encoder.scalar_type.has_value();
}

inline IndexHandle& unwrap_family(Family family, const FaissIndex* index, const char* name = "index") {
  constexpr std::array kNames{"an IVF", "an IVF-Flat", "an IVF-SQ", "an SQ"};
  auto& handle = unwrap<IndexHandle>(index, name);
  require(is_a(family, index), name, " is not ", kNames[static_cast<size_t>(family)], " index");
  return handle;
}

/// The IVF engine behind a handle. Use only its members that need no lock.
inline const Ivf& unwrap_ivf(Family family, const FaissIndex* index, const char* name = "index") {
  return static_cast<const Ivf&>(unwrap_family(family, index, name).index->engine());
}

inline BinaryHandle& unwrap_binary_ivf(const FaissIndexBinary* index, const char* name = "index") {
  auto& handle = unwrap<BinaryHandle>(index, name);
  require(handle.quantizer != nullptr, name, " is not a binary IVF index");
  return handle;
}

/// Calls search(float*), and converts its Hamming distances to int32 in `distances`, on the host or a device.
template <typename Run>
void with_whole_distances(const Index& index, int32_t* distances, size_t count, Run search) {
  std::vector<float> found(count);
  search(found.data());
  const std::shared_ptr<Backend> host = index.backend()->host();
  CallerArrays arrays(*host);
  int32_t* whole = arrays.output(distances, static_cast<int64_t>(count));
  arrays.run([&](const CallOptions& /*options*/) {
    std::ranges::transform(found, whole,
                           [](float value) { return value < FLT_MAX ? static_cast<int32_t>(value) : INT32_MAX; });
  });
}

}  // namespace nearside::c_api
