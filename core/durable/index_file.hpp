// Whole files: an index in Faiss's format, and then a trailer.
#pragma once

#include "core/durable/checksum.hpp"
#include "core/files/records.hpp"

namespace nearside {

/// Fills an empty regular file from a snapshot. It is yet to be flushed.
Trailer write_index_file(const Descriptor& file, const Engine& snapshot, Holds holds, const LogPosition& includes,
                         const CallOptions& options);
/// The same for a pipe or a device.
void write_index_file(std::FILE* stream, const Engine& snapshot, Holds holds, const CallOptions& options);

struct IndexFile {
  std::shared_ptr<Index> index;
  std::optional<Trailer> trailer;  ///< Verified. A file of version 1, or one from Faiss, has none.
};

/// Reads a regular file through `input`, which is at its start, and verifies its checksum meanwhile. With `alone` the
/// index must be all that the file holds, if it ends with a trailer.
IndexFile read_index_file(const Descriptor& file, Input& input, const std::shared_ptr<Backend>& backend, Holds holds,
                          const Origin& origin, bool alone);
/// The same from `origin.mapping`. It checks that the file is not cut short, but not its checksum.
std::shared_ptr<Index> map_index_file(const std::shared_ptr<Backend>& backend, Holds holds, const Origin& origin);
/// The same for a pipe or a device.
std::shared_ptr<Index> read_index_file(std::FILE* stream, const std::shared_ptr<Backend>& backend, Holds holds,
                                       const CallOptions& options);

}  // namespace nearside
