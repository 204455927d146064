#include <cmath>
#include <cstdlib>
#include <exception>

#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/backend/caller_arrays.hpp"
#include "faiss/c_api/VectorTransform_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

using Sort = Transform::Kind;
using Direction = ResidentTransform::Direction;

void new_transform(FaissVectorTransform** p_vt, Transform transform) {
  FaissVectorTransform*& out = pointee(p_vt, "p_vt");
  transform.check();
  out = wrap<FaissVectorTransform>(new TransformHandle(std::move(transform)));
}

/// Locks a transform for its scope, and checks its kind. Sort::linear accepts every linear transform.
class LockedTransform {
 public:
  explicit LockedTransform(const FaissVectorTransform* vt, std::optional<Sort> sort = {}, const char* name = "")
      : shared_(*unwrap<TransformHandle>(vt, "vt").shared), lock_(shared_.mutex) {
    const Transform& transform = shared_.transform;
    require(!sort || (sort == Sort::linear ? transform.is_linear() : transform.kind == sort), "vt is not ", name);
  }
  Transform* operator->() const { return &shared_.transform; }
  Transform& operator*() const { return shared_.transform; }

 private:
  SharedTransform& shared_;
  std::lock_guard<std::mutex> lock_;
};

LockedTransform as_linear(const FaissVectorTransform* vt) {
  return LockedTransform(vt, Sort::linear, "a linear transform");
}
LockedTransform as_pca(const FaissVectorTransform* vt) { return LockedTransform(vt, Sort::pca, "a PCA"); }
LockedTransform as_opq(const FaissVectorTransform* vt) { return LockedTransform(vt, Sort::opq, "an OPQ"); }

std::shared_ptr<Backend> host_backend() { return make_backend(Backend::kCpu, nullptr); }

void map_rows(Backend& backend, const Transform& transform, Direction direction, const Rows& rows, float* out) {
  require(transform.trained(), "the transform is not trained; call faiss_VectorTransform_train first");
  if (rows.count == 0) return;
  const ResidentTransform resident(backend, transform, direction);
  resident.applied_to(rows).for_each(
      backend, 0, RowSource::NotFinite::pass, {},
      [&](int64_t first, const Dense& chunk) { std::copy_n(chunk.data, chunk.values(), out + first * chunk.dim); });
}

