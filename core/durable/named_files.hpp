// Saving, loading and opening an index by the name of its file, which may have a log beside it.
#pragma once

#include "core/durable/durable_journal.hpp"

namespace nearside {

/// A regular file is replaced atomically, after the new one is on the disk. Throws busy if another index has it open.
void save_index(const Index& index, const std::string& path, Holds holds, const CallOptions& options);

struct LoadFlags {
  bool map = false;        ///< Whether rows stay in the file, if they are for the CPU and it has no log to apply.
  bool read_only = false;  ///< As in Origin, like the next.
  bool lists_beside = false;
  bool map_rerank = false;  ///< Whether the rows that re-rank stay in the file, if it has no log to apply.
};

/// Reads the file, and applies what its log holds. It changes neither, and takes no lock.
std::shared_ptr<Index> load_index(const std::string& path, const std::shared_ptr<Backend>& backend, Holds holds,
                                  const CallOptions& options, const LoadFlags& flags = {});
/// The same for a stream at the start of a regular file. Any other holds a bare index. It is left just after the index.
std::shared_ptr<Index> load_index(std::FILE* stream, const std::shared_ptr<Backend>& backend, Holds holds);

struct OpenRequest {
  std::string path;
  std::shared_ptr<Backend> backend;
  Holds holds = Holds::floats;
  int dim = 0;  ///< Unless 0, what the file must have.
  std::shared_ptr<Index>
      model;  ///< An empty index: the new one, or what the file must be like. If null, it must exist.
  std::function<void(const std::shared_ptr<Index>&)> check;  ///< Throws to refuse the index in the file.
  CallOptions options;
};

/// Creates or recovers a durable index.
std::shared_ptr<Index> open_durable(const OpenRequest& request);

/// Throws invalid_argument if the index is not durable.
DurableJournal& journal_of(const Index& index);

}  // namespace nearside
