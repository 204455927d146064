#pragma once

#include "c_api/handles.hpp"
#include "core/caller_arrays.hpp"
#include "core/ivf.hpp"

namespace nearside::c_api {

/// The kinds of Ivf that Faiss has functions for.
enum class Family { ivf, ivf_flat, ivf_scalar, scalar };

inline bool is_a(Family family, const FaissIndex* index) noexcept {
  const auto* ivf = engine_as<Ivf>(index);
  if (ivf == nullptr || (ivf->quantizer() == nullptr) != (family == Family::scalar)) return false;
  const Coding& coding = ivf->shape().coding;
  return family == Family::ivf ||
         (family == Family::ivf_flat ? coding.format.kind == CodeKind::f32 : coding.is_scalar());
}

inline IndexHandle& unwrap_family(Family family, const FaissIndex* index, const char* name = "index") {
  constexpr std::array kNames{"an IVF", "an IVF-Flat", "an IVF-SQ", "an SQ"};
  auto& handle = unwrap<IndexHandle>(index, name);
  require(is_a(family, index), name, " is not ", kNames[static_cast<size_t>(family)], " index");
  return handle;
}

/// Only for the members that need no lock.
inline const Ivf& unwrap_ivf(Family family, const FaissIndex* index, const char* name = "index") {
  return static_cast<const Ivf&>(unwrap_family(family, index, name).index->engine());
}

inline BinaryHandle& unwrap_binary_ivf(const FaissIndexBinary* index, const char* name = "index") {
  auto& handle = unwrap<BinaryHandle>(index, name);
  require(handle.quantizer != nullptr, name, " is not a binary IVF index");
  return handle;
}

/// Calls search(float*) and leaves Hamming distances in its place, on the host or the device.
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
