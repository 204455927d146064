#include "c_api/faiss/ivf_handle.hpp"
#include "c_api/support/arguments.hpp"
#include "faiss/c_api/IndexScalarQuantizer_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

Index& index_of_code(const FaissScalarQuantizer* sq) { return *unwrap<ScalarCodeHandle>(sq, "sq").index; }

/// A copy of the index's quantizer: its settings for the next training, and its values from the last.
Quantizer encoder_of(const FaissScalarQuantizer* sq) {
  const std::shared_ptr<const Engine> engine = index_of_code(sq).snapshot();
  Quantizer encoder = *engine->encoder_settings();
  encoder.trained = static_cast<const CodedEngine&>(*engine).encoder().trained;
  return encoder;
}

void set_range(FaissScalarQuantizer* sq, std::optional<RangeStat> rule, std::optional<float> argument) {
  index_of_code(sq).write([&](Engine& engine) {
    auto& coded = static_cast<CodedEngine&>(engine);
    coded.set_range(rule.value_or(coded.encoder_settings()->range_stat),
                    argument.value_or(coded.encoder_settings()->range_argument));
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
  return guarded_value([&] { return static_cast<FaissQuantizerType>(encoder_of(sq).scalar_type.value_or(0)); });
}

size_t faiss_ScalarQuantizer_bits(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return encoder_of(sq).format.bits; });
}

size_t faiss_ScalarQuantizer_d(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return encoder_of(sq).format.dim; });
}

size_t faiss_ScalarQuantizer_code_size(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return encoder_of(sq).format.bytes(); });
}

FaissRangeStat faiss_ScalarQuantizer_rangestat(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return static_cast<FaissRangeStat>(encoder_of(sq).range_stat); });
}

float faiss_ScalarQuantizer_rangestat_arg(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return encoder_of(sq).range_argument; });
}

size_t faiss_ScalarQuantizer_trained_size(const FaissScalarQuantizer* sq) {
  return guarded_value([&] { return encoder_of(sq).trained.size(); });
}

void faiss_ScalarQuantizer_set_rangestat(FaissScalarQuantizer* sq, FaissRangeStat value) {
  guarded([&] { set_range(sq, static_cast<RangeStat>(value), {}); });
}

void faiss_ScalarQuantizer_set_rangestat_arg(FaissScalarQuantizer* sq, float value) {
  guarded([&] { set_range(sq, {}, value); });
}

void faiss_ScalarQuantizer_trained(const FaissScalarQuantizer* sq, float* out) {
  guarded([&] {
    const Quantizer encoder = encoder_of(sq);
    std::ranges::copy(encoder.trained, checked_array(out, std::ssize(encoder.trained), "out"));
  });
}
