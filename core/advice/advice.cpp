#include "core/advice/advice.hpp"

#include "core/backend/unfit_value.hpp"
#include "core/base/heartbeat.hpp"
#include "core/base/metrics.hpp"
#include "core/indexes/factory.hpp"
#include "core/indexes/tuner.hpp"
#include "core/quantize/rabitq_code.hpp"

namespace nearside {
namespace {

constexpr int64_t kMinTrialRows = 1'000;
constexpr int64_t kMaxTrialQueries = 1'000;
constexpr int kMinAdvisedRabitqDim = 32;  // Below it, a row's factors outweigh its bits.
// Up to these many values, an exact search is quick enough not to trade recall for speed.
constexpr double kMaxFlatValuesOnGpu = 0x1p28;
constexpr double kMaxFlatValuesOnCpu = 0x1p23;

/// A kind of index, with a rule of thumb for the share of the true neighbours that its codes lose.
struct Candidate {
  std::string front;  ///< What goes before the lists.
  std::string code;   ///< Empty for a Flat index.
  double loss = 0;

  std::string description(int64_t lists) const {
    return code.empty() ? front + "Flat" : join(front, "IVF", lists, ",", code);
  }
  bool reranks() const { return code.ends_with(')'); }
};

/// The power of two nearest to 4 sqrt(rows), with at least 39 rows to train each list on.
int64_t lists_for_rows(int64_t rows) {
  const auto count = static_cast<double>(std::max<int64_t>(rows, 1));
  const auto lists = int64_t{1} << std::lround(std::log2(4 * std::sqrt(count)));
  return std::min<int64_t>(
      lists, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(rows / 39, 1)))));
}

std::vector<Candidate> candidates_for(const Engine& like, const Need& need) {
  const std::string front = like.ranks_by_cosine() ? "L2norm," : "";
  const bool on_gpu = like.backend()->device() != Backend::kCpu;
  const double values = static_cast<double>(need.rows) * like.dim();
  std::vector<Candidate> all;
  if (need.recall >= 1 || values <= (on_gpu ? kMaxFlatValuesOnGpu : kMaxFlatValuesOnCpu)) all.push_back({front, ""});
  const bool rabitq = like.dim() >= kMinAdvisedRabitqDim && like.dim() <= kMaxRabitqDim;
  for (int bits = 1; rabitq && bits <= kMaxRabitqBits; ++bits) {
    // Half are lost at one bit and 96 dimensions. Each bit nearly halves that, down to what the first bit's bound
    // loses.
    const double loss = std::min(0.53 * std::pow(96.0 / like.dim(), 0.4), 0.9) * std::pow(0.56, bits - 1);
    all.push_back({front + "RR,", bits > 1 ? join("RaBitQ", bits) : "RaBitQ", std::max(loss, 0.01)});
  }
  all.push_back({front, "Flat", 1e-9});
  all.push_back({front, "SQ8", 0.02});
  if (!rabitq) all.push_back({front, "SQ4", 0.2});
  for (const auto& [code, loss] : {std::pair("SQ8", 0.02), {"SQfp16", 0.002}}) {
    for (const char* first : {"RaBitQ2", "RaBitQ"}) {
      if (rabitq && on_gpu) all.push_back({front + "RR,", join(first, ",Refine(", code, ")"), loss});
    }
  }
  return all;
}

std::shared_ptr<Index> described(const Engine& like, const std::string& description) {
  return make_index(parse_description(description, like.dim()), like.backend(), like.metric());
}

bool has_room_for(Backend& backend, Footprint bytes, size_t memory) {
  if (backend.device() == Backend::kCpu) bytes = {bytes.backend + bytes.host, 0};
  return bytes.backend <= memory && if_memory_allows([&] {
           backend.require_possible(bytes.backend, Purpose::rows);
           backend.host()->require_possible(bytes.host, Purpose::rows);
         });
}

/// Builds small indexes of a sample. Their lists are as long as those of the whole, so that their codes are as good.
class Trials {
 public:
  Trials(const Engine& like, const Need& need, const Rows& sample, const CallOptions& options)
      : like_(like), need_(need), options_(options) {
    const int64_t queries = std::min(kMaxTrialQueries, sample.count / 10);
    base_ = sample.slice(0, sample.count - queries);
    queries_ = sample.slice(base_.count, queries);
    lists_ = std::clamp<int64_t>(lists_for_rows(need.rows) * base_.count / need.rows, 1, lists_for_rows(base_.count));
    exact_ = described(like, like.ranks_by_cosine() ? "L2norm,Flat" : "Flat");
    exact_->add(base_, nullptr, options);
  }

