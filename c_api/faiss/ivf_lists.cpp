// The lists of IVF indexes, of floats and of bits.
#include <bit>
#include <cstdio>
#include <map>
#include <numeric>

#include "c_api/faiss/ivf_handle.hpp"
#include "c_api/support/arguments.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/indexes/ivf.hpp"
#include "core/quantize/kmeans.hpp"
#include "faiss/c_api/IndexBinaryIVF_c_ex.h"
#include "faiss/c_api/IndexIVFFlat_c.h"
#include "faiss/c_api/IndexIVF_c_ex.h"
#include "faiss/c_api/IndexScalarQuantizer_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

Index& with_lists(const FaissIndex* index, const char* name = "index") {
  return *unwrap_family(Family::ivf, index, name).index;
}
Index& with_lists(const FaissIndexBinary* index, const char* name = "index") {
  return *unwrap_binary_ivf(index, name).index;
}

const Ivf& ivf_of(const Index& index) { return static_cast<const Ivf&>(index.engine()); }

/// Calls use(const Ivf&) with a snapshot, if the index is trained and so has lists.
template <typename Use>
void read_lists(const Index& index, Use use) {
  const InUse mark = index.mark_in_use();
  const std::shared_ptr<const Engine> engine = index.snapshot();
  if (engine->trained()) use(static_cast<const Ivf&>(*engine));
}

uint32_t checked_list(const Index& index, size_t list_no) {
  const auto lists = static_cast<size_t>(ivf_of(index).nlist());
  require(list_no < lists, "list_no is ", list_no, "; it must be below nlist, ", lists);
  return static_cast<uint32_t>(list_no);
}

size_t size_of_list(const Index& index, size_t list_no) {
  const uint32_t list = checked_list(index, list_no);
  size_t size = 0;
  read_lists(index, [&](const Ivf& ivf) { size = ivf.list_size(list); });
  return size;
}

std::vector<uint32_t> sizes_of_lists(const Index& index) {
  std::vector<uint32_t> sizes;
  read_lists(index, [&](const Ivf& ivf) { sizes = ivf.list_sizes(); });
  return sizes;
}

void print_sizes(const Index& index) {
  std::map<uint64_t, size_t> counts;
  for (const uint32_t size : sizes_of_lists(index)) ++counts[uint64_t{1} << std::bit_width(size)];
  for (const auto& [end, lists] : counts) std::puts(join(lists, " lists of fewer than ", end, " vectors").c_str());
}

/// A map that is there already keeps its kind.
void make_direct_map(Index& index, int keep) {
  index.write([&](Engine& engine) {
    auto& ivf = static_cast<Ivf&>(engine);
    if (keep == 0 || ivf.direct_map() == DirectMap::none)
      ivf.set_direct_map(keep != 0 ? DirectMap::array : DirectMap::none);
  });
}

void merge(Index& index, Index& other, idx_t add_id) {
  index.require_trained();
  other.require_trained();
  Index::change_both(index, other, [&](Engine& to, Engine& from) {
    static_cast<Ivf&>(to).take_from(
        static_cast<Ivf&>(from), [](int64_t, int64_t, int64_t) { return true; }, add_id);
    from.clear();
  });
}

void set_direct_map(Index& index, int type) {
  const auto kind = static_cast<DirectMap>(checked_range(type, 0, 2, "direct_map_type"));
  index.write([&](Engine& engine) { static_cast<Ivf&>(engine).set_direct_map(kind); });
}

void count_selected(const Index& index, idx_t* counts, size_t size, const FaissSearchParameters* params) {
  const int64_t lists = ivf_of(index).nlist();
  require(size == static_cast<size_t>(lists), "list_counts_size is ", size, "; it must be nlist, ", lists);
  checked_array(counts, lists, "list_counts");
  const Selection selection = Options(params).selection(1);
  std::vector<uint32_t> sizes(lists);
  read_lists(index, [&](const Ivf& ivf) {
    if (ivf.size() == 0) return;
    const Masks masks(selection, ivf, /*outlives_call=*/false);
    sizes = selection.selector ? ivf.lists().selected_sizes(masks.span()[0], {}) : ivf.list_sizes();
  });
  std::ranges::copy(sizes, counts);
}

