// nearside info INDEX: what an index file holds.
#include <array>
#include <filesystem>

#include "cli/index.hpp"
#include "cli/report.hpp"

namespace nearside::cli {
namespace {

Value description_of(const Index& index) {
  std::array<char, NEARSIDE_DESCRIPTION_BYTES> text{};
  const bool named = nearside_index_describe(index.handle(), text.data(), text.size()) == NEARSIDE_OK;
  return named ? Value::words(text.data()) : Value();
}

std::string metric_of(const Index& index) {
  const FaissMetricType metric = faiss_Index_metric_type(index.handle());
  if (metric == METRIC_INNER_PRODUCT) return index.normalizes() ? "cosine" : "ip";
  return metric == METRIC_L2 ? "l2" : join("Faiss's metric ", static_cast<int>(metric));
}

/// In the syntax of --set.
std::string stored_settings(const Index& index) {
  std::string text;
  for (const char* name : {"nprobe", "efSearch", "k_factor_rf", "ht"}) {
    if (const double value = index.setting(name); value > 0) text += join(text.empty() ? "" : ",", name, "=", value);
  }
  return text;
}

}  // namespace

void run_index_info(const Options& options) {
  const Index index(options.index, options.device == NEARSIDE_DEVICE_AUTO ? NEARSIDE_DEVICE_CPU : options.device,
                    options.rerank);
  size_t device_bytes = 0, host_bytes = 0;
  check(nearside_index_estimate(index.handle(), index.size(), &device_bytes, &host_bytes));
  const auto lists = static_cast<int64_t>(index.setting("nlist"));
  std::error_code unsized;
  const uintmax_t file_bytes = std::filesystem::file_size(options.index, unsized);
  Report{{{"description", description_of(index)},
          {"vectors", Value::whole(index.size())},
          {"dimensions", Value::whole(index.dim())},
          {"metric", Value::words(metric_of(index))},
          {"trained", Value::flag(faiss_Index_is_trained(index.handle()) != 0)},
          {"settings", Value::words(stored_settings(index))},
          {"lists", lists > 0 ? Value::whole(lists) : Value()},
          {"file_bytes", unsized ? Value() : Value::whole(static_cast<int64_t>(file_bytes))},
          {"device_bytes", Value::whole(static_cast<int64_t>(device_bytes))},
          {"host_bytes", Value::whole(static_cast<int64_t>(host_bytes))}}}
      .print(options.json);
}

}  // namespace nearside::cli
