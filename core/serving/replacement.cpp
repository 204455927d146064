#include "core/serving/replacement.hpp"

#include <algorithm>
#include <vector>

#include "core/backend/row_source.hpp"
#include "core/ids/id_table.hpp"

namespace nearside {
namespace {

/// The rows that have one of an upsert's ids.
struct Matches {
  std::vector<int64_t> latest;  ///< The last position of each id that is there.
  std::vector<int64_t> older;   ///< The other positions of those ids.
};

Matches find_matches(const IdView& stored, std::span<const int64_t> ids) {
  Matches matches;
  const IdSet wanted(ids);
  std::vector<bool> seen(ids.size());
  for (int64_t position = stored.count - 1; position >= 0; --position) {
    const int64_t place = wanted.find(stored.values[position]);
    if (place == kNotFound) continue;
    (seen[place] ? matches.older : matches.latest).push_back(position);
    seen[place] = true;
  }
  return matches;
}

/// Calls write(), which appends `added` rows, and then removes the rows at `dropped`. If that fails, it removes the
/// appended rows again and calls restore() for whatever else write() changed.
template <typename Write, typename Restore>
void write_then_drop(Engine& engine, int64_t added, std::span<const int64_t> dropped, Write write, Restore restore) {
  const int64_t before = engine.size();
  std::vector<uint32_t> mask(mask_words(before + added));
  for (const int64_t position : dropped) mask[position / 32] |= 1U << position % 32;
  invert(mask, before + added);
  write();
  try {
    engine.retain(mask, IdPolicy::keep_ids);
  } catch (...) {
    try {
      std::ranges::fill(mask, ~0U);
      clear_from(mask, before);
      if (added > 0) engine.retain(mask, IdPolicy::keep_ids);
      restore();
    } catch (const std::exception& error) {
      fail(Status::device_fault, "a failed change could not be undone; reset or free the index: ", error.what());
    }
    throw;
  }
}

/// Training cannot be undone, so an empty copy is trained first, and shows that it can take the rows.
void train_and_add(Engine& engine, const Rows& rows, const CallOptions& options) {
  std::unique_ptr<Engine> model = engine.copy_to({.backend = engine.backend(), .empty = true, .keep_groups = true});
  model->train(rows, options);
  model->add(rows, {}, options);
  model->clear();
  const bool learnt = engine.copy_training(*model);
  model.reset();
  if (!learnt) engine.train(rows, options);
  engine.add(rows, {}, {});
}

}  // namespace

void upsert_rows(Engine& engine, const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) {
  const auto upsert = [&] { engine.upsert(rows, ids, options); };
  const IdView stored = engine.ids();
  if (stored.values == nullptr || !stored.may_repeat) return upsert();
  const Matches matches = find_matches(stored, ids);
  if (matches.older.empty()) return upsert();
  const Records replaced = engine.read_records(matches.latest);
  write_then_drop(engine, rows.count - std::ssize(matches.latest), matches.older, upsert,
                  [&] { engine.replace_records(replaced, matches.latest); });
}

void replace_all_rows(Engine& engine, const Rows& rows, const CallOptions& options) {
  if (!engine.trained()) return train_and_add(engine, rows, options);
  if (engine.size() == 0) return engine.add(rows, {}, options);
  const std::vector<int64_t> ids = run_of(0, engine.numbering() != Numbering::positions ? rows.count : 0);
  write_then_drop(
      engine, rows.count, run_of(0, engine.size()), [&] { engine.add(rows, ids, options); }, [] {});
}

}  // namespace nearside