void write_cardinalities(const Index& index, size_t* sizes, idx_t* numbers) {
  index.require_trained();
  const int64_t lists = ivf_of(index).nlist();
  std::ranges::copy(sizes_of_lists(index), checked_array(sizes, lists, "cardinalities"));
  if (numbers != nullptr) std::iota(numbers, checked_array(numbers, lists, "centroid_ids") + lists, 0);
}

void search_assigned(const Index& index, const Search& search, const Selection& selection, const idx_t* assign,
                     int store_pairs) {
  index.require_trained();
  const Ivf& ivf = ivf_of(index);
  const uint64_t asked = search.params.ivf ? search.params.ivf->nprobe : ivf.nprobe.get();
  require(asked > 0, "nprobe is 0; it must be at least 1");
  const auto count = static_cast<int64_t>(std::min<uint64_t>(asked, ivf.nlist()));
  const auto size = static_cast<size_t>(search.queries.count * count);
  if (size == 0) return;
  const std::shared_ptr<Backend> host = index.backend()->host();
  CallerArrays arrays(*host, search.options);
  const idx_t* lists = arrays.input(checked_array(assign, 1, "assign"), search.queries.count * count);
  Search on_host = arrays.search(search);
  arrays.run([&](const CallOptions& /*options*/) {
    use_trained_snapshot(index, [&](const Engine& engine) {
      const Masks masks(engine.size() > 0 ? selection : Selection(), engine, /*outlives_call=*/false);
      on_host.masks = masks.span();
      static_cast<const Ivf&>(engine).search_lists(on_host, {lists, size}, count, store_pairs != 0);
    });
  });
}

int add_assigned(Family family, FaissIndex* index, idx_t n, const float* x, const idx_t* xids, const idx_t* lists) {
  return guarded([&] {
    Index& self = *unwrap_family(family, index).index;
    const Rows rows = Options().rows(self, n, x);
    if (n == 0) return;
    self.require_trained();
    const std::shared_ptr<Backend> host = self.backend()->host();
    CallerArrays arrays(*host);
    const std::span chosen(arrays.input(checked_array(lists, n, "precomputed_idx"), n), static_cast<size_t>(n));
    arrays.run_change([&](const CallOptions& /*options*/) { add_to_lists(self, rows, xids, chosen); });
  });
}

}  // namespace

size_t faiss_IndexIVF_get_list_size(const FaissIndexIVF* index, size_t list_no) {
  return guarded_value([&] { return size_of_list(with_lists(index), list_no); });
}

double faiss_IndexIVF_imbalance_factor(const FaissIndexIVF* index) {
  return guarded_value([&] { return imbalance_of(sizes_of_lists(with_lists(index))); });
}

void faiss_IndexIVF_print_stats(const FaissIndexIVF* index) {
  guarded([&] { print_sizes(with_lists(index)); });
}

int faiss_IndexIVF_make_direct_map(FaissIndexIVF* index, int new_maintain_direct_map) {
  return guarded([&] { make_direct_map(with_lists(index), new_maintain_direct_map); });
}

int faiss_IndexIVF_merge_from(FaissIndexIVF* index, FaissIndexIVF* other, idx_t add_id) {
  return guarded([&] { merge(with_lists(index), with_lists(other, "other"), add_id); });
}

size_t faiss_IndexBinaryIVF_get_list_size(const FaissIndexBinaryIVF* index, size_t list_no) {
  return guarded_value([&] { return size_of_list(with_lists(index), list_no); });
}

double faiss_IndexBinaryIVF_imbalance_factor(const FaissIndexBinaryIVF* index) {
  return guarded_value([&] { return imbalance_of(sizes_of_lists(with_lists(index))); });
}

void faiss_IndexBinaryIVF_print_stats(const FaissIndexBinaryIVF* index) {
  guarded([&] { print_sizes(with_lists(index)); });
}

int faiss_IndexBinaryIVF_make_direct_map(FaissIndexBinaryIVF* index, int new_maintain_direct_map) {
  return guarded([&] { make_direct_map(with_lists(index), new_maintain_direct_map); });
}

