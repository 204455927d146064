// Kills, failed system calls and damaged files: an acknowledged change is there, and no change is half there.
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/durable/faults.hpp"
#include "tests/durable/folder.hpp"
#include "tests/durable/steps.hpp"

namespace nearside::abi {
namespace {

class Crashes : public InFolder {
 protected:
  using Step = std::function<int(FaissIndex*)>;

  /// Changes that are logged, changes that write the file, and checkpoints, for an IVF index.
  static std::vector<Step> script() {
    const auto upserting = [](const Floats& places, const Ids& ids) -> Step {
      return [=](FaissIndex* index) {
        return nearside_index_upsert(index, std::ssize(ids), points(places).row(0), ids.data(), nullptr);
      };
    };
    const auto checkpoint = [](FaissIndex* index) { return nearside_index_checkpoint(index, nullptr); };
    const auto probe_two = [](FaissIndex* index) {
      Space space;
      must(faiss_ParameterSpace_new(space.out()));
      return faiss_ParameterSpace_set_index_parameter(space, index, "nprobe", 2);
    };
    return {upserting({1, 30}, {5, 6}),
            probe_two,
            checkpoint,
            upserting({2, 31, 3}, {6, 7, 8}),
            [](FaissIndex* index) { return faiss_IndexIVF_make_direct_map(index, 1); },
            [](FaissIndex* index) {
              return faiss_Index_remove_ids(index, select_ids({5, 7}), nullptr);
            },
            upserting({4}, {9})};
  }

  Index trained_lists() const {
    restore({});
    must(nearside_index_save(trained("IVF2,Flat", line(40)), path.c_str(), nullptr));
    return opened();
  }

  /// The settings and the vectors, whatever their order.
  static std::string state_of(const FaissIndex* index) {
    const Index copy = copy_to(index, NEARSIDE_DEVICE_CPU, nullptr);
    const std::string shape = testing::PrintToString(std::pair(faiss_IndexIVF_nprobe(copy), bytes_of(index).size()));
    adjust(copy, "nprobe=2");
    const Found found = search(copy, points({0}), 6);
    return shape + testing::PrintToString(std::pair(found.labels, found.distances));
  }
};

TEST_P(Crashes, BeforeEachSystemCallLeaveTheOldStateOrTheNew) {
  struct Crash {
    Files left;
    size_t step;
  };
  Index index = trained_lists();
  std::vector<std::string> states{state_of(index)};
  std::vector<Crash> crashes;
  {
    const Faults watching([&](std::string_view /*call*/) {
      crashes.push_back({files(), states.size() - 1});
      return 0;
    });
    for (const Step& step : script()) {
      must(step(index));
      states.push_back(state_of(index));
    }
    index.reset();
  }
  states.push_back(states.back());
  EXPECT_GT(crashes.size(), 40U);
  for (const Crash& crash : crashes) {
    restore(crash.left);
    const std::string read = state_of(loaded());
    EXPECT_TRUE(read == states[crash.step] || read == states[crash.step + 1]) << crash.step << ": " << read;
    index = opened();
    EXPECT_EQ(state_of(index), read);
    EXPECT_EQ(files().size(), 2U);
    upsert(index, points({0}), {77});
    EXPECT_EQ(state_of(loaded()), state_of(index));
    index.reset();
  }
}

TEST_P(Crashes, OfEachWriteFlushAndRenameFailTheChangeAndLeaveTheIndexAsItWas) {
  // One failure lets the library undo on the disk what it had begun. More in a row do not.
  for (const int in_a_row : {1, 2, 1'000}) {
    for (int first = 0, calls = 1; first < calls; ++first) {
      SCOPED_TRACE(testing::PrintToString(std::pair(first, in_a_row)));
      const Index index = trained_lists();
      calls = 0;
      for (const Step& step : script()) {
        const std::string before = state_of(index);
        const bool armed = calls <= first;
        std::optional<Faults> faults(std::in_place, [&](std::string_view /*call*/) {
          const int number = calls++;
          return armed && number >= first && number < first + in_a_row ? ENOSPC : 0;
        });
        const int code = step(index);
        faults.reset();
        if (code != 0) {
          expect_refused(code, NEARSIDE_IO_ERROR, "No space");
          ASSERT_EQ(state_of(index), before);
          if (in_a_row > 1) must(step(index));
        }
        ASSERT_EQ(state_of(loaded()), state_of(index));
      }
      EXPECT_EQ(files().size(), 2U);
    }
  }
}

TEST_P(Crashes, ThatCutOrDamageTheFilesLoseAtMostATornLastRecord) {
  Index index = opened("IDMap2,Flat");
  add(index, line(1), {0});
  must(nearside_index_checkpoint(index, nullptr));
  std::vector<size_t> ends{fs::file_size(log)};
  for (idx_t id = 1; id < 4; ++id) {
    add(index, line(1), {id});
    ends.push_back(fs::file_size(log));
  }
  crash(index);
  const std::string whole_file = contents(path);
  const std::string whole_log = contents(log);

  for (size_t size = 0; size <= whole_log.size(); ++size) {
    put(log, whole_log.substr(0, size));
    const auto rows = std::ranges::upper_bound(ends, size) - ends.begin();
    if (rows == 0) {
      expect_refused(load(index), NEARSIDE_CORRUPT_FILE, "index-wal is damaged at byte 0");
    } else {
      EXPECT_EQ(faiss_Index_ntotal(loaded()), rows) << size;
    }
  }
  for (size_t at = 0; at < whole_log.size(); ++at) {
    std::string damaged = whole_log;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 8));
    put(log, damaged);
    const auto after = std::ranges::upper_bound(ends, at);
    if (at >= ends[2]) {
      EXPECT_EQ(faiss_Index_ntotal(loaded()), 3);
    } else {
      expect_refused(open(index), NEARSIDE_CORRUPT_FILE,
                     "index-wal is damaged at byte " + std::to_string(after == ends.begin() ? 0 : after[-1]));
    }
  }
  put(log, whole_log);
  for (size_t size = 0; size < whole_file.size(); ++size) {
    put(path, whole_file.substr(0, size));
    EXPECT_EQ(open(index), NEARSIDE_CORRUPT_FILE) << size;
  }

