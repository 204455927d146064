// Index creation and training. Rank 0 serializes the trained, empty index and every rank deserializes it, so all ranks
// hold the same bits whatever their devices.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "mpi/index.hpp"

namespace nearside::mpi {
namespace {

/// The k-means sample size per IVF list, the same as a single index uses.
constexpr int64_t kPointsPerCentroid = 256;
/// The k-means rounds, the same as a single index uses.
constexpr int kRounds = 10;
/// Vectors gathered on rank 0 to train transforms and quantizers. More than a single index samples for SQ, PQ or OPQ.
constexpr int64_t kGatheredPoints = int64_t{1} << 17;
/// Multiply-adds of a transform between two deadline checks.
constexpr int64_t kProductsPerStep = int64_t{1} << 29;

std::string with_id_map(const std::string& description) { return "IDMap2," + description; }

std::string without_id_map(std::string_view description) {
  std::string parts = join(",", description, ",");
  for (const std::string_view part : {",IDMap2,", ",IDMap,"}) {
    if (const size_t at = parts.find(part); at != std::string::npos) parts.erase(at, part.size() - 1);
  }
  return parts.substr(1, parts.size() - 2);
}

std::string serialize(const FaissIndex* index) {
  struct Sink {
    std::string bytes;
    bool full = false;
  } sink;
  const auto write = [](void* context, const void* bytes, size_t size) {
    Sink& to = *static_cast<Sink*>(context);
    try {
      to.bytes.append(static_cast<const char*>(bytes), size);
    } catch (const std::bad_alloc&) {
      to.full = true;
    }
    return to.full ? 1 : 0;
  };
  const nearside_status status = nearside_index_write(index, write, &sink, nullptr);
  if (sink.full) throw std::bad_alloc();
  check(status);
  return std::move(sink.bytes);
}

OwnedIndex deserialize(std::string_view file, const Place& place) {
  const auto read = [](void* context, void* bytes, size_t size) {
    auto& left = *static_cast<std::string_view*>(context);
    const size_t count = left.copy(static_cast<char*>(bytes), size);
    left.remove_prefix(count);
    return static_cast<int64_t>(count);
  };
  return make<OwnedIndex>(nearside_index_read, +read, &file, place.device, place.resources, nullptr);
}

/// Replaces the empty Flat index inside the serialized `wrapper` with the serialized `inner`. The C API has no other
/// way to put a trained index behind trained transforms.
std::string replace_inner_index(std::string wrapper, int dim, FaissMetricType metric, const std::string& inner) {
  const std::string flat = serialize(Place().make_index(dim, "Flat", metric).get());
  const size_t at = wrapper.find(flat);
  if (at == std::string::npos) fail(NEARSIDE_INTERNAL_ERROR, "the file of a wrapper does not hold its inner index");
  return std::move(wrapper.replace(at, flat.size(), inner));
}

/// An IVF factory string in three parts, such as "PCA32,", "IVF64,PQ8" and ",RFlat".
struct Layers {
  std::string transforms;  ///< Includes the trailing comma.
  std::string lists;       ///< The IVF part and its encoding.
  std::string reranking;   ///< Includes the leading comma.

  static std::optional<Layers> of(const std::string& description) {
    const size_t begin = description.find("IVF");
    if (begin == std::string::npos) return std::nullopt;
    const size_t end =
        std::min({description.find(",RFlat", begin), description.find(",Refine(", begin), description.size()});
    Layers layers{description.substr(0, begin), description.substr(begin, end - begin), description.substr(end)};
    // The re-rank is trained by itself, so it must be told that it ranks by cosine.
    constexpr std::string_view kRefine = ",Refine(";
    if (layers.transforms.find("L2") != std::string::npos && layers.reranking.starts_with(kRefine) &&
        layers.reranking.compare(kRefine.size(), 2, "L2") != 0) {
      layers.reranking.insert(kRefine.size(), "L2norm,");
    }
    return layers;
  }
};

/// This rank's range in the training vectors of all ranks, concatenated in rank order.
struct Points {
  const float* rows;
  int dim;
  int64_t first;
  int64_t count;
  int64_t total;

