// The command line and main(). The only file that includes CLI11, which is slow to compile.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cstdlib>

#include "cli/failure.hpp"
#include "cli/options.hpp"
#include "cli/output_file.hpp"
#include "cli/report.hpp"
#include "nearside/nearside.h"

namespace nearside::cli {
namespace {

constexpr int kMisuse = 2;
constexpr const char* kDeviceNames = "auto, cpu, gpu or gpu:N";
constexpr int64_t kMostK = int64_t{1} << 24;
constexpr int64_t kMostRows = 4'000'000'000;

/// Parses a number in decimal only; CLI11 would take "010" for octal.
template <typename Number>
std::optional<Number> number_in(std::string_view text, Number least, Number most) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= least && number <= most) return number;
  return std::nullopt;
}

std::optional<int> device_named(std::string_view name) {
  if (name == "auto") return NEARSIDE_DEVICE_AUTO;
  if (name == "cpu") return NEARSIDE_DEVICE_CPU;
  if (name == "gpu") return 0;
  return name.starts_with("gpu:") ? number_in(name.substr(4), 0, INT32_MAX) : std::nullopt;
}

/// Reads NEARSIDE_DEVICE. CLI11 would read it for every subcommand, and those that do not run would override --device.
int default_device() {
  const char* name = std::getenv("NEARSIDE_DEVICE");
  if (name == nullptr || *name == '\0') return NEARSIDE_DEVICE_AUTO;
  if (const std::optional<int> device = device_named(name)) return *device;
  throw CLI::ValidationError("NEARSIDE_DEVICE", join("found \"", name, "\"; expected ", kDeviceNames));
}

std::optional<Measure> measure_named(std::string_view name) {
  if (name == "l2") return Measure::l2;
  if (name == "ip") return Measure::inner_product;
  if (name == "cosine") return Measure::cosine;
  return std::nullopt;
}

std::optional<RerankPlace> place_named(std::string_view name) {
  if (name == "device") return RerankPlace::device;
  if (name == "host") return RerankPlace::host;
  if (name == "file") return RerankPlace::file;
  return std::nullopt;
}

/// A whole number, perhaps followed by K, M, G or T for a power of 1,024.
std::optional<int64_t> bytes_in(std::string_view text) {
  const size_t unit = text.empty() ? std::string_view::npos : std::string_view("KMGT").find(text.back());
  const int shift = unit != std::string_view::npos ? 10 * static_cast<int>(unit + 1) : 0;
  const auto number = number_in<int64_t>(text.substr(0, text.size() - (shift > 0 ? 1 : 0)), 1, INT64_MAX >> shift);
  return number ? std::optional(*number << shift) : std::nullopt;
}

/// Declares the options of one subcommand.
class Subcommand {
 public:
  Subcommand(CLI::App& app, Options& options, const char* name, void (*run)(const Options&), const char* help)
      : app_(*app.add_subcommand(name, help)), options_(options) {
    app_.callback([&options, run] { options.run = run; });
    value("--device", options.device, device_named, kDeviceNames,
          "auto (GPU 0 if it is usable), cpu, gpu or gpu:N (default: NEARSIDE_DEVICE, or auto)")
        ->type_name("DEVICE");
    flag("--json", options.json, "Print one JSON object");
  }

  /// `parse` returns nullopt for invalid text; `expected` describes valid text in the message.
  template <typename Target, typename Parse>
  CLI::Option* value(const std::string& name, Target& target, Parse parse, const std::string& expected,
                     const char* help) {
    const auto take = [&target, name, parse, expected](const std::string& text) {
      const auto parsed = parse(text);
      if (!parsed) throw CLI::ValidationError(name, join("found \"", text, "\"; expected ", expected));
      target = *parsed;  // NOLINT(bugprone-optional-value-conversion): only some targets are optional.
    };
    return app_.add_option_function<std::string>(name, take, help);
  }

