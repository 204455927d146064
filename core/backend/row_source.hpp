// Vectors on their way into an index, which reads them a chunk at a time through the transforms in front of it.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/backend/backend_memory.hpp"
#include "core/backend/operations.hpp"
#include "core/base/random.hpp"

namespace nearside {

class RowSource {
 public:
  enum class NotFinite { refuse, pass };

  RowSource(const Rows& rows) : rows_(rows) {}  // Implicit, since most sources are no more than that.
  RowSource through(const Stage& stage) const {
    RowSource longer = *this;
    if (stage.dim_out() == 0 && stages_.empty() && !rows_.unit_length) {
      longer.rows_.unit_length = true;
    } else {
      longer.stages_.push_back(stage);
    }
    return longer;
  }

  int64_t count() const { return rows_.count; }
  int dim() const {
    int dim = rows_.dim;
    for (const Stage& stage : stages_) dim = stage.dim_out() > 0 ? stage.dim_out() : dim;
    return dim;
  }
  /// The rows, if a back end can read them as they are.
  const Rows* direct() const { return stages_.empty() ? &rows_ : nullptr; }
  /// The rows, if nothing but a rotation follows them; that has these `shuffles`.
  const Rows* before_rotation(const uint32_t*& shuffles) const {
    shuffles = only_rotates() ? stages_[0].shuffles.data() : nullptr;
    return shuffles != nullptr ? &rows_ : nullptr;
  }
  /// What read() takes for each row, with its output.
  size_t row_bytes() const { return sizeof(float) * (dim() + (in_place() ? 0 : 2 * widest())); }

  /// Writes rows from `first` on to the back end's memory.
  void read(Backend& backend, int64_t first, const Dense& out, NotFinite policy, const CallOptions& options) const;

  /// Calls visit(first, Dense) for each chunk, which it may overwrite. It takes `more_bytes` a row itself.
  template <typename Visit>
  void for_each(Backend& backend, size_t more_bytes, NotFinite policy, const CallOptions& options, Visit visit) const {
    const Chunks chunks = chunks_of(backend, count(), row_bytes() + more_bytes);
    const Temporary<float> memory(backend, chunks.size() * dim(), options);
    chunks.for_each([&](int64_t first, int64_t length) {
      const Dense chunk{memory.data(), length, dim()};
      read(backend, first, chunk, policy, options);
      visit(first, chunk);
    });
  }

  /// The same for a change, which refuses NaN and may allocate. On a GPU, the next chunk comes up from the host while
  /// one is visited. With `keep_previous`, a chunk stays as it is until the visit after its own has ended. After the
  /// last, it calls `finish`.
  void for_each_ahead(Backend& backend, size_t more_bytes, bool keep_previous, const CallOptions& options,
                      const std::function<void(int64_t, const Dense&)>& visit,
                      const std::function<void()>& finish) const;

 private:
  /// read(), where the rows from `first` on are at `given`.
  void read(Backend& backend, const Rows& given, int64_t first, const Dense& out, NotFinite policy,
            const CallOptions& options) const;
  bool only_rotates() const { return stages_.size() == 1 && !stages_[0].shuffles.empty(); }
  /// Whether read() needs no memory but its output.
  bool in_place() const { return stages_.empty() || only_rotates(); }
  int widest() const {
    int widest = rows_.dim;
    for (const Stage& stage : stages_) widest = std::max(widest, stage.dim_out());
    return widest;
  }

  Rows rows_;
  std::vector<Stage> stages_;
};

/// Rows to train on, in a back end's memory.
class Sample {
 public:
  /// Uninitialised.
  Sample(Backend& backend, int64_t count, int dim);
  /// At most `most` of the rows, at random. Refuses all if any has NaN or infinity, drawn or not.
  static Sample draw(Backend& backend, const RowSource& source, int64_t most, Random& random,
                     const CallOptions& options);

  const Dense& dense() const { return dense_; }

 private:
  std::unique_ptr<Buffer> memory_;
  Dense dense_;
};

}  // namespace nearside