  /// Sets the recall that a candidate can reach, and the settings for the one that is needed.
  void measure(const Candidate& candidate, Advice& advice) const {
    const std::shared_ptr<Index> index = described(like_, candidate.description(lists_));
    try {
      index->train(base_, options_);
      index->add(base_, nullptr, options_);
    } catch (const UnfitValue&) {
      advice.recall = 0;
      return;
    }
    const auto reach = [&](double recall) { return tune(*index, {queries_, need_.k, recall, exact_.get(), options_}); };
    advice.recall = reach((1 + need_.recall) / 2).recall;
    const Tuning settings = reach(need_.recall);
    advice.rerank_factor = settings.rerank_factor;
    advice.probes = scaled_probes(static_cast<double>(settings.probes), lists_, need_.rows);
  }

  /// Among more lists, a query's neighbours spread over somewhat more of them.
  static int64_t scaled_probes(double probes, int64_t lists, int64_t rows) {
    const int64_t all = lists_for_rows(rows);
    const double scaled = probes * std::pow(static_cast<double>(all) / static_cast<double>(lists), 0.25);
    return static_cast<int64_t>(std::clamp(std::ceil(scaled), 1.0, static_cast<double>(all)));
  }

 private:
  const Engine& like_;
  const Need& need_;
  CallOptions options_;
  Rows base_;
  Rows queries_;
  int64_t lists_ = 1;
  std::shared_ptr<Index> exact_;
};

}  // namespace

Advice advise(const Engine& like, const Need& need, const Rows& sample, const CallOptions& options) {
  require_screened(like.metric());
  require(like.dim() > 0, "index was made with d = 0");
  require(need.recall > 0 && need.recall <= 1, "recall is ", need.recall, "; it must be above 0 and at most 1");
  require(sample.count == 0 || sample.count >= kMinTrialRows, "n is ", sample.count, "; a sample must have at least ",
          kMinTrialRows, " vectors, and better 100,000");
  const std::vector<Candidate> candidates = candidates_for(like, need);
  Heartbeat heartbeat(options, "choosing", std::ssize(candidates));
  const int64_t lists = lists_for_rows(need.rows);
  std::optional<Trials> trials;
  std::optional<Advice> best;
  std::optional<Advice> smallest;
  for (const Candidate& candidate : candidates) {
    Advice advice{candidate.description(lists)};
    advice.footprint = described(like, advice.description)->engine().footprint(need.rows);
    if (!smallest || advice.footprint.backend < smallest->footprint.backend) smallest = advice;
    if (has_room_for(*like.backend(), advice.footprint, need.memory)) {
      advice.recall = 1 - candidate.loss;
      if (candidate.code.empty()) return advice;
      advice.probes = Trials::scaled_probes(4 / std::max(1 - need.recall, 1e-6), 4096, need.rows);
      advice.rerank_factor = candidate.reranks() ? 8 : 0;
      if (sample.count > 0) {
        if (!trials) trials.emplace(like, need, sample, heartbeat.options());
        trials->measure(candidate, advice);
      }
      // The codes may lose half of what is allowed, and the lists that are not probed the rest.
      if (advice.recall >= (1 + need.recall) / 2) return advice;
      if (!best || advice.recall > best->recall) best = advice;
    }
    heartbeat.finish_round();
  }
  if (best) return *best;
  const bool on_cpu = like.backend()->device() == Backend::kCpu;
  const Footprint least = smallest.value_or(Advice()).footprint;
  fail(Status::over_budget, "no index of ", need.rows, " vectors fits; the smallest, \"",
       smallest.value_or(Advice()).description, "\", takes ", least.backend + (on_cpu ? least.host : 0), " bytes");
}

std::string what_would_fit(const Engine& engine, int64_t rows) {
  const Footprint held = engine.footprint(engine.size());
  const auto fits = [&](int64_t count) {
    const Footprint all = engine.footprint(count);
    const Footprint more{all.backend - std::min(all.backend, held.backend), all.host - std::min(all.host, held.host)};
    return has_room_for(*engine.backend(), engine.trained() ? more : all, kUnlimited);
  };
  if (engine.is_group() || fits(rows)) return {};
  int64_t most = engine.size();
  for (int64_t too_many = rows; too_many - most > 1;) {
    const int64_t middle = most + (too_many - most) / 2;
    (fits(middle) ? most : too_many) = middle;
  }
  std::string text = join("; about ", most, " vectors would fit");
  if (!is_screened(engine.metric()) || engine.dim() == 0) return text;
  std::optional<Candidate> best;
  for (const Candidate& candidate : candidates_for(engine, {.rows = rows})) {
    const Footprint bytes = described(engine, candidate.description(lists_for_rows(rows)))->engine().footprint(rows);
    if ((!best || candidate.loss < best->loss) && has_room_for(*engine.backend(), bytes, kUnlimited)) best = candidate;
  }
  return best ? join(text, ", or all ", rows, " as \"", best->description(lists_for_rows(rows)), "\"") : text;
}

}  // namespace nearside
