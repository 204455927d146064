#include "cli/index.hpp"

#include <cfloat>
#include <cmath>
#include <numeric>

#include "cli/failure.hpp"
#include "cli/progress.hpp"

namespace nearside::cli {

void check(int status) {
  if (status != 0) fail(faiss_get_last_error());
}

std::string device_name(int device) { return device == NEARSIDE_DEVICE_CPU ? "cpu" : join("gpu:", device); }

int64_t Neighbours::found(int64_t query) const {
  const auto is_padding = [&](int64_t place) { return ids[place] == -1 && std::abs(distances[place]) == FLT_MAX; };
  int64_t count = 0;
  while (count < k && !is_padding(query * k + count)) ++count;
  return count;
}

Index::Index(int dim, const std::string& description, FaissMetricType metric, int device) {
  FaissIndex* made = nullptr;
  check(nearside_index_new(&made, dim, description.c_str(), metric, device, nullptr));
  handle_.reset(made);
}

Index::Index(const std::string& path, int device) {
  Progress progress;
  const nearside_call_options options = progress.call_options();
  FaissIndex* loaded = nullptr;
  if (nearside_index_load(&loaded, path.c_str(), device, nullptr, &options) != NEARSIDE_OK) {
    fail("cannot load ", path, " as an index: ", faiss_get_last_error());
  }
  handle_.reset(loaded);
}

int Index::device() const {
  int device = NEARSIDE_DEVICE_CPU;
  check(nearside_index_device(handle(), &device));
  return device;
}

void Index::set(const std::string& settings) {
  FaissParameterSpace* space = nullptr;
  check(faiss_ParameterSpace_new(&space));
  const int status = faiss_ParameterSpace_set_index_parameters(space, handle(), settings.c_str());
  faiss_ParameterSpace_free(space);
  if (status != 0) fail("--set ", settings, ": ", faiss_get_last_error());
}

void Index::add(VectorFile& vectors, const IdSource& ids) {
  check(nearside_index_reserve(handle(), vectors.rows()));
  Progress progress;
  for (int64_t first = 0; first < vectors.rows(); first += vectors.chunk_rows()) {
    progress.show("adding", first, vectors.rows());
    const std::span<const float> chunk = vectors.read(first, vectors.chunk_rows());
    const int64_t count = std::ssize(chunk) / dim();
    if (nearside_index_add(handle(), count, chunk.data(), ids ? ids(first, count).data() : nullptr, nullptr) != 0) {
      fail("cannot add the ", count, " vectors from row ", first, ": ", faiss_get_last_error());
    }
  }
}

Neighbours Index::search(std::span<const float> queries, int64_t k) const {
  const int64_t count = std::ssize(queries) / dim();
  Neighbours best{k, std::vector<idx_t>(count * k), std::vector<float>(count * k)};
  check(nearside_index_search(handle(), count, queries.data(), k, best.distances.data(), best.ids.data(), nullptr));
  return best;
}

void Index::save(OutputFile& file) const {
  struct Sink {
    OutputFile& file;
    std::exception_ptr failure;
  } sink{file, nullptr};
  const auto write = [](void* context, const void* bytes, size_t size) {
    Sink& to = *static_cast<Sink*>(context);
    try {
      to.file.write({static_cast<const char*>(bytes), size});
    } catch (...) {
      to.failure = std::current_exception();
    }
    return to.failure ? 1 : 0;
  };
  Progress progress;
  const nearside_call_options options = progress.call_options();
  const nearside_status status = nearside_index_write(handle(), write, &sink, &options);
  if (sink.failure) std::rethrow_exception(sink.failure);
  check(status);
  file.commit();
}

std::vector<idx_t> row_numbers(int64_t first, int64_t count) {
  std::vector<idx_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Index::IdSource ids_in(const std::string& path, const VectorFile& vectors) {
  const auto file = std::make_shared<IdFile>(path, 1);
  if (file->rows() != vectors.rows()) file->refuse(join(vectors.rows(), " ids, one for each vector"));
  return [file](int64_t first, int64_t count) { return file->read(first, count); };
}

}  // namespace nearside::cli
