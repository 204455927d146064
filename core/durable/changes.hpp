// Changes as the bytes of a log's record, and back.
#pragma once

#include "core/serving/index.hpp"

namespace nearside {

/// The values of the settings that a file holds, such as nprobe, in the order of the layers. Each change is logged with
/// them, since efConstruction decides what an add does.
using Settings = std::vector<uint64_t>;

Settings settings_of(const Engine& engine);
void apply_settings(const Engine& engine, std::span<const uint64_t> settings);

/// Of its rows, ids and lists.
size_t payload_bytes(const Change& change);
/// The rows are logged as the caller gave them, so that any device codes them as it would have then.
std::vector<std::byte> encode_change(const Change& change, const Settings& settings, Backend& backend,
                                     const CallOptions& options);
/// Applies each change in the body of a record, which is aligned to 8 bytes. Throws invalid_argument or unsupported for
/// one that is malformed, or does not fit the index.
void replay_changes(Index& index, std::span<const std::byte> body);

}  // namespace nearside