/// The functions that call this return no code, so a failure also fills the output with NaN, which no index takes.
void run_transform(const LockedTransform& transform, Direction direction, idx_t n, const float* in, float* out) {
  checked_array(in, checked_count(n), "the input");
  checked_array(out, n, "the output");
  const bool forward = direction == Direction::forward;
  const int64_t values = n * (forward ? transform->dim_out : transform->dim_in);
  const std::shared_ptr<Backend> backend = host_backend();
  CallerArrays arrays(*backend);
  const Rows rows = arrays.input(Rows::dense(in, n, forward ? transform->dim_in : transform->dim_out));
  float* const target = arrays.output(out, values);
  std::exception_ptr failure;
  arrays.run([&](const CallOptions&) {
    try {
      map_rows(*backend, *transform, direction, rows, target);
    } catch (...) {
      std::fill_n(target, values, NAN);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

int checked_rounds(int rounds) {
  require(rounds >= 0 && rounds <= kMaxTransformRounds, "the rounds are ", rounds, "; they must be from 0 to ",
          kMaxTransformRounds);
  return rounds;
}

}  // namespace

int faiss_VectorTransform_is_trained(const FaissVectorTransform* vt) {
  return guarded_value([&] { return LockedTransform(vt)->trained(); });
}

int faiss_VectorTransform_d_in(const FaissVectorTransform* vt) {
  return guarded_value([&] { return LockedTransform(vt)->dim_in; });
}

int faiss_VectorTransform_d_out(const FaissVectorTransform* vt) {
  return guarded_value([&] { return LockedTransform(vt)->dim_out; });
}

int faiss_VectorTransform_train(FaissVectorTransform* vt, idx_t n, const float* x) {
  return guarded([&] {
    const LockedTransform transform(vt);
    checked_array(x, checked_count(n), "x");
    const std::shared_ptr<Backend> backend = host_backend();
    CallerArrays arrays(*backend);
    const Rows rows = arrays.input(Rows::dense(x, n, transform->dim_in));
    arrays.run_change([&](const CallOptions& options) { transform->train(*backend, rows, options); });
  });
}

void faiss_VectorTransform_apply_noalloc(const FaissVectorTransform* vt, idx_t n, const float* x, float* xt) {
  guarded([&] { run_transform(LockedTransform(vt), Direction::forward, n, x, xt); });
}

float* faiss_VectorTransform_apply(const FaissVectorTransform* vt, idx_t n, const float* x) {
  return guarded_value([&] {
    const LockedTransform transform(vt);
    const size_t bytes = sizeof(float) * std::max<int64_t>(checked_count(n) * transform->dim_out, 1);
    std::unique_ptr<float, void (*)(void*)> out(static_cast<float*>(std::malloc(bytes)), std::free);
    if (!out) throw std::bad_alloc();
    run_transform(transform, Direction::forward, n, x, out.get());
    return out.release();
  });
}

void faiss_VectorTransform_reverse_transform(const FaissVectorTransform* vt, idx_t n, const float* xt, float* x) {
  guarded([&] { run_transform(LockedTransform(vt), Direction::back, n, xt, x); });
}

void faiss_LinearTransform_transform_transpose(const FaissLinearTransform* vt, idx_t n, const float* y, float* x) {
  guarded([&] { run_transform(as_linear(vt), Direction::transpose, n, y, x); });
}

int faiss_LinearTransform_have_bias(const FaissLinearTransform* vt) {
  return guarded_value([&] { return as_linear(vt)->biased(); });
}

int faiss_LinearTransform_is_orthonormal(const FaissLinearTransform* vt) {
  return guarded_value([&] { return as_linear(vt)->orthonormal(*host_backend()); });
}

void faiss_LinearTransform_set_is_orthonormal(FaissLinearTransform* vt) {
  guarded([&] { as_linear(vt); });
}

int faiss_RandomRotationMatrix_new_with(FaissRandomRotationMatrix** p_vt, int d_in, int d_out) {
  return guarded([&] { new_transform(p_vt, Transform::of(Sort::rotation, d_in, d_out)); });
}

int faiss_PCAMatrix_new_with(FaissPCAMatrix** p_vt, int d_in, int d_out, float eigen_power, int random_rotation) {
  return guarded([&] {
    require(std::abs(eigen_power) <= 1, "eigen_power is ", eigen_power, "; it must be from -1 to 1");
    Transform pca = Transform::of(Sort::pca, d_in, d_out);
    pca.eigen_power = eigen_power;
    pca.rotate = random_rotation != 0;
    new_transform(p_vt, pca);
  });
}

float faiss_PCAMatrix_eigen_power(const FaissPCAMatrix* vt) {
  return guarded_value([&] { return as_pca(vt)->eigen_power; });
}

int faiss_PCAMatrix_random_rotation(const FaissPCAMatrix* vt) {
  return guarded_value([&] { return as_pca(vt)->rotate; });
}

int faiss_PCAMatrix_balanced_bins(const FaissPCAMatrix* vt) {
  return guarded_value([&] { return as_pca(vt)->bins; });
}

void faiss_PCAMatrix_set_balanced_bins(FaissPCAMatrix* vt, int balanced_bins) {
  guarded([&] { as_pca(vt)->bins = balanced_bins; });
}

int faiss_ITQMatrix_new_with(FaissITQMatrix** p_vt, int d) {
  return guarded([&] { new_transform(p_vt, Transform::of(Sort::itq_rotation, d, d)); });
}

int faiss_ITQTransform_new_with(FaissITQTransform** p_vt, int d_in, int d_out, int do_pca) {
  return guarded([&] {
    Transform itq = Transform::of(Sort::itq, d_in, d_out);
    itq.reduce = do_pca != 0;
    new_transform(p_vt, itq);
  });
}

int faiss_ITQTransform_do_pca(const FaissITQTransform* vt) {
  return guarded_value([&] { return LockedTransform(vt, Sort::itq, "an ITQ transform")->reduce; });
}

int faiss_OPQMatrix_new_with(FaissOPQMatrix** p_vt, int d, int M, int d2) {
  return guarded([&] {
    Transform opq = Transform::of(Sort::opq, d, d2 == -1 ? d : d2);
    opq.parts = M;
    new_transform(p_vt, opq);
  });
}

int faiss_OPQMatrix_niter(const FaissOPQMatrix* vt) {
  return guarded_value([&] { return as_opq(vt)->rounds; });
}

void faiss_OPQMatrix_set_niter(FaissOPQMatrix* vt, int niter) {
  guarded([&] { as_opq(vt)->rounds = checked_rounds(niter); });
}

int faiss_OPQMatrix_niter_pq(const FaissOPQMatrix* vt) {
  return guarded_value([&] { return as_opq(vt)->word_rounds; });
}

void faiss_OPQMatrix_set_niter_pq(FaissOPQMatrix* vt, int niter_pq) {
  guarded([&] { as_opq(vt)->word_rounds = checked_rounds(niter_pq); });
}

int faiss_OPQMatrix_verbose(const FaissOPQMatrix* vt) {
  return guarded_value([&] { return unwrap<TransformHandle>(vt, "vt").verbose.load(); });
}

void faiss_OPQMatrix_set_verbose(FaissOPQMatrix* vt, int verbose) {
  guarded([&] { unwrap<TransformHandle>(vt, "vt").verbose = verbose != 0; });
}

int faiss_RemapDimensionsTransform_new_with(FaissRemapDimensionsTransform** p_vt, int d_in, int d_out, int uniform) {
  return guarded([&] { new_transform(p_vt, Transform::remap(d_in, d_out, uniform != 0)); });
}

int faiss_NormalizationTransform_new_with(FaissNormalizationTransform** p_vt, int d, float norm) {
  return guarded([&] {
    if (norm != 2) fail(Status::unsupported, "norm is ", norm, "; it must be 2");
    new_transform(p_vt, Transform::of(Sort::unit_length, d, d));
  });
}

float faiss_NormalizationTransform_norm(const FaissNormalizationTransform* vt) {
  return guarded([&] { const LockedTransform transform(vt, Sort::unit_length, "a normalization"); }) == 0 ? 2 : 0;
}

int faiss_CenteringTransform_new_with(FaissCenteringTransform** p_vt, int d) {
  return guarded([&] { new_transform(p_vt, Transform::of(Sort::centre, d, d)); });
}

void faiss_VectorTransform_free(FaissVectorTransform* obj) { destroy<TransformHandle>(obj, "obj"); }
void faiss_LinearTransform_free(FaissLinearTransform* obj) { faiss_VectorTransform_free(obj); }
void faiss_RandomRotationMatrix_free(FaissRandomRotationMatrix* obj) { faiss_VectorTransform_free(obj); }
void faiss_PCAMatrix_free(FaissPCAMatrix* obj) { faiss_VectorTransform_free(obj); }
void faiss_ITQMatrix_free(FaissITQMatrix* obj) { faiss_VectorTransform_free(obj); }
void faiss_ITQTransform_free(FaissITQTransform* obj) { faiss_VectorTransform_free(obj); }
void faiss_OPQMatrix_free(FaissOPQMatrix* obj) { faiss_VectorTransform_free(obj); }
void faiss_RemapDimensionsTransform_free(FaissRemapDimensionsTransform* obj) { faiss_VectorTransform_free(obj); }
void faiss_NormalizationTransform_free(FaissNormalizationTransform* obj) { faiss_VectorTransform_free(obj); }
void faiss_CenteringTransform_free(FaissCenteringTransform* obj) { faiss_VectorTransform_free(obj); }
