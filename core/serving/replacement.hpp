// Changes that write new rows and then drop the old ones, whole or not at all, for any kind of engine.
#pragma once

#include <span>

#include "core/serving/engine.hpp"

namespace nearside {

/// Engine::upsert, which also removes all but the latest row of each of `ids`.
void upsert_rows(Engine& engine, const Rows& rows, std::span<const int64_t> ids, const CallOptions& options);

/// Leaves the engine with only `rows`, whose ids count from 0. An untrained engine is first trained on them. The old
/// and the new rows are both held for a moment.
void replace_all_rows(Engine& engine, const Rows& rows, const CallOptions& options);

}  // namespace nearside