  CLI::Option* text(const char* name, std::string& target, const char* kind, const char* help) {
    const auto parse = [](const std::string& given) { return given.empty() ? std::nullopt : std::optional(given); };
    return value(name, target, parse, "a name", help)->type_name(kind);
  }

  template <typename Number, typename Target>
  CLI::Option* number(const char* name, Target& target, Number least, Number most, const char* help) {
    const auto parse = [=](const std::string& given) { return number_in(given, least, most); };
    const char* kind = std::is_integral_v<Number> ? "a whole number" : "a number";
    return value(name, target, parse, join(kind, " from ", least, " to ", most), help)->type_name("N");
  }

  void settings(const char* help) {
    app_.add_option("--set", options_.settings, help)->type_name("NAME=N,...")->allow_extra_args(false);
  }

  void flag(const char* name, bool& target, const char* help) {
    app_.add_flag_callback(
        name, [&target] { target = true; }, help);
  }

  void metric() {
    value("--metric", options_.measure, measure_named, "l2, ip or cosine", "l2 (the default), ip or cosine")
        ->type_name("METRIC");
  }

  void rerank() {
    value("--rerank", options_.rerank, place_named, "device, host or file",
          "Where the rows that re-rank lie: device (the default), host or file")
        ->type_name("PLACE");
  }

  void index_and_queries() {
    text("index", options_.index, "FILE", "An index, from build or from Faiss")->required();
    text("queries", options_.queries, "FILE", "The queries, in any format of vectors")->required();
    number<int64_t>("-k", options_.k, 1, kMostK, "Neighbours for each query (default 10)");
    rerank();
  }

  void input_vectors() {
    files("vectors", "The vectors, in one file or several: .npy, .fvecs, .bvecs, .fbin, .f16bin, .u8bin or .i8bin")
        ->required();
  }

  /// --vectors takes one name, so that it may stand before the index. Names after the queries are its further files.
  CLI::Option* indexed_vectors() {
    CLI::Option* vectors = files("--vectors", "The vectors that the index was built from, to search exactly");
    vectors->allow_extra_args(false);
    files("more", "Further files for --vectors")->needs(vectors);
    text("--ids", options_.ids, "FILE", "Their ids, if it was built with any")->needs(vectors);
    return vectors;
  }

 private:
  CLI::Option* files(const char* name, const char* help) {
    const auto take = [&paths = options_.vectors, name](const std::vector<std::string>& given) {
      if (std::ranges::count(given, "") > 0) throw CLI::ValidationError(name, "found \"\"; expected a name");
      paths.insert(paths.end(), given.begin(), given.end());
    };
    return app_.add_option_function<std::vector<std::string>>(name, take, help)->type_name("FILE");
  }

  CLI::App& app_;
  Options& options_;
};

void declare_info(CLI::App& app, Options& options) {
  Subcommand info(app, options, "info", run_info, "Describe an index, or else the build and each device");
  info.text("index", options.index, "FILE", "An index, from build or from Faiss");
  info.rerank();
}

void declare_build(CLI::App& app, Options& options) {
  Subcommand build(app, options, "build", run_build, "Make an index from files of vectors");
  build.input_vectors();
  build.text("-o,--output", options.output, "FILE", "The index to write")->required();
  CLI::Option* description = build.text("--description", options.description, "TEXT",
                                        "The kind of index, such as RR,IVF4096,RaBitQ4 (default Flat)");
  CLI::Option* recall = build
                            .number("--recall", options.wanted_recall, 0.001, 1.0,
                                    "Choose the index and its settings, to find this share of the true 10 nearest")
                            ->excludes(description);
  build
      .value("--memory", options.memory, bytes_in, "bytes, as in 40G",
             "The most that the chosen index may take on its device")
      ->type_name("BYTES")
      ->needs(recall);
  build.rerank();
  build.metric();
  build.text("--ids", options.ids, "FILE", "A .npy of one integer for each vector (default: row numbers)");
  build.number<int64_t>("--train-rows", options.train_rows, 1, kMostRows,
                        "Vectors to train on (default: by the lists)");
  build.settings("Settings to store in the index, such as nprobe=32 (default: tuned on the vectors)");
}

