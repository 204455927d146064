#include "c_api/support/arguments.hpp"

#include <cmath>

#include "c_api/support/handles.hpp"
#include "core/base/metrics.hpp"
#include "core/indexes/refine.hpp"
#include "nearside/training.h"

namespace nearside::c_api {
namespace {

static_assert(static_cast<int>(Element::f16) == NEARSIDE_ELEMENT_F16 &&
              static_cast<int>(Element::bf16) == NEARSIDE_ELEMENT_BF16 &&
              static_cast<int>(Element::i8) == NEARSIDE_ELEMENT_I8 &&
              static_cast<int>(Element::u8) == NEARSIDE_ELEMENT_U8);

constexpr size_t kMinOptionsSize = offsetof(nearside_call_options, filter_count) + sizeof(size_t);
constexpr int kMaxRanks = 1 << 20;

Deadline deadline_after(int64_t timeout_ns) {
  if (timeout_ns == 0) return std::nullopt;
  const Clock::time_point now = Clock::now();
  const std::chrono::nanoseconds timeout(std::max<int64_t>(timeout_ns, 0));
  return timeout < Clock::time_point::max() - now ? Deadline(now + timeout) : std::nullopt;
}

}  // namespace

Metric checked_metric(FaissMetricType metric) {
  require(is_metric(metric), "metric is ", static_cast<int>(metric), "; it must be a METRIC_* value");
  return static_cast<Metric>(metric);
}

void require_array(const void* pointer, int64_t count, size_t alignment, const char* name) {
  if (count == 0) return;
  require(pointer != nullptr, name, " is NULL");
  require(reinterpret_cast<uintptr_t>(pointer) % alignment == 0, name, " is ", pointer, "; it must be aligned to ",
          alignment, " bytes");
}

Options::Options(const nearside_call_options* options, bool takes_reduction) {
  if (options == nullptr) return;
  given_ = read_sized(options, "options", kMinOptionsSize);
  require(given_.element >= NEARSIDE_ELEMENT_F32 && given_.element <= NEARSIDE_ELEMENT_U8, "options.element is ",
          given_.element, "; it must be a NEARSIDE_ELEMENT_* value, from 0 to ", int{NEARSIDE_ELEMENT_U8});
  require(takes_reduction || given_.reduction == nullptr, "options.reduction is for nearside_clustering_train");
  call_.stream = stream_in(given_, "options");
  call_.deadline = deadline_after(given_.timeout_ns);
  if (given_.interrupt != nullptr) call_.interrupt = &interrupt_.emplace(given_.interrupt, given_.interrupt_context);
  const double factor = given_.rerank_factor;
  require(factor == 0 || (factor >= 1 && factor <= kMaxRerankFactor), "options.rerank_factor is ", factor,
          "; it must be 0, or from 1 to ", kMaxRerankFactor);
}

std::optional<Ranks> Options::ranks() const {
  if (given_.reduction == nullptr) return std::nullopt;
  const nearside_reduction given = read_sized(given_.reduction, "options.reduction");
  require(given.sum != nullptr, "options.reduction.sum is NULL");
  require(given.rank >= 0 && given.rank < given.ranks && given.ranks <= kMaxRanks, "options.reduction has rank ",
          given.rank, " of ", given.ranks, "; it must have 0 <= rank < ranks <= ", kMaxRanks);
  const auto sum = [given](std::span<double> values) {
    if (given.sum(given.context, values.data(), values.size()) == 0) return;
    fail(Status::cancelled, "the sum callback cancelled the call");
  };
  return Ranks{given.rank, given.ranks, sum};
}

SearchParams Options::params() const {
  SearchParams params;
  params.rerank_factor = static_cast<float>(given_.rerank_factor);
  if (given_.params == nullptr) return params;
  const auto& given = unwrap<ParametersHandle>(given_.params, "params");
  if (given.graphs) params.ef_search = std::max(given.graphs->width, 1);
  if (const auto& lists = given.lists) {
    const size_t probes = lists->max_lists > 0 ? std::min(lists->probes, lists->max_lists) : lists->probes;
    params.ivf = {probes, lists->max_codes, lists->ensure_topk_full};
  }
  return params;
}

Rows Options::rows(const Index& index, idx_t n, const void* x) const {
  require(index.dim() > 0, "index was made with d = 0, and takes no vectors");
  Rows rows{x, checked_count(n), index.dim(), static_cast<Element>(given_.element), given_.row_stride};
  const size_t element = size_of(rows.element);
  require_array(x, n, element, "x");
  if (rows.stride == 0) rows.stride = rows.row_bytes();
  require(rows.stride >= rows.row_bytes() && rows.stride % element == 0, "options.row_stride is ", rows.stride,
          "; it must be a multiple of ", element, " and at least ", rows.row_bytes());
  require(rows.stride <= static_cast<size_t>(PTRDIFF_MAX / std::max<int64_t>(n, 1)), "n = ", n,
          " vectors with options.row_stride = ", rows.stride, " span more than ", PTRDIFF_MAX, " bytes");
  return rows;
}

Rows Options::rows_to_store(const Index& index, idx_t n, const void* x) const {
  require(given_.params == nullptr && given_.filter_count == 0, "options.params and options.filters are for searches");
  return rows(index, n, x);
}

Search Options::search(const Index& index, idx_t n, const void* x, idx_t k, float* distances, idx_t* labels) const {
  static_assert(kMaxRows <= PTRDIFF_MAX / kMaxK / sizeof(idx_t), "Within the limits, n * k cannot overflow");
  Search search;
  search.queries = rows(index, n, x);
  search.k = checked_k(k);
  search.distances = distances != nullptr ? checked_array(distances, n, "distances") : nullptr;
  search.labels = checked_array(labels, n, "labels");
  search.params = params();
  search.options = call_;
  return search;
}

Selection Options::selection(idx_t n) const {
  Selection selection;
  if (given_.params != nullptr) selection.selector = unwrap<ParametersHandle>(given_.params, "params").selector;
  const size_t count = given_.filter_count;
  require(count != 0 || given_.filters == nullptr || n == 0, "options.filters is set, but options.filter_count is 0");
  if (count == 0) return selection;
  require(count == 1 || count == static_cast<size_t>(n), "options.filter_count is ", count,
          "; it must be 0, 1 or n = ", n);
  require(given_.filters != nullptr, "options.filters is NULL");
  selection.filters.resize(count);
  for (size_t i = 0; i < count; ++i) {
    if (given_.filters[i] == nullptr) continue;
    selection.filters[i] = unwrap<FilterHandle>(given_.filters[i], "an entry of options.filters").value;
  }
  return selection;
}

void range_search(const Index& self, idx_t n, const void* x, float radius, FaissRangeSearchResult* result,
                  const Options& options) {
  auto& out = unwrap<RangeResultHandle>(result, "result");
  const Rows queries = options.rows(self, n, x);
  require(static_cast<size_t>(n) <= out.queries, "n is ", n, ", but result was made for ", out.queries, " queries");
  require(!std::isnan(radius), "radius is NaN");
  out.fill(self.range_search(queries, radius, options.selection(n), options.params(), options.call()));
}

}  // namespace nearside::c_api
