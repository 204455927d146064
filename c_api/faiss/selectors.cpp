#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/backend/caller_arrays.hpp"
#include "faiss/c_api/impl/AuxIndexStructures_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

template <typename Opaque, typename Make>
int new_selector(Opaque** p_sel, Make make) {
  return construct(p_sel, "p_sel", [&] { return new_holder<SelectorHandle>(make()); });
}

template <typename Opaque>
int new_combination(Opaque** p_sel, SetOperation operation, const FaissIDSelector* lhs_sel,
                    const FaissIDSelector* rhs_sel) {
  return new_selector(p_sel, [&] {
    const SelectorPtr& left = unwrap_selector(lhs_sel, "lhs_sel");
    return combine(operation, left, unwrap_selector(rhs_sel, "rhs_sel"));
  });
}

template <typename Class>
const Class& unwrap_as(const void* sel, const char* kind) {
  const auto* selector = dynamic_cast<const Class*>(unwrap_selector(sel, "sel").get());
  if (selector == nullptr) fail(Status::invalid_argument, "sel is not a ", kind, " selector");
  return *selector;
}

}  // namespace

void faiss_IDSelector_free(FaissIDSelector* obj) { destroy<SelectorHandle>(obj, "obj"); }
void faiss_IDSelectorRange_free(FaissIDSelectorRange* obj) { destroy<SelectorHandle>(obj, "obj"); }
void faiss_IDSelectorBitmap_free(FaissIDSelectorBitmap* obj) { destroy<SelectorHandle>(obj, "obj"); }

int faiss_IDSelector_is_member(const FaissIDSelector* sel, idx_t id) {
  return guarded_value([&] { return unwrap_selector(sel, "sel")->contains(id) ? 1 : 0; });
}

int faiss_IDSelectorRange_new(FaissIDSelectorRange** p_sel, idx_t imin, idx_t imax) {
  return new_selector(p_sel, [&] { return std::make_shared<RangeSelector>(imin, imax); });
}

idx_t faiss_IDSelectorRange_imin(const FaissIDSelectorRange* sel) {
  return guarded_value([&] { return unwrap_as<RangeSelector>(sel, "range").begin(); });
}

idx_t faiss_IDSelectorRange_imax(const FaissIDSelectorRange* sel) {
  return guarded_value([&] { return unwrap_as<RangeSelector>(sel, "range").end(); });
}

int faiss_IDSelectorBatch_new(FaissIDSelectorBatch** p_sel, size_t n, const idx_t* indices) {
  return new_selector(p_sel, [&] {
    require(n <= kMaxRows, "n is ", n, "; the limit is ", kMaxRows);
    const auto count = static_cast<int64_t>(n);
    CallerArrays arrays(shared_host());
    const idx_t* ids = arrays.input(checked_array(indices, count, "indices"), count);
    SelectorPtr selector;
    arrays.run([&](const CallOptions& /*options*/) { selector = std::make_shared<BatchSelector>(std::span(ids, n)); });
    return selector;
  });
}

int faiss_IDSelectorBatch_nbits(const FaissIDSelectorBatch* sel) {
  return guarded_value([&] { return unwrap_as<BatchSelector>(sel, "batch").set().sieve_bits(); });
}

idx_t faiss_IDSelectorBatch_mask(const FaissIDSelectorBatch* sel) {
  return (idx_t{1} << faiss_IDSelectorBatch_nbits(sel)) - 1;
}

int faiss_IDSelectorBitmap_new(FaissIDSelectorBitmap** p_sel, size_t n, const uint8_t* bitmap) {
  return new_selector(p_sel, [&] {
    constexpr size_t kMaxBytes = size_t{1} << 60;  // One bit for each id that is not negative.
    require(n <= kMaxBytes, "n is ", n, "; the limit is ", kMaxBytes);
    const std::span bytes(checked_array(bitmap, static_cast<int64_t>(n), "bitmap"), n);
    require(n == 0 || shared_host().caller_memory()->locate(bitmap, Backend::kCpu).kind != Location::Kind::device,
            "bitmap is device memory; a selector borrows its bytes, so the host must be able to read them");
    return std::make_shared<BitmapSelector>(bytes);
  });
}

size_t faiss_IDSelectorBitmap_n(const FaissIDSelectorBitmap* sel) {
  return guarded_value([&] { return unwrap_as<BitmapSelector>(sel, "bitmap").bytes().size(); });
}

const uint8_t* faiss_IDSelectorBitmap_bitmap(const FaissIDSelectorBitmap* sel) {
  return guarded_value([&] { return unwrap_as<BitmapSelector>(sel, "bitmap").bytes().data(); });
}

int faiss_IDSelectorNot_new(FaissIDSelectorNot** p_sel, const FaissIDSelector* sel) {
  return new_selector(p_sel, [&] { return complement(unwrap_selector(sel, "sel")); });
}

int faiss_IDSelectorAnd_new(FaissIDSelectorAnd** p_sel, const FaissIDSelector* lhs_sel,
                            const FaissIDSelector* rhs_sel) {
  return new_combination(p_sel, SetOperation::both, lhs_sel, rhs_sel);
}

int faiss_IDSelectorOr_new(FaissIDSelectorOr** p_sel, const FaissIDSelector* lhs_sel, const FaissIDSelector* rhs_sel) {
  return new_combination(p_sel, SetOperation::either, lhs_sel, rhs_sel);
}

int faiss_IDSelectorXOr_new(FaissIDSelectorXOr** p_sel, const FaissIDSelector* lhs_sel,
                            const FaissIDSelector* rhs_sel) {
  return new_combination(p_sel, SetOperation::exactly_one, lhs_sel, rhs_sel);
}