void declare_search(CLI::App& app, Options& options) {
  Subcommand search(app, options, "search", run_search, "Find the nearest neighbours of a file of queries");
  search.index_and_queries();
  search.settings("Settings for this search, such as nprobe=32");
  CLI::Option* output = search.text("-o,--output", options.output, "FILE", "A .npy for the ids, or a .tsv for a table");
  search.text("--distances", options.distances, "FILE", "A .npy for the distances")->needs(output);
}

void declare_documents(CLI::App& app, Options& options) {
  Subcommand documents(app, options, "documents", run_documents, "Rank documents, the vectors that share an id");
  documents.index_and_queries();
  documents.text("--lengths", options.lengths, "FILE", "A .npy with the number of vectors in each query (default 1)");
  documents.settings("Settings for this search, such as nprobe=32");
}

void declare_knn(CLI::App& app, Options& options) {
  Subcommand knn(app, options, "knn", run_knn, "Find the nearest neighbours of each vector among the others");
  knn.input_vectors();
  knn.number<int64_t>("-k", options.k, 1, kMostK, "Neighbours for each vector (default 10)");
  knn.metric();
  knn.flag("--approximate", options.approximate, "With many vectors, compare each only with those near it");
  knn.text("-o,--output", options.output, "FILE", "A .npy for the row numbers")->required();
  knn.text("--distances", options.distances, "FILE", "A .npy for the distances");
}

void declare_tune(CLI::App& app, Options& options) {
  Subcommand tune(app, options, "tune", run_tune, "Find the quickest settings that reach a recall");
  tune.index_and_queries();
  tune.number("--recall", options.recall, 0.001, 1.0, "The share of the true neighbours to find (default 0.95)");
  tune.indexed_vectors();
  tune.text("-o,--output", options.output, "FILE", "Where to write the index with those settings");
}

void declare_bench(CLI::App& app, Options& options) {
  Subcommand bench(app, options, "bench", run_bench, "Measure the speed and the recall of an index");
  bench.index_and_queries();
  bench.settings("Settings to measure, such as nprobe=32; each --set gives a row");
  CLI::Option* vectors = bench.indexed_vectors();
  bench
      .text("--truth", options.truth, "FILE",
            "The ids of the true neighbours: .npy, .ivecs, .ibin or big-ann-benchmarks'")
      ->excludes(vectors);
  bench.number<int64_t>("--batch", options.batch, 1, kMostRows, "Queries in one call (default 10000)");
  bench.number("--seconds", options.seconds, 0.0, 600.0, "How long to time each row (default 1)");
}

int run_command(int count, char** arguments) {
  Options options;
  CLI::App app("Similarity search on files of vectors, on a GPU or the CPU.", "nearside");
  app.set_version_flag("--version", join("nearside ", nearside_version()));
  app.require_subcommand(0, 1);
  declare_info(app, options);
  declare_build(app, options);
  declare_search(app, options);
  declare_documents(app, options);
  declare_knn(app, options);
  declare_tune(app, options);
  declare_bench(app, options);
  try {
    app.parse(count, arguments);
    if (options.run == nullptr) throw CLI::RequiredError("One of info, build, search, documents, knn, tune and bench");
    if (app.get_subcommands().front()->count("--device") == 0) options.device = default_device();
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    complain(join(error.what(), " (see --help)"));
    return kMisuse;
  }
  remove_drafts_on_signals();
  options.run(options);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace nearside::cli

int main(int argc, char** argv) {
  try {
    return nearside::cli::run_command(argc, argv);
  } catch (const std::bad_alloc&) {
    nearside::cli::complain("out of memory");
  } catch (const std::exception& error) {
    nearside::cli::complain(error.what());
  }
  return EXIT_FAILURE;
}
