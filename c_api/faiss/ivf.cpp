// Making IVF and SQ indexes, and their settings.
#include "c_api/faiss/ivf_handle.hpp"
#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/backend/ivf_totals.hpp"
#include "core/indexes/flat.hpp"
#include "faiss/c_api/IndexIVFFlat_c.h"
#include "faiss/c_api/IndexScalarQuantizer_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

Quantizer scalar_encoder(idx_t d, FaissQuantizerType qt) {
  if (std::optional<Quantizer> known = Quantizer::scalar(checked_dim(d), qt)) return *known;
  if (qt > 0 && qt < QT_count)
    fail(Status::unsupported, "qt is ", static_cast<int>(qt), ", a type that is not supported");
  fail(Status::invalid_argument, "qt is ", static_cast<int>(qt), ", which is not a FaissQuantizerType");
}

void new_ivf(FaissIndex** p_index, FaissIndex* quantizer, Quantizer encoder, size_t nlist, FaissMetricType metric,
             bool residual) {
  FaissIndex*& out = pointee(p_index, "p_index");
  auto& centroids = unwrap<IndexHandle>(quantizer, "quantizer");
  Ivf::Shape shape =
      Ivf::Shape::of_new(std::move(encoder), checked_metric(metric), static_cast<int64_t>(nlist), residual);
  auto index = index_of<Ivf>(centroids.index->backend(), std::move(shape), centroids.index);
  out = wrap<FaissIndex>(new IndexHandle(std::move(index), centroids));
}

/// Makes an index with d = 0, as Faiss's default constructors do.
int new_without_dimensions(FaissIndex** p_index, const Quantizer& encoder, bool with_lists) {
  return construct(p_index, "p_index", [&] {
    const std::shared_ptr<Backend> backend = default_backend();
    return new IndexHandle(with_lists ? index_of<Ivf>(backend, Ivf::Shape{encoder},
                                                      index_of<Flat>(backend, 0, Metric::l2, Flat::Variant::plain))
                                      : index_of<CodesIndex>(backend, encoder));
  });
}

FaissIndex* cast_to(Family family, FaissIndex* index) { return is_a(family, index) ? index : nullptr; }

size_t lists_of(Family family, const FaissIndex* index) {
  return guarded_value([&] { return static_cast<size_t>(unwrap_ivf(family, index).nlist()); });
}

size_t probes_of(Family family, const FaissIndex* index) {
  return guarded_value([&] { return unwrap_ivf(family, index).nprobe.get(); });
}

void set_probes(Family family, FaissIndex* index, size_t nprobe) {
  guarded([&] {
    const Ivf& ivf = unwrap_ivf(family, index);
    unwrap_index(index).configure([&] { ivf.nprobe.set(nprobe); });
  });
}

FaissIndex* quantizer_of(Family family, const FaissIndex* index) {
  return guarded_value([&] { return wrap<FaissIndex>(unwrap_family(family, index).inner); });
}

char trains_alone(Family family, const FaissIndex* index) {
  guarded([&] { unwrap_family(family, index); });
  return 0;
}

int own_fields_of(Family family, const FaissIndex* index) {
  return guarded_value([&] { return unwrap_family(family, index).owns_inner ? 1 : 0; });
}

void set_own_fields(Family family, FaissIndex* index, int own_fields) {
  guarded([&] { unwrap_family(family, index).owns_inner = own_fields != 0; });
}

}  // namespace

void faiss_IndexIVF_free(FaissIndexIVF* obj) { faiss_Index_free(obj); }
FaissIndexIVF* faiss_IndexIVF_cast(FaissIndex* index) { return cast_to(Family::ivf, index); }
size_t faiss_IndexIVF_nlist(const FaissIndexIVF* index) { return lists_of(Family::ivf, index); }
size_t faiss_IndexIVF_nprobe(const FaissIndexIVF* index) { return probes_of(Family::ivf, index); }
void faiss_IndexIVF_set_nprobe(FaissIndexIVF* index, size_t nprobe) { set_probes(Family::ivf, index, nprobe); }
FaissIndex* faiss_IndexIVF_quantizer(const FaissIndexIVF* index) { return quantizer_of(Family::ivf, index); }
char faiss_IndexIVF_quantizer_trains_alone(const FaissIndexIVF* index) { return trains_alone(Family::ivf, index); }
int faiss_IndexIVF_own_fields(const FaissIndexIVF* index) { return own_fields_of(Family::ivf, index); }
void faiss_IndexIVF_set_own_fields(FaissIndexIVF* index, int own_fields) {
  set_own_fields(Family::ivf, index, own_fields);
}

int faiss_IndexIVF_train_encoder(FaissIndexIVF* index, idx_t n, const float* x, const idx_t* /*assign*/) {
  return guarded([&] {
    Index& self = *unwrap_family(Family::ivf, index).index;
    const Rows rows = Options().rows(self, n, x);
    CallerArrays arrays(*self.backend());
    const Rows vectors = arrays.input(rows);
    arrays.run_change([&](const CallOptions& call) {
      self.write([&](Engine& engine) { static_cast<Ivf&>(engine).train_encoder(vectors, call); }, call);
    });
  });
}

FaissIndexIVFStats* faiss_get_indexIVF_stats(void) {
  static_assert(sizeof(FaissIndexIVFStats) == sizeof(IvfTotals) &&
                offsetof(FaissIndexIVFStats, search_time) == offsetof(IvfTotals, search_ms));
  return reinterpret_cast<FaissIndexIVFStats*>(&ivf_totals());
}

void faiss_IndexIVFStats_reset(FaissIndexIVFStats* stats) {
  guarded([&] { pointee(stats, "stats") = {}; });
}

