#include "c_api/arguments.hpp"
#include "c_api/ivf_handle.hpp"
#include "faiss/c_api/IndexScalarQuantizer_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

Index& index_of_code(const FaissScalarQuantizer* sq) { return *unwrap<ScalarCodeHandle>(sq, "sq").index; }

/// With the settings for the next training, and the values of the last.
Coding coding_of(const FaissScalarQuantizer* sq) {
  Coding coding;
  index_of_code(sq).read([&](const Engine& engine) {
    coding = static_cast<const Ivf&>(engine).shape().coding;
    coding.trained = static_cast<const Ivf&>(engine).coding().trained;
  });
  return coding;
}

void set_range(FaissScalarQuantizer* sq, std::optional<RangeRule> rule, std::optional<float> argument) {
  index_of_code(sq).write([&](Engine& engine) {
    auto& ivf = static_cast<Ivf&>(engine);
    ivf.set_range(rule.value_or(ivf.shape().coding.range), argument.value_or(ivf.shape().coding.range_argument));
  });
}

}  // namespace

FaissScalarQuantizer* faiss_IndexScalarQuantizer_sq(FaissIndexScalarQuantizer* index) {
  return guarded_value([&] { return wrap<FaissScalarQuantizer>(&unwrap_family(Family::scalar, index).code); });
}

FaissScalarQuantizer* faiss_IndexIVFScalarQuantizer_sq(FaissIndexIVFScalarQuantizer* index) {
  return guarded_value([&] { return wrap<FaissScalarQuantizer>(&unwrap_family(Family::ivf_scalar, index).code); });
}

FaissQuantizerType faiss_ScalarQuantizer_qtype(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return static_cast<FaissQuantizerType>(coding_of(sq).scalar); });
}

size_t faiss_ScalarQuantizer_bits(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return coding_of(sq).format.bits; });
}

size_t faiss_ScalarQuantizer_d(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return coding_of(sq).format.dim; });
}

size_t faiss_ScalarQuantizer_code_size(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return coding_of(sq).format.bytes(); });
}

FaissRangeStat faiss_ScalarQuantizer_rangestat(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return static_cast<FaissRangeStat>(coding_of(sq).range); });
}

float faiss_ScalarQuantizer_rangestat_arg(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return coding_of(sq).range_argument; });
}

size_t faiss_ScalarQuantizer_trained_size(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return coding_of(sq).trained.size(); });
}

void faiss_ScalarQuantizer_set_rangestat(FaissScalarQuantizer* sq, FaissRangeStat value) {
  guarded([&] { set_range(sq, static_cast<RangeRule>(value), {}); });
}

void faiss_ScalarQuantizer_set_rangestat_arg(FaissScalarQuantizer* sq, float value) {
  guarded([&] { set_range(sq, {}, value); });
}

void faiss_ScalarQuantizer_trained(const FaissScalarQuantizer* sq, float* out) {
  guarded([&] {
    const Coding coding = coding_of(sq);
    std::ranges::copy(coding.trained, checked_array(out, std::ssize(coding.trained), "out"));
  });
}
