#pragma once

#include <atomic>
#include <vector>

#include "core/backend/backend.hpp"

namespace nearside {

/// What one piece of a merge copies at most. A GPU does that in some tens of microseconds, so searches run between
/// pieces.
inline constexpr size_t kMergePieceBytes = size_t{16} << 20;

/// Numbered blocks of one size, in extents that never move.
///
/// A copy of the pool is a snapshot. A block that the original retires is reused only once every copy that could see it
/// is gone, and the device has finished the searches that were left queued. Assigning an earlier copy to the original
/// undoes all that it has done since.
class BlockPool {
 public:
  struct Extent {
    std::shared_ptr<Buffer> memory;
    uint32_t first = 0;
    uint32_t end = 0;
    std::shared_ptr<Charge> host_charge = nullptr;
  };

  BlockPool(std::shared_ptr<Backend> backend, size_t block_bytes);
  /// Over memory that is filled already. Such a pool is never changed.
  BlockPool(std::shared_ptr<Backend> backend, size_t block_bytes, std::vector<Extent> extents);
  static Footprint footprint(size_t block_bytes, size_t blocks);

  size_t block_bytes() const { return block_bytes_; }
  std::span<const Extent> extents() const { return *extents_; }
  uint32_t capacity() const { return extents_->empty() ? 0 : extents_->back().end; }
  uint32_t used() const { return used_; }
  std::byte* address(uint32_t block) const;

  /// Grows to `blocks` in all.
  void reserve(size_t blocks);
  /// Sees that `count` blocks are free, and one more for merges if `keep_spare`. It grows a little ahead, so that small
  /// adds seldom allocate. When memory is short, it waits a moment for searches that hold retired blocks.
  void require_free(size_t count, bool keep_spare);
  /// For a merge: how many of `wanted` blocks are free. It grows only by a little, and only within the budget. With
  /// `patient` it does not grow, and waits as require_free() does.
  size_t offer(size_t wanted, bool patient);
  /// The free block with the least number. There must be one.
  uint32_t take();
  void retire(uint32_t block);

  /// The number of the version that is being changed.
  uint64_t version();
  /// The oldest version that a search may be reading.
  uint64_t oldest_reader();

  /// The least capacity that whole extents give for the blocks in use and a spare one.
  uint32_t trimmed_capacity() const;
  /// Whether the block that take() would give lies below that capacity.
  bool can_take_below(uint32_t end);
  /// Lets go of the extents from block `end` on, none of whose blocks is in use.
  void shrink_to(uint32_t end);
  /// Whether a pool made anew would be clearly smaller, and could be filled in one bounded piece.
  bool is_worth_rebuilding() const;

 private:
  struct Ledger;
  struct Life;
  struct Version;
  /// A reference to a version. Copying it freezes the version, so that the next change starts another.
  struct VersionRef {
    VersionRef() = default;
    VersionRef(const VersionRef& other) noexcept { *this = other; }
    VersionRef& operator=(const VersionRef& other) noexcept;

    std::shared_ptr<Version> version;
  };

  /// Comes first in every change.
  Ledger& ledger();
  void grow(size_t blocks);
  /// Frees the retired blocks that nothing can read. With `patient`, waits until `count` are free, for a while.
  void reclaim(size_t count, bool patient);

  std::shared_ptr<Backend> backend_;
  size_t block_bytes_;
  std::shared_ptr<const std::vector<Extent>> extents_;
  uint32_t used_ = 0;
  VersionRef version_;
  std::shared_ptr<Ledger> ledger_;
};

}  // namespace nearside
