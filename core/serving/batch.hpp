// Answering several callers' searches with one. The k best begin with the j best, so merging changes no answer.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/serving/engine.hpp"

namespace nearside {

inline constexpr int64_t kMaxMergedQueries = 32;  ///< In one call.
inline constexpr int64_t kMaxMergedK = 2'048;
inline constexpr int64_t kMaxBatchQueries = 256;

/// Whether a call is small enough to gain from merging, has only host arrays, and has no stream of its own.
bool can_merge(const Search& call);
/// Whether two such calls may share a batch: their queries have one type, they look as hard, and their k cost about
/// the same.
bool can_share(const Engine& engine, const Search& a, const Search& b);

/// Runs one call by itself, and counts it.
void search_alone(const Engine& engine, const Search& call);

using Snapshot = std::shared_ptr<const Engine>;

/// Calls that can_share(). Each must stay alive until it is removed or delivered.
class Batch {
 public:
  enum class Callers { blocked, submitted };

  size_t size() const { return members_.size(); }
  /// `snapshot` is the one that the call's masks are for. It is null for submitted calls, which take theirs together.
  bool accepts(const Engine& engine, const Snapshot& snapshot, const Search& call) const;
  void add(const Snapshot& snapshot, const Search& call);
  /// The newest of its calls' snapshots. Each call began before that was replaced, so it is right for all.
  const Snapshot& snapshot() const { return snapshot_; }
  void remove(const Search& call) noexcept;

  /// Searches for all the calls at once, if they are several.
  void run(const Engine& engine, Callers callers = Callers::submitted) noexcept;
  /// After run(), fills one call's outputs; calls may do so side by side. If run() gave no answers, this searches for
  /// the call alone, so that a failure reaches only the caller who causes it.
  void deliver(const Engine& engine, const Search& call) const;

 private:
  struct Member {
    const Search* call = nullptr;
    Clock::time_point since;
    int64_t first = 0;  ///< Its first row in the merged search.
  };

  /// Whether the grace is over and a member has expired or is interrupted.
  bool is_overdue() const;
  void search_merged(const Engine& engine, const Interrupt* interrupt);
  std::vector<RowMask> merged_masks() const;

  std::vector<Member> members_;
  Snapshot snapshot_;
  bool has_masks_ = false;
  int64_t queries_ = 0;
  int64_t k_ = 0;
  Clock::time_point grace_end_;
  bool answered_ = false;
  std::unique_ptr<float[]> distances_;
  std::unique_ptr<int64_t[]> labels_;
};

}  // namespace nearside
