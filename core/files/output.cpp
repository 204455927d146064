#include "core/files/output.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "core/files/system.hpp"

namespace nearside {
namespace {

/// Resolves all symbolic links in `path`. The final target need not exist.
std::filesystem::path target_of(const std::string& path) {
  namespace fs = std::filesystem;
  constexpr int kMaxLinks = 40;  // As in Linux.
  try {
    fs::path target = fs::absolute(path);
    for (int i = 0; i < kMaxLinks && fs::is_symlink(target); ++i)
      target = target.parent_path() / fs::read_symlink(target);
    return fs::weakly_canonical(target);
  } catch (const fs::filesystem_error& error) {
    fail(Status::io, "could not open ", path, " for writing: ", error.code().message());
  }
}

}  // namespace

void Output::put_bytes(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  write_(bytes);
  offset_ += bytes.size();
  if (offset_ / kReportBytes != (offset_ - bytes.size()) / kReportBytes) {
    options_.report("writing", static_cast<int64_t>(offset_), 0);
  }
}

void Output::finish() const {
  options_.report("writing", static_cast<int64_t>(offset_), static_cast<int64_t>(offset_));
}

void Output::to_stream(std::FILE* stream, const CallOptions& options, const std::function<void(Output&)>& produce) {
  Output output(
      [&](std::span<const std::byte> bytes) {
        check_io(std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size(), "writing failed");
      },
      options);
  produce(output);
  check_io(std::fflush(stream) == 0, "writing failed");
  output.finish();
}

void Output::to_file(const std::string& path, const CallOptions& options, const std::function<void(Output&)>& produce) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  check_io(exists || errno == ENOENT, "could not open ", path, " for writing");
  const bool special = exists && !S_ISREG(old.st_mode);
  const std::filesystem::path target = special ? std::filesystem::path(path) : target_of(path);
  // A pipe or a device cannot be replaced, nor can an open file that has no name but its link under /proc.
  if (special || (exists && access(target.c_str(), F_OK) != 0)) {
    const File file(std::fopen(path.c_str(), "wbe"));
    check_io(file != nullptr, "could not open ", path, " for writing");
    return to_stream(file.get(), options, produce);
  }
  check_io(!exists || access(path.c_str(), W_OK) == 0, "could not open ", path, " for writing");
  const std::filesystem::path folder = target.parent_path();
  const std::filesystem::path draft = folder / join(".nearside-", getpid(), "-", std::random_device()(), ".tmp");

  File file(std::fopen(draft.c_str(), "wbxe"));
  check_io(file != nullptr, "could not create a file beside ", path);
  try {
    check_io(!exists || fchmod(fileno(file.get()), old.st_mode & 0777) == 0, "could not set the permissions of ", path);
    to_stream(file.get(), options, produce);
    check_io(fsync(fileno(file.get())) == 0, "writing failed");
    check_io(std::fclose(file.release()) == 0, "writing failed");
    check_io(std::rename(draft.c_str(), target.c_str()) == 0, "could not replace ", path);
  } catch (...) {
    std::remove(draft.c_str());
    throw;
  }
  // The new name is durable once its folder is. Some file systems have nothing to flush, and say EINVAL.
  const File listing(std::fopen(folder.c_str(), "re"));
  check_io(listing != nullptr && (fsync(fileno(listing.get())) == 0 || errno == EINVAL), path,
           " was written, but its folder could not be flushed");
}

}  // namespace nearside
