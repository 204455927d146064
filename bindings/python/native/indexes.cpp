// Indexes, selectors and k-means. The Python side has checked that each address covers what the call will touch.
#include "options.hpp"

namespace nearside::python {
namespace {

using namespace nb::literals;

template <typename T>
nb::bytearray copy_of(const T* values, size_t count) {
  return nb::bytearray(values, count * sizeof(T));
}

template <typename Selector, typename... Parameters, typename... Arguments>
Handle selector(int (*function)(Selector**, Parameters...), Arguments... arguments) {
  Selector* made = nullptr;
  call(function, &made, arguments...);
  return own<faiss_IDSelector_free>(reinterpret_cast<FaissIDSelector*>(made));
}

nb::tuple range_search(Lent index, idx_t n, Address x, float radius, Options& options) {
  const Handle result = make<faiss_RangeSearchResult_free>(faiss_RangeSearchResult_new, n);
  options.run(nearside_index_range_search, index, n, at(x), radius, Lent(&result));
  size_t* limits = nullptr;
  idx_t* ids = nullptr;
  float* distances = nullptr;
  faiss_RangeSearchResult_lims(result, &limits);
  faiss_RangeSearchResult_labels(result, &ids, &distances);
  return nb::make_tuple(copy_of(limits, n + 1), copy_of(distances, limits[n]), copy_of(ids, limits[n]));
}

nb::bytearray kmeans(Lent index, idx_t n, Address x, int k, int rounds, int runs, int seed, int sample, bool spherical,
                     Options& options) {
  FaissClusteringParameters parameters;
  faiss_ClusteringParameters_init(&parameters);
  parameters.niter = rounds;
  parameters.nredo = runs;
  parameters.seed = seed;
  parameters.max_points_per_centroid = sample;
  parameters.spherical = spherical ? 1 : 0;
  const Handle clustering =
      make<faiss_Clustering_free>(faiss_Clustering_new_with_params, faiss_Index_d(index), k, &parameters);
  options.run(nearside_clustering_train, Lent(&clustering), n, at(x), index);
  float* centroids = nullptr;
  size_t count = 0;
  faiss_Clustering_centroids(clustering, &centroids, &count);
  return copy_of(centroids, count);
}

nb::dict index_statistics(Handle* index) {
  auto all = sized<nearside_index_counts>();
  call(nearside_index_statistics, Lent(index), &all);
  nb::dict counts;
  counts["rows"] = all.rows;
  counts["dead_rows"] = all.dead_rows;
  counts["segments"] = all.segments;
  counts["changes"] = all.changes;
  counts["merges"] = all.merges;
  counts["merged_rows"] = all.merged_rows;
  counts["merges_put_off"] = all.merges_put_off;
  return counts;
}

void bind_selectors(nb::module_& m) {
  m.def("select_range", [](idx_t start, idx_t stop) { return selector(faiss_IDSelectorRange_new, start, stop); });
  m.def("select_ids", [](size_t n, Address ids) { return selector(faiss_IDSelectorBatch_new, n, at<idx_t>(ids)); });
  m.def("select_bits",
        [](size_t n, Address bits) { return selector(faiss_IDSelectorBitmap_new, n, at<uint8_t>(bits)); });
  m.def("select_not", [](Handle* a) { return selector(faiss_IDSelectorNot_new, Lent(a)); });
  m.def("select_and", [](Handle* a, Handle* b) { return selector(faiss_IDSelectorAnd_new, Lent(a), Lent(b)); });
  m.def("select_or", [](Handle* a, Handle* b) { return selector(faiss_IDSelectorOr_new, Lent(a), Lent(b)); });
  m.def("select_xor", [](Handle* a, Handle* b) { return selector(faiss_IDSelectorXOr_new, Lent(a), Lent(b)); });
  m.def("selects", [](const Handle& selector, idx_t id) { return faiss_IDSelector_is_member(selector, id) != 0; });
  m.def("filter_new", [](Handle* index, Handle* selector) {
    return make<nearside_filter_free>(nearside_filter_new, Lent(index), Lent(selector));
  });
  m.def(
      "parameters_new",
      [](Handle* selector, size_t nprobe) {
        if (nprobe == 0) return make<faiss_SearchParameters_free>(faiss_SearchParameters_new, Lent(selector));
        return make<faiss_SearchParameters_free>(faiss_SearchParametersIVF_new_with, Lent(selector), nprobe, 0);
      },
      "selector"_a.none(), "nprobe"_a);
}

void bind_upkeep(nb::module_& m) {
  m.def("index_new", [](int dim, const char* description, int metric, int device, Handle* resources) {
    return make<faiss_Index_free>(nearside_index_new, dim, description, static_cast<FaissMetricType>(metric), device,
                                  Lent(resources));
  });
  m.def("index_copy", [](Handle* index, int device, Handle* resources) {
    return make<faiss_Index_free>(nearside_index_copy, Lent(index), device, Lent(resources));
  });
  m.def("index_save", [](Handle* index, const nb::bytes& path, Options& options) {
    options.run(nearside_index_save, Lent(index), path.c_str());
  });
  m.def("index_load", [](const nb::bytes& path, int device, Handle* resources, Options& options, bool rerank_in_file) {
    FaissIndex* made = nullptr;
    options.run(rerank_in_file ? nearside_index_load_rerank_in_file : nearside_index_load, &made, path.c_str(), device,
                Lent(resources));
    return own<faiss_Index_free>(made);
  });
  m.def("index_open_durable", [](const nb::bytes& path, int dim, const char* description, int metric, int device,
                                 Handle* resources, Options& options) {
    FaissIndex* made = nullptr;
    options.run(nearside_index_open_durable, &made, path.c_str(), dim, *description != 0 ? description : nullptr,
                static_cast<FaissMetricType>(metric), device, Lent(resources));
    return own<faiss_Index_free>(made);
  });
  m.def("index_checkpoint",
        [](Handle* index, Options& options) { options.run(nearside_index_checkpoint, Lent(index)); });
  m.def("index_close", [](Handle* index) { call(nearside_index_close, Lent(index)); });
  m.def("index_facts", [](Handle* index) {
    return nb::make_tuple(faiss_Index_d(*index), static_cast<int>(faiss_Index_metric_type(*index)),
                          fetch<int>(nearside_index_device, Lent(index)));
  });
  m.def("index_size", [](const Handle& index) { return faiss_Index_ntotal(index); });
  m.def("index_is_trained", [](const Handle& index) {
    int trained = 0;
    without_gil([&] { trained = faiss_Index_is_trained(index); });
    return trained != 0;
  });
  m.def("index_set", [](Handle* index, const char* name, double value) {
    const Handle space = make<faiss_ParameterSpace_free>(faiss_ParameterSpace_new);
    call(faiss_ParameterSpace_set_index_parameter, Lent(&space), Lent(index), name, value);
  });
  m.def("index_estimate", [](Handle* index, idx_t n) {
    size_t device = 0;
    size_t host = 0;
    call(nearside_index_estimate, Lent(index), n, &device, &host);
    return nb::make_tuple(device, host);
  });
  m.def("index_reserve", [](Handle* index, idx_t n) { call(nearside_index_reserve, Lent(index), n); });
  m.def("index_trim", [](Handle* index) { call(nearside_index_trim, Lent(index)); });
  m.def("index_statistics", index_statistics);
  m.def("index_clear", [](Handle* index) { call(faiss_Index_reset, Lent(index)); });
  m.def("index_warm_up", [](Handle* index, idx_t n, idx_t k) { call(nearside_index_warm_up, Lent(index), n, k); });
}

void bind_work(nb::module_& m) {
  m.def("index_train", [](Handle* index, idx_t n, Address x, Options& options) {
    options.run(nearside_index_train, Lent(index), n, at(x));
  });
  m.def("index_add", [](Handle* index, idx_t n, Address x, Address ids, Options& options) {
    options.run(nearside_index_add, Lent(index), n, at(x), at<idx_t>(ids));
  });
  m.def("index_upsert", [](Handle* index, idx_t n, Address x, Address ids, Options& options) {
    options.run(nearside_index_upsert, Lent(index), n, at(x), at<idx_t>(ids));
  });
  m.def("index_search",
        [](Handle* index, idx_t n, Address x, idx_t k, Address distances, Address ids, Options& options) {
          options.run(nearside_index_search, Lent(index), n, at(x), k, at<float>(distances), at<idx_t>(ids));
        });
  m.def("index_search_by", [](Handle* index, Handle* distance, idx_t n, Address x, idx_t k, Address distances,
                              Address ids, Options& options) {
    options.run(nearside_index_search_by_distance, Lent(index), Lent(distance), n, at(x), k, at<float>(distances),
                at<idx_t>(ids));
  });
  m.def("index_range_search", [](Handle* index, idx_t n, Address x, float radius, Options& options) {
    return range_search(index, n, x, radius, options);
  });
  m.def("index_remove", [](Handle* index, Handle* selector) {
    return fetch<size_t>(faiss_Index_remove_ids, Lent(index), Lent(selector));
  });
  m.def("index_reconstruct",
        [](Handle* index, idx_t id, Address out) { call(faiss_Index_reconstruct, Lent(index), id, at<float>(out)); });
  m.def("index_reconstruct_run", [](Handle* index, idx_t first, idx_t n, Address out) {
    call(faiss_Index_reconstruct_n, Lent(index), first, n, at<float>(out));
  });
  m.def(
      "index_tune",
      [](Handle* index, idx_t n, Address x, idx_t k, double recall, Handle* exact, Options& options) {
        auto found = sized<nearside_tuning>();
        options.run(nearside_index_tune, Lent(index), n, at(x), k, recall, Lent(exact), &found);
        return nb::make_tuple(found.nprobe, found.ef_search, found.rerank_factor, found.recall, found.seconds);
      },
      "index"_a, "n"_a, "x"_a, "k"_a, "recall"_a, "exact"_a.none(), "options"_a);
  // The index is an empty one that has the dimension, the metric and the device.
  m.def("knn_graph", [](Handle* index, Handle* resources, idx_t n, Address x, idx_t k, int flags, Address distances,
                        Address ids, Options& options) {
    options.run(nearside_knn_graph, n, faiss_Index_d(*index), at(x), k, faiss_Index_metric_type(*index), flags,
                fetch<int>(nearside_index_device, Lent(index)), Lent(resources), at<float>(distances), at<idx_t>(ids));
  });
  m.def("clustering_train", [](Handle* clustering, idx_t n, Address x, Handle* index, Options& options) {
    options.run(nearside_clustering_train, Lent(clustering), n, at(x), Lent(index));
  });
  m.def("kmeans",
        [](Handle* index, idx_t n, Address x, int k, int rounds, int runs, int seed, int sample, bool spherical,
           Options& options) { return kmeans(index, n, x, k, rounds, runs, seed, sample, spherical, options); });
}

void bind_documents(nb::module_& m) {
  m.def("index_search_documents",
        [](Handle* index, Address queries, idx_t k, Address scores, Address ids, Address matches, Options& options) {
          options.run(nearside_index_search_documents, Lent(index), at<nearside_document_queries>(queries), k,
                      at<float>(scores), at<idx_t>(ids), at<idx_t>(matches));
        });
  m.def("index_upsert_documents", [](Handle* index, idx_t n, Address x, Address ids, Options& options) {
    options.run(nearside_index_upsert_documents, Lent(index), n, at(x), at<idx_t>(ids));
  });
  m.def(
      "index_tune_documents",
      [](Handle* index, Address queries, idx_t k, double recall, Handle* exact, Options& options) {
        auto found = sized<nearside_tuning>();
        options.run(nearside_index_tune_documents, Lent(index), at<nearside_document_queries>(queries), k, recall,
                    Lent(exact), &found);
        return nb::make_tuple(found.nprobe, found.ef_search, found.recall, found.seconds);
      },
      "index"_a, "queries"_a, "k"_a, "recall"_a, "exact"_a.none(), "options"_a);
}

}  // namespace

void bind_indexes(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("element", &Options::element)
      .def_rw("stream", &Options::stream)
      .def_rw("row_stride", &Options::row_stride)
      .def_rw("timeout_ns", &Options::timeout_ns)
      .def_rw("k_factor", &Options::k_factor)
      .def_rw("parameters", &Options::parameters)
      .def_rw("filters", &Options::filters)
      .def_rw("progress", &Options::progress);
  bind_selectors(module);
  bind_upkeep(module);
  bind_work(module);
  bind_documents(module);
}

}  // namespace nearside::python
