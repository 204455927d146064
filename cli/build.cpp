// nearside build: from files of vectors to an index file.
#include <algorithm>
#include <filesystem>
#include <random>

#include "cli/calibration.hpp"
#include "cli/failure.hpp"
#include "cli/index.hpp"
#include "cli/options.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"

namespace nearside::cli {
namespace {

bool mentions(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

/// Adds what RaBitQ and --metric cosine need, unless the description has it.
std::string full_description(const Options& options, std::string text) {
  const size_t code = std::min({text.find("IVF"), text.find("HNSW"), text.find("RaBitQ")});
  const std::string front = text.substr(0, code);
  const bool rotated = mentions(front, "RR") || mentions(front, "PCAR") || mentions(front, "PCAWR") ||
                       mentions(front, "OPQ") || mentions(front, "ITQ");
  if (text.find("RaBitQ") < text.find("Refine") && !rotated) text.insert(code, "RR,");
  if (options.measure == Measure::cosine) {
    const size_t start = text.starts_with("IDMap") ? text.find(',') + 1 : 0;
    if (text.compare(start, 2, "L2") != 0) text.insert(start, "L2norm,");
    for (const std::string_view refine : {",RFlat", ",Refine(Flat)"}) {
      const size_t place = text.find(refine);
      if (place != std::string::npos) text.replace(place, refine.size(), ",Refine(L2norm,Flat)");
    }
  }
  return text;
}

/// The library uses at most 256 vectors for each list. Where those would be over 4 GiB, as few as 40 will do.
int64_t default_train_rows(int64_t lists, int dim) {
  const int64_t fitting = (int64_t{1} << 30) / dim;
  return std::max(40 * lists, std::min(std::max<int64_t>(256 * lists, 100'000), fitting));
}

/// Draws a deterministic sample from the whole file, since the file may be sorted.
std::vector<float> draw_sample(VectorFiles& vectors, int64_t count) {
  std::vector<float> sample;
  sample.reserve(count * vectors.dim());
  std::mt19937_64 random;
  Progress progress;
  uint64_t wanted = count;
  uint64_t unseen = vectors.rows();
  for (int64_t first = 0; wanted > 0; first += vectors.chunk_rows()) {
    progress.show("sampling", first, vectors.rows());
    const std::span<const float> chunk = vectors.read(first, vectors.chunk_rows());
    for (auto row = chunk.begin(); row != chunk.end(); row += vectors.dim(), --unseen) {
      if (random() % unseen >= wanted) continue;
      sample.insert(sample.end(), row, row + vectors.dim());
      --wanted;
    }
  }
  return sample;
}

/// The library takes a sample's last rows as queries, and the file may be sorted.
void shuffle_rows(std::span<float> values, size_t dim) {
  std::mt19937_64 random;
  for (size_t left = values.size() / dim; left > 1; --left) {
    if (const size_t other = random() % left; other != left - 1) {
      std::ranges::swap_ranges(values.subspan((left - 1) * dim, dim), values.subspan(other * dim, dim));
    }
  }
}

void place_rerank(const Index& index, const Options& options) {
  if (options.rerank == RerankPlace::host) check(nearside_index_rerank_on_host(index.handle(), 1));
  if (options.rerank != RerankPlace::file) return;
  check(nearside_index_rerank_in_file(index.handle(), std::filesystem::absolute(options.output).parent_path().c_str()));
}

void train(const Index& index, VectorFiles& vectors, int64_t count) {
  const std::vector<float> sample = draw_sample(vectors, count);
  Progress progress;
  progress.show("training", 0, 0);
  const nearside_call_options options = progress.call_options();
  if (nearside_index_train(index.handle(), count, sample.data(), &options) != NEARSIDE_OK) {
    fail("cannot train on ", count, " vectors: ", faiss_get_last_error());
  }
}

}  // namespace

void run_build(const Options& options) {
  const Stopwatch stopwatch;
  VectorFiles vectors(options.vectors);
  vectors.require_rows();
  Index::IdSource ids = options.ids.empty() ? nullptr : ids_in(options.ids, vectors);
  check_index_output(options.output, options.vectors_and({options.ids}));

  constexpr int64_t kAdviceRows = 100'000;
  std::optional<nearside_advice> advice;
  if (options.wanted_recall) {
    std::vector<float> sample = draw_sample(vectors, std::min(vectors.rows(), kAdviceRows));
    shuffle_rows(sample, vectors.dim());
    advice = choose_index(options, vectors, sample);
  }
  std::string description = full_description(options, advice ? advice->description : options.description);
  const FaissMetricType metric = options.measure == Measure::l2 ? METRIC_L2 : METRIC_INNER_PRODUCT;
  Index index(vectors.dim(), description, metric, options.device);
  if (ids && !index.takes_ids()) index = Index(vectors.dim(), description.insert(0, "IDMap,"), metric, options.device);
  if (!ids && faiss_IndexIDMap_cast(index.past_transforms()) != nullptr) ids = row_numbers;
  const bool has_lists = index.setting("nlist") > 0;
  for (const std::string& settings : options.settings) {
    index.set(settings);
    if (index.setting("max_codes") > 0) fail("--set ", settings, ": a file does not keep max_codes; give it to search");
    if (has_lists && index.setting("ht") > 0) {
      fail("--set ", settings, ": Faiss's format for IVF-PQ does not keep ht; give it to search");
    }
  }
  if (index.setting("k_factor_rf") > 0 || !advice) place_rerank(index, options);
  check(nearside_index_reserve(index.handle(), vectors.rows()));  // So that what cannot fit is refused before any work.
  int64_t train_rows = 0;
  if (faiss_Index_is_trained(index.handle()) == 0) {
    train_rows =
        options.train_rows.value_or(default_train_rows(static_cast<int64_t>(index.setting("nlist")), vectors.dim()));
    train_rows = std::min(train_rows, vectors.rows());
    train(index, vectors, train_rows);
  }
  // A graph is built far sooner from many rows at once than from chunks.
  constexpr int64_t kGraphValues = int64_t{1} << 30;
  const bool graph = index.setting("efSearch") > 0;
  index.add(vectors, ids, graph ? kGraphValues / vectors.dim() : 0);
  const auto is_set = [&](const char* name) {
    return std::ranges::any_of(options.settings, [&](const std::string& given) { return mentions(given, name); });
  };
  std::optional<Calibration> tuned;
  if (advice) {
    tuned = calibrate(index, options, vectors, ids ? ids : row_numbers, *advice);
  } else if (has_lists && !is_set("nprobe")) {
    tuned = calibrate_by_default(index, options, vectors, ids ? ids : row_numbers, !is_set("k_factor"));
  }
  index.save(options.output);

  Report report{{{"description", Value::words(description)},
                 {"vectors", Value::whole(index.size())},
                 {"dimensions", Value::whole(index.dim())},
                 {"train_rows", Value::whole(train_rows)},
                 {"device", Value::words(device_name(index.device()))},
                 {"seconds", Value::real(stopwatch.seconds(), 3)}}};
  if (tuned) {
    report.facts.push_back({"settings", Value::words(tuned->settings)});
    report.facts.push_back({"recall", Value::real(tuned->recall, 4)});
  }
  report.print(options.json);
  if (tuned && tuned->recall < options.wanted_recall.value_or(0)) {
    fail("the index was written, but its recall is below ", options.wanted_recall.value_or(0),
         "; build it with longer codes or with a re-rank");
  }
}

}  // namespace nearside::cli
