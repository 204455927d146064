// Saving and loading. A save writes its shards under new names, and only then replaces the manifest, in one rename.
#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <random>

#include "mpi/index.hpp"
#include "mpi/manifest.hpp"

namespace nearside::mpi {
namespace {

namespace fs = std::filesystem;

/// Size limit of a manifest, enough for a million shards.
constexpr size_t kMaxManifestBytes = size_t{16} << 20;

using File = std::unique_ptr<std::FILE, FreedBy<std::fclose>>;

void check_io(bool succeeded, const char* action, const fs::path& path) {
  if (succeeded) return;
  const int cause = errno;
  fail(NEARSIDE_IO_ERROR, "could not ", action, " ", path.native(), ": ", std::generic_category().message(cause));
}

void write_durably(const fs::path& path, const std::string& text) {
  const File file(std::fopen(path.c_str(), "wxe"));
  check_io(file && std::fputs(text.c_str(), file.get()) >= 0 && std::fflush(file.get()) == 0 &&
               fsync(fileno(file.get())) == 0,
           "write", path);
}

void move_or_delete(const fs::path& draft, const fs::path& path) {
  if (std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  unlink(draft.c_str());
  errno = cause;
  check_io(false, "replace", path);
}

void flush_folder(const fs::path& folder) {
  const File names(std::fopen(folder.c_str(), "re"));
  check_io(names && (fsync(fileno(names.get())) == 0 || errno == EINVAL), "flush", folder);
}

std::string read_manifest(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "re"));
  check_io(file != nullptr, "open", path);
  std::string text;
  std::array<char, 4'096> piece;
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), file.get())) {
    text.append(piece.data(), count);
    if (text.size() > kMaxManifestBytes) fail(NEARSIDE_CORRUPT_FILE, path.native(), " is too long for a manifest");
  }
  check_io(std::ferror(file.get()) == 0, "read", path);
  return text;
}

/// Deletes this rank's share of the shard files of all saves but `kept`. Errors are ignored: a leftover only wastes
/// space.
void delete_other_saves(const Group& group, const fs::path& folder, uint64_t kept) {
  // libstdc++'s directory_iterator ends the process if it runs out of memory.
  const std::unique_ptr<DIR, FreedBy<closedir>> entries(opendir(folder.c_str()));
  if (!entries) return;
  while (const dirent* entry = readdir(entries.get())) {
    const std::optional<ShardName> name = ShardName::parse(entry->d_name);
    if (!name || name->save == kept || name->rank % group.size() != group.rank()) continue;
    unlinkat(dirfd(entries.get()), entry->d_name, 0);
  }
}

fs::path agreed_folder(Group& group, const char* folder) {
  require(folder != nullptr && *folder != '\0', "folder is NULL or empty");
  group.vote({AgreedArg::text("folder", folder)});
  return folder;
}

int64_t random_save_id() {
  std::random_device device;
  return std::uniform_int_distribution<int64_t>()(device);
}

}  // namespace

void save(Group& group, State& state, const char* folder, const Options& options) {
  state.shard.require_ready();
  const fs::path home = agreed_folder(group, folder);
  const bool is_rank_0 = group.rank() == 0;
  const auto number = static_cast<uint64_t>(group.collect(is_rank_0 ? random_save_id() : 0).front());
  const Manifest manifest{number, state.largest_id, group.collect(state.shard.size())};
  const fs::path own = home / ShardName{number, group.rank()}.text();
  const fs::path draft = home / join(".nearside-shards-", number, ".tmp");
  const fs::path current = home / kManifestName;
  try {
    std::error_code error;
    fs::create_directories(home, error);
    if (error) fail(NEARSIDE_IO_ERROR, "could not make the folder ", folder, ": ", error.message());
    const nearside_call_options remaining = options.remaining();
    check(nearside_index_save(state.shard.get(), own.c_str(), &remaining));
    if (is_rank_0) write_durably(draft, manifest.text());
    group.vote();
  } catch (...) {
    if (!group.in_doubt()) unlink(own.c_str());  // Otherwise the vote may have passed on rank 0.
    if (is_rank_0) unlink(draft.c_str());
    throw;
  }
  // After a failure from here on the manifest may name either save, so the shards of both stay.
  if (is_rank_0) {
    move_or_delete(draft, current);
    flush_folder(home);
  }
  group.vote();
  delete_other_saves(group, home, number);
}

State load(Group& group, const char* folder, const Place& place, const Options& options) {
  const fs::path home = agreed_folder(group, folder);
  std::string text = group.rank() == 0 ? read_manifest(home / kManifestName) : "";
  group.broadcast(text);
  const Manifest manifest = Manifest::parse(text, home / kManifestName);
  require(std::ssize(manifest.rows) == group.size(), folder, " holds ", manifest.rows.size(), " shards, but comm has ",
          group.size(), " ranks; it must have one for each");

  const std::string path = home / ShardName{manifest.save, group.rank()}.text();
  const nearside_call_options remaining = options.remaining();
  State state;
  state.shard = Shard(make<OwnedIndex>(nearside_index_load, path.c_str(), place.device, place.resources, &remaining));
  const Shard& shard = state.shard;
  const auto is_foreign = [&](idx_t id) { return id < 0 || id > manifest.largest_id; };
  if (faiss_IndexIDMap2_cast(shard.get()) == nullptr || !shard.trained() ||
      shard.size() != manifest.rows[group.rank()] || std::ranges::any_of(shard.ids(), is_foreign)) {
    fail(NEARSIDE_CORRUPT_FILE, path, " is not the shard that the manifest describes: a trained IDMap2 of ",
         manifest.rows[group.rank()], " vectors, with ids from 0 to ", manifest.largest_id);
  }
  group.vote({{"the d of a shard", shard.dim()}, {"the metric of a shard", shard.metric()}});
  state.total = std::accumulate(manifest.rows.begin(), manifest.rows.end(), int64_t{0});
  state.largest_id = manifest.largest_id;
  return state;
}

}  // namespace nearside::mpi
