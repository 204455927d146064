// The lists of an IVF index.
#include "c_api/arguments.hpp"
#include "c_api/ivf_handle.hpp"
#include "core/kmeans.hpp"
#include "faiss/c_api/IndexIVF_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

/// Calls use(const Ivf&) if the index is trained, and so has lists.
template <typename Use>
void read_lists(const FaissIndex* index, Use use) {
  unwrap_family(Family::ivf, index).index->read([&](const Engine& engine) {
    if (engine.trained()) use(static_cast<const Ivf&>(engine));
  });
}

uint32_t checked_list(const FaissIndex* index, size_t list_no) {
  const auto lists = static_cast<size_t>(unwrap_ivf(Family::ivf, index).shape().lists);
  require(list_no < lists, "list_no is ", list_no, "; it must be below nlist, ", lists);
  return static_cast<uint32_t>(list_no);
}

}  // namespace

size_t faiss_IndexIVF_get_list_size(const FaissIndexIVF* index, size_t list_no) {
  size_t size = 0;
  guarded([&] {
    const uint32_t list = checked_list(index, list_no);
    read_lists(index, [&](const Ivf& ivf) { size = ivf.store()->list_size(list); });
  });
  return size;
}

void faiss_IndexIVF_invlists_get_ids(const FaissIndexIVF* index, size_t list_no, idx_t* invlist) {
  guarded([&] {
    const uint32_t list = checked_list(index, list_no);
    read_lists(index, [&](const Ivf& ivf) {
      const int64_t size = ivf.store()->list_size(list);
      checked_array(invlist, size, "invlist");
      const int64_t* ids = ivf.ids().values;
      ListStore::Reader reader(*ivf.store(), list);
      for (int64_t done = 0; done < size;) {
        for (const uint32_t position : reader.next(size - done, /*with_codes=*/false).positions) {
          invlist[done++] = ids != nullptr ? ids[position] : position;
        }
      }
    });
  });
}

double faiss_IndexIVF_imbalance_factor(const FaissIndexIVF* index) {
  return guarded_value([&] {
    double factor = 1;
    read_lists(index, [&](const Ivf& ivf) { factor = imbalance_of(ivf.store()->list_sizes()); });
    return factor;
  });
}

int faiss_IndexIVF_make_direct_map(FaissIndexIVF* index, int new_maintain_direct_map) {
  return guarded([&] {
    unwrap_family(Family::ivf, index).index->write([&](Engine& engine) {
      static_cast<Ivf&>(engine).keep_id_table(new_maintain_direct_map != 0);
    });
  });
}
