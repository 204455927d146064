// A fixture with a folder of its own for index files.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {

namespace fs = std::filesystem;

class InFolder : public OnTrained {
 protected:
  /// The contents of each file, by its name.
  using Files = std::map<std::string, std::string>;

  InFolder() { fs::create_directory(folder); }
  ~InFolder() override { fs::remove_all(folder); }

  static int place() { return on_gpu() ? NEARSIDE_DEVICE_AUTO : device(); }
  int open(Index& index, const char* description = nullptr, int dim = 4) const {
    return nearside_index_open_durable(index.out(), path.c_str(), description != nullptr ? dim : 0, description,
                                       METRIC_L2, place(), resources, nullptr);
  }
  Index opened(const char* description = nullptr, int dim = 4, Here here = Here()) const {
    Index index;
    must(open(index, description, dim), here);
    return index;
  }
  int load(Index& index) const { return nearside_index_load(index.out(), path.c_str(), place(), resources, nullptr); }
  Index loaded(Here here = Here()) const {
    Index index;
    must(load(index), here);
    return index;
  }

  static std::string contents(const fs::path& file) {
    return (std::ostringstream() << std::ifstream(file, std::ios::binary).rdbuf()).str();
  }
  static void put(const fs::path& file, const std::string& bytes) {
    fs::remove(file);  // Ext4 flushes a file that is truncated and written again.
    std::ofstream(file, std::ios::binary) << bytes;
  }
  /// What a kill would leave now.
  Files files() const {
    Files found;
    for (const fs::path& file : fs::directory_iterator(folder)) found[file.filename()] = contents(file);
    return found;
  }
  void restore(const Files& kept) const {
    fs::remove_all(folder);
    fs::create_directory(folder);
    for (const auto& [name, bytes] : kept) put(folder / name, bytes);
  }
  /// Frees the index, but leaves its files as a kill would.
  void crash(Index& index) const {
    const Files kept = files();
    index.reset();
    restore(kept);
  }

  const fs::path folder = fs::canonical(fs::temp_directory_path()) / ("nearside-durable-" + std::to_string(getpid()));
  const fs::path path = folder / "index";
  const fs::path log = folder / "index-wal";
};

}  // namespace nearside::abi
