#include "core/serving/engine.hpp"

namespace nearside {

void Engine::reconstruct(std::span<const int64_t> ids, float* out) const {
  if (!finds_ids()) fail(Status::unsupported, "an IDMap cannot find a vector by its id; an IDMap2 can");
  read(this->ids().require_all(ids), out);
}

void Engine::reconstruct_run(int64_t first, int64_t count, float* out) const {
  const bool by_position = ids().values() == nullptr && finds_ids();
  if (by_position) ids().require_all(std::array{first, first + count - 1});
  for_each_chunk(count, sizeof(int64_t), [&](int64_t done, int64_t length) {
    if (by_position) return read(ids().keys().keys_from(first + done, length), out + done * dim());
    reconstruct(run_of(first + done, length), out + done * dim());
  });
}

void Engine::encode(const RowSource& rows, uint8_t* codes) const {
  rows.for_each(*backend(), 0, RowSource::NotFinite::refuse, {}, [&](int64_t first, const Dense& chunk) {
    backend()->copy(codes + first * code_bytes(), chunk.data, chunk.count * code_bytes(), {});
  });
}

void Engine::decode(const uint8_t* codes, int64_t count, float* out) const {
  backend()->copy(out, codes, count * code_bytes(), {});
}

Records Engine::read_records(std::span<const int64_t> keys) const {
  Records records = Records::of_floats(std::ssize(keys), dim());
  read(keys, records.floats());
  return records;
}

void Engine::add_records(const Records& records, std::span<const int64_t> ids) {
  write(records.rows(), {{}, records.count(), ids}, {});
}

void Engine::set_centroids(const TileStore& rows, const CallOptions& options) {
  if (numbering() == Numbering::ids) fail(Status::unsupported, "an IDMap cannot hold centroids, which have no ids");
  const std::vector<float> values = rows.values();
  const Rows centroids = Rows::dense(values.data(), rows.size(), dim());
  if (size() > 0) clear();
  if (trained()) return add(centroids, {}, options);
  // A rollback does not reach an IVF index's quantizer, so an empty copy first shows that it can take the rows.
  std::unique_ptr<Engine> model = copy_to({.backend = backend(), .empty = true});
  model->train(centroids, options);
  model->add(centroids, {}, options);
  model->clear();
  const bool learnt = copy_training(*model);
  model.reset();
  if (!learnt) train(centroids, options);
  add(centroids, {}, {});
}

std::span<const int64_t> Engine::ids_for(int64_t count, std::span<const int64_t> given,
                                         std::vector<int64_t>& unused) const {
  if (given.empty() && numbering() == Numbering::ids)
    fail(Status::unsupported, "an IDMap needs an id for each vector; use add_with_ids");
  if (!given.empty() && numbering() == Numbering::positions) {
    fail(Status::unsupported,
         "this index numbers its vectors itself; with \"IDMap,\" before its description it takes ids");
  }
  require_room(size(), count);
  return given.empty() ? unused = ids().unused(count) : given;
}

void Engine::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  std::vector<int64_t> unused;
  write(rows, {{}, rows.count(), ids_for(rows.count(), ids, unused)}, options);
}

void Engine::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  const RowIds::Upsert plan = this->ids().plan_upsert(ids);
  const int64_t appended = std::ssize(plan.new_ids);
  const bool positions = numbering() == Numbering::positions;
  for (int64_t i = 0; positions && i < appended; ++i) {
    require(plan.new_ids[i] == size() + i, "id ", plan.new_ids[i], " is neither one of the ", size(),
            " in this index nor the next, ", size() + i, "; with \"IDMap2,\" before its description it takes any id");
  }
  require_room(size(), appended);
  if (appended < rows.count()) forget();
  write(rows, {plan.keys, appended, std::span(plan.new_ids).first(positions ? 0 : appended)}, options);
  if (!plan.older_keys.empty()) erase(plan.older_keys, IdPolicy::keep_ids);
}

void Engine::replace(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  std::vector<int64_t> documents;
  std::ranges::unique_copy(ids, std::back_inserter(documents));
  const std::vector<int64_t> old_keys = this->ids().select(BatchSelector(documents));
  add(rows, ids, options);
  if (!old_keys.empty()) erase(old_keys, IdPolicy::keep_ids);
}

void Engine::forget() const {
  for (const Engine* layer = this; layer != nullptr; layer = layer->inner_engine())
    layer->lasting_memo_ = std::make_shared<Memo>();
}

/// Compaction takes time by the number of keys, so it waits until a quarter of them are dead. It writes new tables of
/// ids and keys beside those that snapshots read.
bool Engine::wants_compaction(MergeGoal goal) const {
  const RowKeys& keys = row_keys();
  if (keys.dead() <= (goal == MergeGoal::routine && size() > 0 ? size() / 4 + 256 : 0)) return false;
  const size_t bytes = static_cast<size_t>(size()) * (ids().values() != nullptr ? 48 : 8);
  return bytes <= std::min(backend_->room(), backend_->accounts().room(Pool::host));
}

bool Engine::upkeep(MergeGoal goal) {
  if (!wants_compaction(goal)) return wants_merge(goal) && merge(goal);
  compact();
  return true;
}

}  // namespace nearside