int faiss_IndexBinaryIVF_merge_from(FaissIndexBinaryIVF* index, FaissIndexBinaryIVF* other, idx_t add_id) {
  return guarded([&] { merge(with_lists(index), with_lists(other, "other"), add_id); });
}

void faiss_IndexIVF_invlists_get_ids(const FaissIndexIVF* index, size_t list_no, idx_t* invlist) {
  guarded([&] {
    const uint32_t list = checked_list(with_lists(index), list_no);
    read_lists(with_lists(index), [&](const Ivf& ivf) {
      const int64_t size = ivf.list_size(list);
      checked_array(invlist, size, "invlist");

      ListStore::Reader reader(ivf.lists(), list);
      for (int64_t done = 0; done < size;) {
        for (const uint32_t key : reader.next(size - done, /*with_codes=*/false).keys) {
          invlist[done++] = ivf.ids().id_of(key);
        }
      }
    });
  });
}

int faiss_IndexIVF_copy_subset_to(const FaissIndexIVF* index, FaissIndexIVF* other, int subset_type, idx_t a1,
                                  idx_t a2) {
  return guarded([&] {
    const Index& source = with_lists(index);
    Index& target = with_lists(other, "other");
    source.require_trained();
    target.require_trained();
    require(&source != &target, "the two indexes are one and the same");
    use_trained_snapshot(source, [&](const Engine& engine) {
      const auto& from = static_cast<const Ivf&>(engine);
      target.change(
          {}, [&](Engine& to) { static_cast<Ivf&>(to).take_from(from, subset_of(from, subset_type, a1, a2), 0); });
    });
  });
}

int faiss_IndexIVF_search_preassigned(const FaissIndexIVF* index, idx_t n, const float* x, idx_t k, const idx_t* assign,
                                      const float* centroid_dis, float* distances, idx_t* labels, int store_pairs) {
  return faiss_IndexIVF_search_preassigned_with_params(index, n, x, k, assign, centroid_dis, distances, labels,
                                                       store_pairs, nullptr);
}

int faiss_IndexIVF_search_preassigned_with_params(const FaissIndexIVF* index, idx_t n, const float* x, idx_t k,
                                                  const idx_t* assign, const float* /*centroid_dis*/, float* distances,
                                                  idx_t* labels, int store_pairs,
                                                  const FaissSearchParametersIVF* params) {
  return guarded([&] {
    const Index& self = with_lists(index);
    const Options options(params);
    search_assigned(self, options.search(self, n, x, k, distances, labels), options.selection(n), assign, store_pairs);
  });
}

int faiss_IndexBinaryIVF_search_preassigned(const FaissIndexBinaryIVF* index, idx_t n, const uint8_t* x, idx_t k,
                                            const idx_t* cidx, const int32_t* /*cdis*/, int32_t* dis, idx_t* idx,
                                            int store_pairs, const FaissSearchParametersIVF* params) {
  return guarded([&] {
    const Index& self = with_lists(index);
    const Options options(params, Element::bit);
    Search search = options.search(self, n, x, k, nullptr, idx);
    with_whole_distances(self, checked_array(dis, n, "dis"), n * k, [&](float* distances) {
      search.distances = distances;
      search_assigned(self, search, options.selection(n), cidx, store_pairs);
    });
  });
}

int faiss_IndexIVFFlat_add_core(FaissIndexIVFFlat* index, idx_t n, const float* x, const idx_t* xids,
                                const int64_t* precomputed_idx) {
  return add_assigned(Family::ivf_flat, index, n, x, xids, precomputed_idx);
}

int faiss_IndexIVFScalarQuantizer_add_core(FaissIndexIVFScalarQuantizer* index, idx_t n, const float* x,
                                           const idx_t* xids, const idx_t* precomputed_idx) {
  return add_assigned(Family::ivf_scalar, index, n, x, xids, precomputed_idx);
}

int faiss_IndexIVFFlat_update_vectors(FaissIndexIVFFlat* index, int nv, idx_t* idx, const float* v) {
  return guarded([&] {
    Index& self = *unwrap_family(Family::ivf_flat, index).index;
    self.upsert(Options().rows(self, nv, v), checked_array(idx, nv, "idx"), {});
  });
}

// From bleve's fork.

