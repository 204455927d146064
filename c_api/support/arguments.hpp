// Callers' arguments, checked and turned into the core's types. Each refusal names the argument, its value and the
// limit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "c_api/support/handles.hpp"
#include "core/backend/backend.hpp"
#include "core/quantize/kmeans.hpp"
#include "core/serving/filter.hpp"
#include "faiss/c_api/Index_c.h"
#include "nearside/search.h"

namespace nearside::c_api {

/// Returns `value`, the argument called `name`, or throws unless it is from `least` to `most`.
template <typename T>
T checked_range(T value, std::type_identity_t<T> least, std::type_identity_t<T> most, const char* name) {
  require(value >= least && value <= most, name, " is ", value, "; it must be from ", least, " to ", most);
  return value;
}

inline int checked_dim(idx_t d) { return static_cast<int>(checked_range(d, 1, kMaxDim, "d")); }
/// A number of vectors.
inline int64_t checked_count(idx_t count, const char* name = "n") { return checked_range(count, 0, kMaxRows, name); }
inline int64_t checked_k(idx_t k) { return checked_range(k, 1, kMaxK, "k"); }
Metric checked_metric(FaissMetricType metric);

/// Refuses an array that is not empty and is null or misaligned. `count` is not negative.
void require_array(const void* pointer, int64_t count, size_t alignment, const char* name);

template <typename T>
T* checked_array(T* pointer, int64_t count, const char* name) {
  require_array(pointer, count, alignof(T), name);
  return pointer;
}

/// A copy of a struct that starts with its size; null gives zeros. Once a struct has grown, `least` is its size as
/// first published, which programs built then will pass for ever.
template <typename Struct>
Struct read_sized(const Struct* given, const char* name, size_t least = sizeof(Struct)) {
  constexpr size_t kMost = 4'096;  // Anything larger is an uninitialised size, not a later version.
  Struct known{};
  if (given == nullptr) return known;
  const size_t size = given->size;
  require(size >= least && size <= kMost, name, ".size is ", size, "; it must be the struct's size, from ", least,
          " to ", kMost);
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t at = sizeof known; at < size; ++at) {
    if (bytes[at] != 0) fail(Status::unsupported, name, " sets a field at byte ", at, ", which this version lacks");
  }
  std::memcpy(&known, bytes, std::min(size, sizeof known));
  return known;
}

/// The checked `size` field of an output struct. `least` is as in read_sized().
template <typename Struct>
size_t size_to_fill(const Struct* given, const char* name, size_t least = sizeof(Struct)) {
  const size_t size = pointee(given, name).size;
  require(size >= least, name, "->size is ", size, "; it must be the struct's size, at least ", least);
  return size;
}

template <typename Struct>
std::optional<void*> stream_in(const Struct& given, const char* name) {
  require(given.use_stream != 0 || given.stream == nullptr, name, ".stream is set, but ", name, ".use_stream is 0");
  return given.use_stream != 0 ? std::optional(given.stream) : std::nullopt;
}

/// The body of an array getter with no status: outputs the span that `find` returns, or null and 0 if it throws.
template <typename T, typename Find>
void lend_array(T** p_data, const char* name, size_t* p_size, Find find) noexcept {
  const std::span<T> array = guarded_value([&] {
    pointee(p_data, name);
    return find();
  });
  if (p_data != nullptr) *p_data = array.data();
  if (p_size != nullptr) *p_size = array.size();
}

/// The options of one call. A faiss_* call has the defaults, and at most `params`.
class Options final : private Progress {
 public:
  Options() = default;
  explicit Options(const FaissSearchParameters* params) { given_.params = params; }
  /// For a binary index.
  Options(const FaissSearchParameters* params, Element element) : Options(params) {
    given_.element = static_cast<int>(element);
  }
  /// Null gives the defaults. The timeout runs from now. `reduction` is refused unless `takes_reduction`.
  explicit Options(const nearside_call_options* options, bool takes_reduction = false);

  const CallOptions& call() const { return call_; }
  /// call() with the progress callback. It must not outlive this object.
  CallOptions long_call() const {
    CallOptions call = call_;
    call.progress = this;
    return call;
  }
  /// The ranks that `reduction` describes, if it is set.
  std::optional<Ranks> ranks() const;
  SearchParams params() const;
  /// The `n` vectors of the argument `x`.
  Rows rows(const Index& index, idx_t n, const void* x) const;
  /// rows() for a call that stores or trains on them. Refuses `params` and `filters`.
  Rows rows_to_store(const Index& index, idx_t n, const void* x) const;
  /// `distances` may be null.
  Search search(const Index& index, idx_t n, const void* x, idx_t k, float* distances, idx_t* labels) const;
  /// The selector or filters of `n` queries.
  Selection selection(idx_t n) const;

 private:
  bool advance(const char* stage, int64_t done, int64_t total) const override {
    return given_.progress == nullptr || given_.progress(given_.progress_context, stage, done, total) == 0;
  }

  nearside_call_options given_{};
  std::optional<Interrupt> interrupt_;
  CallOptions call_;
};

/// The body of every range search.
void range_search(const Index& self, idx_t n, const void* x, float radius, FaissRangeSearchResult* result,
                  const Options& options);

}  // namespace nearside::c_api
