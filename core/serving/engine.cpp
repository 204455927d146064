#include "core/serving/engine.hpp"

#include <vector>

#include "core/backend/host_copy.hpp"
#include "core/backend/row_source.hpp"
#include "core/serving/index.hpp"
#include "core/serving/replacement.hpp"

namespace nearside {

void Engine::reconstruct_run(int64_t first, int64_t count, float* out) const {
  for_each_chunk(count, sizeof(int64_t),
                 [&](int64_t done, int64_t length) { reconstruct(run_of(first + done, length), out + done * dim()); });
}

void Engine::encode(const RowSource& rows, uint8_t* codes) const {
  rows.for_each(*backend(), 0, RowSource::NotFinite::refuse, {}, [&](int64_t first, const Dense& chunk) {
    backend()->copy(codes + first * code_bytes(), chunk.data, chunk.count * code_bytes(), {});
  });
}

void Engine::decode(const uint8_t* codes, int64_t count, float* out) const {
  backend()->copy(out, codes, count * code_bytes(), {});
}

Records Engine::read_records(std::span<const int64_t> positions) const {
  Records records = Records::of_floats(std::ssize(positions), dim());
  reconstruct(positions, records.floats());
  return records;
}

void Engine::add_records(const Records& records, std::span<const int64_t> ids) { add(records.rows(), ids, {}); }

void Engine::replace_records(const Records& records, std::span<const int64_t> positions) {
  upsert(records.rows(), positions, {});
}

void Engine::require_position(int64_t id) const {
  require(id >= 0 && id < size(), "id ", id, " is not in the index, whose ", size(), " vectors are numbered from 0");
}

void Engine::require_positions_or_next(std::span<const int64_t> ids) const {
  const int64_t before = size();
  int64_t after = before;
  for (const int64_t id : ids) {
    if (id >= 0 && id < before) continue;
    require(id == after, "id ", id, " is neither one of the ", before, " in this index nor the next, ", after,
            "; with \"IDMap2,\" before its description it takes any id");
    ++after;
  }
  require_room(before, after - before);
}

void Engine::refuse_ids(std::span<const int64_t> ids) {
  if (ids.empty()) return;
  fail(Status::unsupported,
       "this index numbers its vectors itself; with \"IDMap,\" before its description it takes ids");
}

bool Engine::ranks_by_cosine() const { return inner() && inner()->engine().ranks_by_cosine(); }

void Engine::set_centroids(const std::shared_ptr<RowStore>& rows, const Backend& /*home*/, const CallOptions& options) {
  if (numbering() == Numbering::ids) fail(Status::unsupported, "an IDMap cannot hold centroids, which have no ids");
  std::vector<float> values(rows->size() * dim());
  rows->read(0, rows->size(), values.data());
  replace_all_rows(*this, Rows::dense(values.data(), rows->size(), dim()), options);
}

}  // namespace nearside
