// nearside knn: the nearest neighbours of every vector of a file, among the others.
#include "cli/failure.hpp"
#include "cli/index.hpp"
#include "cli/options.hpp"
#include "cli/report.hpp"

namespace nearside::cli {

void run_knn(const Options& options) {
  const Stopwatch stopwatch;
  VectorFiles vectors(options.vectors);
  vectors.require_rows();
  for (const auto& [name, path] : {std::pair{"--output", options.output}, {"--distances", options.distances}}) {
    if (!path.empty() && !has_extension(path, ".npy"))
      fail(name, ": found \"", path, "\"; expected a name that ends in .npy");
  }
  OutputFile output(options.output, options.vectors_and({}));
  std::optional<OutputFile> distances;
  if (!options.distances.empty()) distances.emplace(options.distances, options.vectors_and({options.output}));

  const int device = Index(1, "Flat", METRIC_L2, options.device).device();
  const std::span<const float> rows = vectors.read(0, vectors.rows());
  std::vector<idx_t> ids(vectors.rows() * options.k);
  std::vector<float> scores(distances ? ids.size() : 0);
  Progress progress;
  const nearside_call_options call = progress.call_options();
  const int flags = (options.approximate ? NEARSIDE_KNN_APPROXIMATE : 0) |
                    (options.measure == Measure::cosine ? NEARSIDE_KNN_UNIT_LENGTH : 0);
  check(nearside_knn_graph(vectors.rows(), vectors.dim(), rows.data(), options.k,
                           options.measure == Measure::l2 ? METRIC_L2 : METRIC_INNER_PRODUCT, flags, device, nullptr,
                           distances ? scores.data() : nullptr, ids.data(), &call));
  progress.clear();

  output.write(npy_header({'i', 8}, vectors.rows(), options.k));
  output.write(bytes_of(ids));
  if (distances) {
    distances->write(npy_header({'f', 4}, vectors.rows(), options.k));
    distances->write(bytes_of(scores));
    distances->flush();
  }
  output.commit();
  if (distances) distances->commit();
  Report{{{"vectors", Value::whole(vectors.rows())},
          {"k", Value::whole(options.k)},
          {"device", Value::words(device_name(device))},
          {"seconds", Value::real(stopwatch.seconds(), 3)}}}
      .print(options.json);
}

}  // namespace nearside::cli
