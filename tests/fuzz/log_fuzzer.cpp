// The reader of logs, and the replay of their records. An input's first byte picks the index. The rest is tried as the
// body of a record, since no mutation passes a checksum, and as a list of edits to a sound log.
#include <sys/mman.h>
#include <unistd.h>

#include "core/durable/changes.hpp"
#include "core/durable/log_file.hpp"
#include "core/indexes/factory.hpp"
#include "tests/fuzz/exercise.hpp"

namespace nearside::fuzz {
namespace {

constexpr int kDim = 2;
constexpr std::array<float, 8> kValues{0, 0, 1, 5, 9, 2, 7, 7};
constexpr std::array<int64_t, 4> kIds{0, 1, 2, 3};
constexpr uint64_t kFileChecksum = 1;

std::shared_ptr<Index> small_index(uint8_t choice) {
  constexpr std::array kDescriptions{"Flat", "IDMap2,Flat", "IVF2,SQ8", "IDMap,HNSW4", "L2norm,SQ4,RFlat"};
  const Recipe recipe = parse_description(kDescriptions[choice % kDescriptions.size()], kDim);
  std::shared_ptr<Index> index = make_index(recipe, small_backend(), Metric::l2);
  const Rows rows = Rows::dense(kValues.data(), std::ssize(kIds), kDim);
  index->train(rows, {});
  index->add(rows, recipe.id_map ? kIds.data() : nullptr, {});
  return index;
}

/// A log with one change in each record, and the bodies of those.
struct Sound {
  std::vector<std::byte> log;
  std::vector<std::vector<std::byte>> bodies;
};

Sound make_sound_log() {
  const Path path = std::filesystem::temp_directory_path() / join("nearside-fuzz-", getpid());
  struct stat like {};
  like.st_mode = 0600;
  LogFile log;
  log = LogFile::create(path, like, 7, kFileChecksum, log, log.end());
  std::filesystem::remove(path);
  Sound sound;
  const Rows rows = Rows::dense(kValues.data(), 2, kDim);
  const std::span two = std::span(kIds).first(2);
  for (const Change& change : {Change{Change::Kind::upsert, rows, two}, Change{Change::Kind::remove, {}, two},
                               Change{Change::Kind::add, rows, two, two}, Change{Change::Kind::replace, rows, two},
                               Change{Change::Kind::clear}}) {
    log.append(sound.bodies.emplace_back(encode_change(change, {2}, *small_backend(), {})));
  }
  sound.log.resize(log.file().size());
  log.file().read(0, sound.log);
  return sound;
}

/// Each three bytes give a place, and a value to put there or, with 255, a cut.
std::vector<std::byte> edited(std::vector<std::byte> bytes, std::span<const uint8_t> edits) {
  for (; edits.size() >= 3 && !bytes.empty(); edits = edits.subspan(3)) {
    const size_t at = (edits[0] + size_t{256} * edits[1]) % bytes.size();
    if (edits[2] == UINT8_MAX) {
      bytes.resize(at);
    } else {
      bytes[at] = std::byte{edits[2]};
    }
  }
  return bytes;
}

/// Whatever the damage, only a prefix of the true records may come out.
void read_log(const Sound& sound, const std::vector<std::byte>& bytes) {
  Descriptor file(memfd_create("log", 0), "log");
  file.write(0, bytes);
  size_t count = 0;
  may_refuse([&] {
    LogFile(std::move(file), bytes.size())
        .replay(
            {}, [] { return kFileChecksum; },
            [&](std::span<const std::byte> body) {
              if (count == sound.bodies.size() || !std::ranges::equal(body, sound.bodies[count++])) std::abort();
            });
  });
}

}  // namespace
}  // namespace nearside::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nearside;
  if (size == 0) return 0;
  static const fuzz::Sound sound = fuzz::make_sound_log();
  const std::span rest(data + 1, size - 1);
  fuzz::read_log(sound, fuzz::edited(sound.log, rest));

  const std::shared_ptr<Index> index = fuzz::small_index(data[0]);
  const std::vector raw(std::as_bytes(rest).begin(), std::as_bytes(rest).end());
  fuzz::may_refuse([&] { replay_changes(*index, fuzz::edited(sound.bodies[data[0] / 64], rest)); });
  fuzz::may_refuse([&] { replay_changes(*index, raw); });
  fuzz::exercise(*index, Holds::floats);
  return 0;
}