  /// This rank's part of a sample of at most `most` vectors: a random one from each of that many equal strata. The
  /// sample is the same for any number of ranks.
  std::vector<float> pick(int64_t most) const {
    const auto scaled = [](__int128_t value, int64_t by, int64_t over) {
      return static_cast<int64_t>(value * by / over);
    };
    const int64_t strata = std::min(most, total);
    std::vector<float> picked;
    picked.reserve((scaled(count, strata, total) + 2) * dim);
    for (int64_t stratum = scaled(first, strata, total); stratum < strata; ++stratum) {
      uint64_t hash = stratum;
      for (int round = 0; round < 3; ++round) hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93U;
      const int64_t begin = scaled(stratum, total, strata);
      const int64_t length = scaled(stratum + 1, total, strata) - begin;
      const int64_t own = begin + static_cast<int64_t>((hash ^ hash >> 32) % length) - first;
      if (own >= count) break;
      if (own >= 0) picked.insert(picked.end(), rows + own * dim, rows + (own + 1) * dim);
    }
    return picked;
  }
};

class Trainer {
 public:
  Trainer(Group& group, const State& state, const Points& points, const Options& options)
      : group_(group), state_(state), metric_(state.shard.metric()), points_(points), options_(options) {}

  /// Collective. Returns the serialized trained index on rank 0, and "" elsewhere.
  std::string run() {
    gather_sample(points_.pick(kGatheredPoints));
    const std::optional<Layers> layers = Layers::of(state_.description);
    return layers ? train_layers(*layers) : train_on_sample(with_id_map(state_.description));
  }

 private:
  bool is_rank_0() const { return group_.rank() == 0; }

  void gather_sample(const std::vector<float>& own) {
    const Shares shares = Shares::of(group_.collect(std::ssize(own) / points_.dim));
    const RowType type(points_.dim, MPI_FLOAT);
    sample_.resize(is_rank_0() ? int64_t{shares.total()} * points_.dim : 0);
    group_.exchange([&](Transfers& transfers) {
      transfers.gather(own.data(), shares.counts[group_.rank()], sample_.data(), shares, type.get(), 0);
    });
  }

  std::string train_on_sample(FaissIndex* index) const {
    const nearside_call_options step = options_.for_step();
    check(nearside_index_train(index, std::ssize(sample_) / faiss_Index_d(index), sample_.data(), &step));
    return serialize(index);
  }

  std::string train_on_sample(const std::string& description) const {
    return is_rank_0() ? train_on_sample(state_.place.make_index(points_.dim, description, metric_).get()) : "";
  }

  /// Applies the transforms of `pretransform`. Its inner index is Flat, so sa_encode yields the transformed vectors.
  std::vector<float> transformed(const FaissIndex* pretransform, const std::vector<float>& rows, int dim_out) const {
    const int64_t dim = faiss_Index_d(pretransform);
    const int64_t count = std::ssize(rows) / dim;
    const int64_t step = std::max<int64_t>(kProductsPerStep / (dim * dim_out), 1);
    std::vector<float> out(count * dim_out);
    for (int64_t first = 0; first < count; first += step) {
      options_.require_time();
      check(faiss_Index_sa_encode(pretransform, std::min(step, count - first), &rows[first * dim],
                                  reinterpret_cast<uint8_t*>(&out[first * dim_out])));
    }
    return out;
  }

  /// Collective. Runs libnearside's k-means on the `rows` of all ranks. Every rank gets the same centroids.
  std::vector<float> cluster(const std::vector<float>& rows, int dim, int64_t clusters) const {
    std::optional<Failure> failure;  // An exception must not pass through libnearside.
    auto sum = [&](std::span<double> values) {
      try {
        group_.sum(values);
      } catch (...) {
        failure = caught_failure();
      }
      return failure ? 1 : 0;
    };
    const auto call = [](void* to, double* values, size_t n) {
      return (*static_cast<decltype(sum)*>(to))({values, n});
    };
    const nearside_reduction reduction{sizeof reduction, group_.rank(), group_.size(), call, &sum};
    FaissClusteringParameters params;
    faiss_ClusteringParameters_init(&params);
    params.niter = kRounds;
    params.spherical = metric_ == METRIC_INNER_PRODUCT ? 1 : 0;
    const auto kmeans =
        make<OwnedClustering>(faiss_Clustering_new_with_params, dim, static_cast<int>(clusters), &params);
    const OwnedIndex flat = state_.place.make_index(dim, "Flat", metric_);
    nearside_call_options step = options_.for_step();
    step.reduction = &reduction;
    // A rank that fails here goes on to vote, which makes the next sum of the others fail.
    const nearside_status status =
        nearside_clustering_train(kmeans.get(), std::ssize(rows) / dim, rows.data(), flat.get(), &step);
    if (failure) throw Failure{*failure};
    check(status);
    float* centroids = nullptr;
    size_t size = 0;
    faiss_Clustering_centroids(kmeans.get(), &centroids, &size);
    return {centroids, centroids + size};
  }