int faiss_IndexIVF_set_direct_map(FaissIndexIVF* index, int direct_map_type) {
  return guarded([&] { set_direct_map(with_lists(index), direct_map_type); });
}

int faiss_IndexBinaryIVF_set_direct_map(FaissIndexBinaryIVF* index, int direct_map_type) {
  return guarded([&] { set_direct_map(with_lists(index), direct_map_type); });
}

int faiss_IndexIVF_list_vector_count(const FaissIndexIVF* index, idx_t* list_counts, size_t list_counts_size,
                                     const FaissSearchParametersIVF* params) {
  return guarded([&] { count_selected(with_lists(index), list_counts, list_counts_size, params); });
}

int faiss_IndexBinaryIVF_list_vector_count(const FaissIndexBinaryIVF* index, idx_t* list_counts,
                                           size_t list_counts_size, const FaissSearchParametersIVF* params) {
  return guarded([&] { count_selected(with_lists(index), list_counts, list_counts_size, params); });
}

int faiss_IndexIVF_search_closest_eligible_centroids(const FaissIndexIVF* index, idx_t n, const float* x, idx_t k,
                                                     float* centroid_distances, idx_t* centroid_ids,
                                                     const FaissSearchParameters* params) {
  if (const int code = guarded([&] { with_lists(index).require_trained(); })) return code;
  return faiss_Index_search_with_params(faiss_IndexIVF_quantizer(index), n, x, k, params, centroid_distances,
                                        centroid_ids);
}

int faiss_IndexBinaryIVF_search_closest_eligible_centroids(const FaissIndexBinaryIVF* index, idx_t n, const uint8_t* x,
                                                           idx_t k, int32_t* centroid_distances, idx_t* centroid_ids,
                                                           const FaissSearchParameters* params) {
  if (const int code = guarded([&] { with_lists(index).require_trained(); })) return code;
  return faiss_IndexBinary_search_with_params(faiss_IndexBinaryIVF_quantizer(index), n, x, k, params,
                                              centroid_distances, centroid_ids);
}

int faiss_IndexBinaryIVF_search_preassigned_with_params(const FaissIndexBinaryIVF* index, idx_t n, const uint8_t* x,
                                                        idx_t k, const idx_t* assign, const int32_t* centroid_dis,
                                                        int32_t* distances, idx_t* labels, int store_pairs,
                                                        const FaissSearchParametersIVF* params) {
  return faiss_IndexBinaryIVF_search_preassigned(index, n, x, k, assign, centroid_dis, distances, labels, store_pairs,
                                                 params);
}

int faiss_IndexIVF_get_centroids_and_cardinality(const FaissIndexIVF* index, float* centroid_vectors,
                                                 size_t* cardinalities, idx_t* centroid_ids) {
  if (const int code = guarded([&] { write_cardinalities(with_lists(index), cardinalities, centroid_ids); }))
    return code;
  const auto lists = static_cast<idx_t>(faiss_IndexIVF_nlist(index));
  return faiss_Index_reconstruct_n(faiss_IndexIVF_quantizer(index), 0, lists, centroid_vectors);
}

int faiss_IndexBinaryIVF_get_centroids_and_cardinality(const FaissIndexBinaryIVF* index, uint8_t* centroid_vectors,
                                                       size_t* cardinalities, idx_t* centroid_ids) {
  if (const int code = guarded([&] { write_cardinalities(with_lists(index), cardinalities, centroid_ids); }))
    return code;
  const auto lists = static_cast<idx_t>(faiss_IndexBinaryIVF_nlist(index));
  return faiss_IndexBinary_reconstruct_n(faiss_IndexBinaryIVF_quantizer(index), 0, lists, centroid_vectors);
}

int faiss_IndexIVF_has_RaBitQ(const FaissIndex* index) {
  const Ivf* ivf = engine_as<Ivf>(index);
  return ivf != nullptr && ivf->encoder_settings()->is_rabitq() ? 0 : -1;
}

int faiss_SearchParametersRaBitQ_new_with(FaissSearchParametersIVF** p_sp, FaissIDSelector* sel, size_t nprobe,
                                          size_t max_codes) {
  return faiss_SearchParametersIVF_new_with(p_sp, sel, nprobe, max_codes);
}
