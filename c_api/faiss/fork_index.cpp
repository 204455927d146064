// What bleve's fork of Faiss adds for indexes of any kind. Its functions for lists are in ivf_lists.cpp.
#include <cstdlib>

#include "c_api/faiss/ivf_handle.hpp"
#include "c_api/faiss/stored_rows.hpp"
#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/backend/host_copy.hpp"
#include "core/base/parallel.hpp"
#include "core/files/records.hpp"
#include "core/groups/group.hpp"
#include "faiss/c_api/IndexBinaryIVF_c_ex.h"
#include "faiss/c_api/IndexBinary_c_ex.h"
#include "faiss/c_api/IndexIVF_c_ex.h"
#include "faiss/c_api/Index_c_ex.h"
#include "faiss/c_api/index_io_c_ex.h"
#include "faiss/c_api/utils/utils_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

size_t host_bytes_of(const Index& index) {
  const Footprint bytes = index.engine().footprint(index.size());
  return bytes.host + (index.engine().device() == Backend::kCpu ? bytes.backend : 0);
}

void take_training(Index& target, const Index& source) {
  require(&target != &source, "the two indexes are one and the same");
  use_trained_snapshot(source, [&](const Engine& model) {
    target.write([&](Engine& engine) {
      require(engine.size() == 0, "target holds vectors, which its own training has coded");
      require(engine.copy_training(model), "target and source differ in description or metric, or need no training");
    });
  });
}

void write_to_buffer(const Index& index, Holds holds, size_t* p_size, uint8_t** p_bytes) {
  size_t& size_out = pointee(p_size, "buf_size");
  uint8_t*& bytes_out = pointee(p_bytes, "buf");
  std::unique_ptr<uint8_t, decltype(&std::free)> buffer(nullptr, std::free);
  size_t size = 0;
  size_t capacity = 0;
  const auto append = [&](std::span<const std::byte> bytes) {
    if (size + bytes.size() > capacity) {
      capacity = std::max(size + bytes.size(), capacity + capacity / 2);
      uint8_t* old = buffer.release();
      auto* larger = static_cast<uint8_t*>(std::realloc(old, capacity));
      buffer.reset(larger != nullptr ? larger : old);
      if (larger == nullptr) throw std::bad_alloc();
    }
    if (!bytes.empty()) std::memcpy(buffer.get() + size, bytes.data(), bytes.size());
    size += bytes.size();
  };
  Output output(append, {});
  write_index(output, index, holds);
  size_out = size;
  bytes_out = buffer.release();
}

std::shared_ptr<Index> read_from_buffer(const uint8_t* bytes, size_t size, Holds holds) {
  Input input = Input::of_memory({&pointee(bytes, "buf"), size}, {});
  return read_index(input, default_backend(), holds);
}

}  // namespace

int faiss_Index_reconstruct_batch(const FaissIndex* index, idx_t n, const idx_t* keys, float* recons) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    checked_array(keys, checked_count(n), "keys");
    checked_array(recons, n, "recons");
    if (n == 0) return;
    self.require_trained();
    CallerArrays arrays(*self.backend());
    const idx_t* ids = arrays.input(keys, n);
    float* out = arrays.output(recons, n * self.dim());
    read_with(self, arrays,
              [&](const Engine& engine) { engine.reconstruct(HostCopy(*self.backend(), ids, n).span(), out); });
  });
}

int faiss_Index_dist_compute(const FaissIndex* index, const float* query, const idx_t* ids, size_t n_ids,
                             float* distances) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    const int64_t count = checked_count(static_cast<idx_t>(n_ids), "n_ids");
    checked_array(query, 1, "query");
    checked_array(ids, count, "ids");
    checked_array(distances, count, "distances");
    if (count == 0) return;
    self.require_trained();
    write_named_distances(self, 1, query, count, ids, distances);
  });
}

int faiss_Index_merge_from(FaissIndex* index, FaissIndex* other, idx_t add_id) {
  if (is_a(Family::ivf, index)) return faiss_IndexIVF_merge_from(index, other, add_id);
  return guarded([&] {
    Index& self = unwrap_index(index);
    Index& source = unwrap_index(other, "other");
    require(add_id == 0, "add_id is ", add_id, "; it must be 0 unless the indexes are IVF");
    self.require_trained();
    source.require_trained();
    Index::change_both(self, source, [](Engine& to, Engine& from) {
      merge_index(from, to);
      from.clear();
    });
  });
}

int faiss_Index_size(const FaissIndex* index, size_t* p_size) {
  return guarded([&] { pointee(p_size, "p_size") = host_bytes_of(unwrap_index(index)); });
}

int faiss_IndexBinary_size(const FaissIndexBinary* index, size_t* p_size) {
  return guarded([&] { pointee(p_size, "p_size") = host_bytes_of(unwrap_binary(index)); });
}

int faiss_IndexBinary_sa_code_size(const FaissIndexBinary* index, size_t* p_size) {
  return guarded([&] { pointee(p_size, "p_size") = unwrap_binary(index).engine().code_bytes(); });
}

int faiss_Set_quantizers(FaissIndex* target, const FaissIndex* source) {
  return guarded([&] { take_training(unwrap_index(target, "target"), unwrap_index(source, "source")); });
}

int faiss_Set_quantizers_binary(FaissIndexBinary* target, const FaissIndexBinary* source) {
  return guarded([&] { take_training(unwrap_binary(target, "target"), unwrap_binary(source, "source")); });
}

void faiss_set_omp_threads(unsigned int n) { limit_parallel_width(static_cast<int>(std::min<unsigned>(n, INT32_MAX))); }

void faiss_real_to_binary(size_t n, size_t d, const float* x, uint8_t* bits) {
  guarded([&] {
    const int64_t count = checked_count(static_cast<idx_t>(n));
    const int dim = checked_dim(static_cast<idx_t>(d));
    require(dim % 8 == 0, "d is ", d, "; it must be a multiple of 8");
    checked_array(x, count, "x");
    checked_array(bits, count, "bits");
    for_each_chunk(count, sizeof(float) * dim, [&](int64_t first, int64_t rows) {
      std::ranges::copy(packed_bits({x + first * dim, static_cast<size_t>(rows * dim)}), bits + first * dim / 8);
    });
  });
}

int faiss_write_index_buf(const FaissIndex* idx, size_t* buf_size, uint8_t** buf) {
  return guarded([&] { write_to_buffer(unwrap_index(idx, "idx"), Holds::floats, buf_size, buf); });
}

int faiss_write_index_binary_buf(const FaissIndexBinary* idx, size_t* buf_size, uint8_t** buf) {
  return guarded([&] { write_to_buffer(unwrap_binary(idx, "idx"), Holds::bits, buf_size, buf); });
}

void faiss_free_buf(uint8_t** buf) {
  if (buf != nullptr) std::free(std::exchange(*buf, nullptr));
}

int faiss_read_index_buf(const uint8_t* buf, size_t limit, int /*io_flags*/, FaissIndex** p_out) {
  return construct(p_out, "p_out", [&] { return new IndexHandle(read_from_buffer(buf, limit, Holds::floats)); });
}

int faiss_read_index_binary_buf(const uint8_t* buf, size_t limit, int /*io_flags*/, FaissIndexBinary** p_out) {
  return construct(p_out, "p_out", [&] { return new BinaryHandle(read_from_buffer(buf, limit, Holds::bits)); });
}