  std::string train_layers(const Layers& layers) {
    const std::string outside = train_on_sample(with_id_map("Flat" + layers.reranking));
    int dim = points_.dim;
    std::string pretransform_file;
    OwnedIndex pretransform;
    if (!layers.transforms.empty()) {
      pretransform_file = train_on_sample(layers.transforms + "Flat");
      group_.broadcast(pretransform_file);
      pretransform = deserialize(pretransform_file, state_.place);
      dim = faiss_Index_d(faiss_IndexPreTransform_index(pretransform.get()));
      sample_ = transformed(pretransform.get(), sample_, dim);
    }
    const OwnedIndex lists = state_.place.make_index(dim, layers.lists, metric_);
    const auto clusters = static_cast<int64_t>(faiss_IndexIVF_nlist(lists.get()));
    require(points_.total >= clusters, "the ranks give ", points_.total, " vectors, too few to train ", clusters,
            " lists; give at least one for each list, and better 40 or more, or use fewer lists");
    std::vector<float> own = points_.pick(kPointsPerCentroid * clusters);
    if (pretransform) own = transformed(pretransform.get(), own, dim);
    const std::vector<float> centroids = cluster(own, dim, clusters);
    if (!is_rank_0()) return "";

    const nearside_call_options step = options_.for_step();
    check(nearside_index_add(faiss_IndexIVF_quantizer(lists.get()), clusters, centroids.data(), nullptr, &step));
    std::string file = train_on_sample(lists.get());
    if (pretransform) file = replace_inner_index(std::move(pretransform_file), dim, metric_, file);
    return replace_inner_index(outside, points_.dim, metric_, file);
  }

  Group& group_;
  const State& state_;
  FaissMetricType metric_;
  const Points& points_;
  const Options& options_;
  std::vector<float> sample_;  ///< Training sample. Empty except on rank 0.
};

}  // namespace

State create(Group& group, int dim, const char* description, FaissMetricType metric, const Place& place) {
  require(description != nullptr, "description is NULL");
  group.vote({{"d", dim}, {"metric", metric}, AgreedArg::text("description", description)});
  Place().make_index(dim, description, metric);  // So that a refusal quotes the description as it was given.
  State state;
  state.description = without_id_map(description);
  state.shard = Shard(place.make_index(dim, with_id_map(state.description), metric));
  state.place = {state.shard.device(), place.resources};
  return state;
}

void train(Group& group, State& state, int64_t count, const float* rows, const Options& options) {
  require_count(count);
  require_host_array(rows, count, alignof(float), "x", state.shard.device());
  const nearside_call_options& given = options.given();
  const int dim = state.shard.dim();
  if (given.element != NEARSIDE_ELEMENT_F32 || (given.row_stride != 0 && given.row_stride != sizeof(float) * dim)) {
    fail(NEARSIDE_UNSUPPORTED, "options.element or options.row_stride is set, but training takes dense float32");
  }
  if (state.shard.trained()) return;
  options.require_time();
  const float* bad = std::find_if(rows, rows + count * dim, [](float value) { return !std::isfinite(value); });
  require(bad == rows + count * dim, "row ", (bad - rows) / dim, " of x holds NaN or infinity");

  const std::vector<int64_t> counts = group.collect(count);
  const Points points{rows, dim, std::reduce(counts.begin(), counts.begin() + group.rank()), count,
                      std::reduce(counts.begin(), counts.end())};
  require(points.total > 0, "n is 0 on all ranks, too few to train");
  std::string file = Trainer(group, state, points, options).run();
  group.broadcast(file);
  Shard trained(deserialize(file, state.place));
  group.commit();
  state.shard = std::move(trained);
}

}  // namespace nearside::mpi
