#pragma once

#include <cstring>
#include <list>
#include <mutex>
#include <optional>
#include <type_traits>

#include "core/base/cow_array.hpp"
#include "core/base/parallel.hpp"

namespace nearside {

/// What turns one version of a CowArray into another.
template <typename T>
struct Difference {
  struct Edit {
    size_t at;  ///< Counts values, of which an item may have several.
    T item;
  };
  using Run = std::pair<size_t, size_t>;  ///< The items from one up to the other.
  static_assert(std::has_unique_object_representations_v<T>);

  size_t begin = 0;  ///< No item differs outside these two.
  size_t end = 0;
  std::optional<std::vector<Edit>> edits = std::nullopt;  ///< Ascending. None if the whole stretch is cheaper to copy.

  /// More edits would take longer to list than even a large array takes to copy.
  static constexpr size_t kMaxListed = size_t{1} << 22;

  static Difference between(const CowArray<T>& old, const CowArray<T>& now, size_t most = kMaxListed) {
    std::vector<Run> runs;
    now.for_each_difference(old, [&](size_t first, size_t count) { runs.emplace_back(first, first + count); });
    if (now.size() > old.size()) runs.emplace_back(old.size(), now.size());
    Difference found{runs.empty() ? 0 : runs.front().first, runs.empty() ? 0 : runs.back().second};

    // A patch takes four words to write one.
    const size_t width = now.width();
    most = std::min(most, 1024 / sizeof(T) + (found.end - found.begin) * width / 8);
    if (now.size() > old.size() + most / width) return found;
    // One thread lists few edits sooner than it could wake others.
    constexpr size_t kRunsPerThread = 2'048;
    constexpr size_t kFewEdits = 65'536;
    const size_t shares = most > kFewEdits ? std::clamp<size_t>(runs.size() / kRunsPerThread, 1, parallel_width()) : 1;
    std::vector<std::vector<Edit>> parts(shares);
    std::atomic<size_t> listed = 0;
    parallel_for(static_cast<int64_t>(shares), [&](size_t share) {
      constexpr size_t kRunsPerCheck = 64;
      std::vector<Edit> own;
      const size_t last = runs.size() * (share + 1) / shares;
      for (size_t i = runs.size() * share / shares; i < last && listed <= most;) {
        const size_t before = own.size();
        for (const size_t stop = std::min(last, i + kRunsPerCheck); i < stop; ++i) list_edits(old, now, runs[i], own);
        listed += own.size() - before;
      }
      parts[share] = std::move(own);
    });
    if (listed > most) return found;
    parts[0].reserve(listed);
    for (size_t i = 1; i < shares; ++i) parts[0].insert(parts[0].end(), parts[i].begin(), parts[i].end());
    found.edits = std::move(parts[0]);
    return found;
  }

 private:
  static void list_edits(const CowArray<T>& old, const CowArray<T>& now, const Run& run, std::vector<Edit>& edits) {
    const auto [first, last] = run;
    const size_t width = now.width();
    const T* before = first < old.size() ? old.find(first) : nullptr;
    const T* page = first < old.size() ? now.find(first) : nullptr;
    for (size_t i = first; i < last; ++i) {
      const T* values = page != nullptr ? page + (i - first) * width : now.find(i);
      for (size_t j = 0; j < width; ++j) {
        const T item = values != nullptr ? values[j] : T{};
        const T was = before != nullptr ? before[(i - first) * width + j] : T{};
        if (i >= old.size() || std::memcmp(&item, &was, sizeof item) != 0) edits.push_back({i * width + j, item});
      }
    }
  }
};

/// The last few versions of an array that is being searched, with the edits between them.
///
/// Comparing two versions and freeing the older one miss the cache at each page, except for the writer, who has just
/// copied those pages. So the writer does both, and a search reads only the list.
template <typename T>
class RecentEdits {
 public:
  using Edits = std::vector<typename Difference<T>::Edit>;

  void note_search() { unsearched_.store(0, std::memory_order_relaxed); }

  void note_version(const CowArray<T>& version) noexcept try {
    const std::lock_guard writing(writer_mutex_);
    const bool wanted = unsearched_.fetch_add(1, std::memory_order_relaxed) + 1 < kVersions;
    std::optional<Edits> edits;
    if (wanted && !steps_.empty()) edits = Difference<T>::between(steps_.back().version, version, kMaxEdits).edits;
    std::list<Step> fresh;
    if (wanted) fresh.push_back({version, edits.value_or(Edits())});
    std::list<Step> dropped;  // Freed after the lock is let go.
    const std::lock_guard lock(mutex_);
    while (steps_.size() >= (edits ? kVersions : 1)) dropped.splice(dropped.end(), steps_, steps_.begin());
    steps_.splice(steps_.end(), fresh);
  } catch (const std::bad_alloc&) {
    return;  // A search then compares the versions itself.
  }

  /// Nothing unless it has both versions, in this order.
  std::optional<Edits> between(const CowArray<T>& old, const CowArray<T>& now) const {
    const std::lock_guard lock(mutex_);
    std::optional<Edits> all;
    for (const Step& step : steps_) {
      if (all) {
        Edits both;  // Of two edits of one item, a union takes that of its first list.
        std::set_union(step.edits.begin(), step.edits.end(), all->begin(), all->end(), std::back_inserter(both),
                       [](const auto& a, const auto& b) { return a.at < b.at; });
        all = std::move(both);
        if (step.version.shares_all_with(now)) return all;
      }
      if (step.version.shares_all_with(old)) all.emplace();
    }
    return std::nullopt;
  }

 private:
  static constexpr uint64_t kVersions = 4;
  static constexpr size_t kMaxEdits = 16'384;  ///< Of a step. Each may keep an old page in memory.

  struct Step {
    CowArray<T> version;
    Edits edits;  ///< Since the step before.
  };

  std::atomic<uint64_t> unsearched_ = kVersions;  ///< Versions since the last search.
  std::mutex writer_mutex_;
  mutable std::mutex mutex_;  ///< A change of `steps_` takes both, and a read either.
  std::list<Step> steps_;
};

}  // namespace nearside