void faiss_IndexIVFStats_init(FaissIndexIVFStats* stats) { faiss_IndexIVFStats_reset(stats); }

int faiss_IndexIVFFlat_new_with(FaissIndexIVFFlat** p_index, FaissIndex* quantizer, size_t d, size_t nlist) {
  return faiss_IndexIVFFlat_new_with_metric(p_index, quantizer, d, nlist, METRIC_L2);
}

int faiss_IndexIVFFlat_new_with_metric(FaissIndexIVFFlat** p_index, FaissIndex* quantizer, size_t d, size_t nlist,
                                       FaissMetricType metric) {
  return guarded([&] {
    new_ivf(p_index, quantizer, Quantizer::floats(checked_dim(static_cast<idx_t>(d))), nlist, metric,
            /*residual=*/false);
  });
}

void faiss_IndexIVFFlat_free(FaissIndexIVFFlat* obj) { faiss_Index_free(obj); }
FaissIndexIVFFlat* faiss_IndexIVFFlat_cast(FaissIndex* index) { return cast_to(Family::ivf_flat, index); }
size_t faiss_IndexIVFFlat_nlist(const FaissIndexIVFFlat* index) { return lists_of(Family::ivf_flat, index); }
size_t faiss_IndexIVFFlat_nprobe(const FaissIndexIVFFlat* index) { return probes_of(Family::ivf_flat, index); }
void faiss_IndexIVFFlat_set_nprobe(FaissIndexIVFFlat* index, size_t nprobe) {
  set_probes(Family::ivf_flat, index, nprobe);
}
FaissIndex* faiss_IndexIVFFlat_quantizer(const FaissIndexIVFFlat* index) {
  return quantizer_of(Family::ivf_flat, index);
}
char faiss_IndexIVFFlat_quantizer_trains_alone(const FaissIndexIVFFlat* index) {
  return trains_alone(Family::ivf_flat, index);
}
int faiss_IndexIVFFlat_own_fields(const FaissIndexIVFFlat* index) { return own_fields_of(Family::ivf_flat, index); }
void faiss_IndexIVFFlat_set_own_fields(FaissIndexIVFFlat* index, int own_fields) {
  set_own_fields(Family::ivf_flat, index, own_fields);
}

int faiss_IndexIVFScalarQuantizer_new_with(FaissIndexIVFScalarQuantizer** p_index, FaissIndex* quantizer, idx_t d,
                                           size_t nlist, FaissQuantizerType qt) {
  return faiss_IndexIVFScalarQuantizer_new_with_metric(p_index, quantizer, d, nlist, qt, METRIC_L2, 1);
}

int faiss_IndexIVFScalarQuantizer_new_with_metric(FaissIndexIVFScalarQuantizer** p_index, FaissIndex* quantizer,
                                                  size_t d, size_t nlist, FaissQuantizerType qt, FaissMetricType metric,
                                                  int encode_residual) {
  return guarded([&] {
    new_ivf(p_index, quantizer, scalar_encoder(static_cast<idx_t>(d), qt), nlist, metric, encode_residual != 0);
  });
}

void faiss_IndexIVFScalarQuantizer_free(FaissIndexIVFScalarQuantizer* obj) { faiss_Index_free(obj); }
FaissIndexIVFScalarQuantizer* faiss_IndexIVFScalarQuantizer_cast(FaissIndex* index) {
  return cast_to(Family::ivf_scalar, index);
}
size_t faiss_IndexIVFScalarQuantizer_nlist(const FaissIndexIVFScalarQuantizer* index) {
  return lists_of(Family::ivf_scalar, index);
}
size_t faiss_IndexIVFScalarQuantizer_nprobe(const FaissIndexIVFScalarQuantizer* index) {
  return probes_of(Family::ivf_scalar, index);
}
void faiss_IndexIVFScalarQuantizer_set_nprobe(FaissIndexIVFScalarQuantizer* index, size_t nprobe) {
  set_probes(Family::ivf_scalar, index, nprobe);
}
FaissIndex* faiss_IndexIVFScalarQuantizer_quantizer(const FaissIndexIVFScalarQuantizer* index) {
  return quantizer_of(Family::ivf_scalar, index);
}
int faiss_IndexIVFScalarQuantizer_own_fields(const FaissIndexIVFScalarQuantizer* index) {
  return own_fields_of(Family::ivf_scalar, index);
}
void faiss_IndexIVFScalarQuantizer_set_own_fields(FaissIndexIVFScalarQuantizer* index, int own_fields) {
  set_own_fields(Family::ivf_scalar, index, own_fields);
}

int faiss_IndexScalarQuantizer_new_with(FaissIndexScalarQuantizer** p_index, idx_t d, FaissQuantizerType qt,
                                        FaissMetricType metric) {
  return construct(p_index, "p_index", [&] {
    return new IndexHandle(index_of<CodesIndex>(default_backend(), scalar_encoder(d, qt), checked_metric(metric)));
  });
}

void faiss_IndexScalarQuantizer_free(FaissIndexScalarQuantizer* obj) { faiss_Index_free(obj); }
FaissIndexScalarQuantizer* faiss_IndexScalarQuantizer_cast(FaissIndex* index) { return cast_to(Family::scalar, index); }

int faiss_IndexIVFFlat_new(FaissIndexIVFFlat** p_index) {
  return new_without_dimensions(p_index, Quantizer::floats(0), true);
}

int faiss_IndexScalarQuantizer_new(FaissIndexScalarQuantizer** p_index) {
  return new_without_dimensions(p_index, *Quantizer::scalar(0, QT_8bit), false);
}

int faiss_IndexIVFScalarQuantizer_new(FaissIndexIVFScalarQuantizer** p_index) {
  return new_without_dimensions(p_index, *Quantizer::scalar(0, QT_8bit), true);
}