  put(path, whole_file);
  put(log,
      whole_log.substr(0, ends[2]) + std::string(4'096, 0));  // The length reached the disk, and the pages did not.
  index = opened();
  add(index, line(1), {9});
  EXPECT_EQ(search(loaded(), line(1), 5).labels, (Ids{0, 1, 2, 9, -1}));
}

/// NEARSIDE_KILLS and NEARSIDE_SEED make it a long run.
TEST_P(Crashes, ByAKillAtAnyMomentLoseNoAcknowledgedChange) {
  using namespace steps;
  Random random(setting("NEARSIDE_SEED", 1));
  std::array<float, kThreads> values{};
  values.fill(kAbsent);
  const fs::path writer = fs::read_symlink("/proc/self/exe").parent_path() / "durable_writer";
  for (int round = 0; round < setting("NEARSIDE_KILLS", 8); ++round) {
    const int32_t first_step = 1'001 * round;
    std::array<std::string, 5> words{writer, path, "IDMap2,Flat", std::to_string(device()), std::to_string(first_step)};
    std::array<char*, 6> arguments{};
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addclose(&actions, ends[0]);
    pid_t child = 0;
    ASSERT_EQ(posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    std::array<int32_t, kThreads> next_steps{};
    next_steps.fill(first_step);
    const auto hear = [&] {
      Acknowledgement done{};
      if (read(ends[0], &done, sizeof done) != sizeof done) return false;
      values.at(done.thread) = value_after(done.step);
      next_steps.at(done.thread) = done.step + 1;
      return true;
    };
    // Some kills come while it recovers.
    for (int64_t left = round % 4 == 3 ? 0 : 1 + random.below(100); left > 0 && hear();) --left;
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(10'000)));
    kill(child, SIGKILL);
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    while (hear()) {
    }
    close(ends[0]);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << status;

    const Index index = loaded();  // This leaves the recovery to the next writer.
    int64_t rows = 0;
    for (int thread = 0; thread < kThreads; ++thread) {
      Floats found(size_t{kIdsEach} * kDim, kAbsent);
      for (idx_t i = 0; i < kIdsEach; ++i) {
        rows += faiss_Index_reconstruct(index, idx_t{thread} * kIdsEach + i, &found[i * kDim]) == 0 ? 1 : 0;
      }
      ASSERT_EQ(found, Floats(found.size(), found[0])) << "round " << round;
      ASSERT_TRUE(found[0] == values[thread] || found[0] == value_after(next_steps[thread])) << "round " << round;
      values[thread] = found[0];
    }
    ASSERT_EQ(faiss_Index_ntotal(index), rows);
  }
  opened();
  EXPECT_EQ(files().size(), 1U);
}

NEARSIDE_ON_BOTH_BACKENDS(Crashes);

}  // namespace
}  // namespace nearside::abi
