#include "core/durable/index_file.hpp"

#include <fcntl.h>

#include <future>

#include "core/base/threads.hpp"
#include "core/io/system.hpp"

namespace nearside {
namespace {

/// Summed and then written while it is in the L2 cache.
constexpr size_t kWritePieceBytes = size_t{256} << 10;
/// The disk starts on so many bytes at a time, so that the last flush is short and does not hold up a log's.
constexpr uint64_t kWritebackBytes = uint64_t{4} << 20;
/// A shorter file is summed sooner than a thread starts.
constexpr uint64_t kThreadedSumBytes = uint64_t{1} << 20;

/// Passes the index and its trailer to `write`, in pieces.
Trailer write_summed(const Output::Write& write, const Engine& snapshot, Holds holds, const LogPosition& includes,
                     const CallOptions& options) {
  Trailer trailer;
  trailer.includes = includes;
  Checksum sum;
  std::vector<std::byte> gathered;
  const auto pass = [&](std::span<const std::byte> bytes) {
    sum.add(bytes);
    write(bytes);
    trailer.offset += bytes.size();
  };
  Output output(
      [&](std::span<const std::byte> bytes) {
        if (gathered.size() + bytes.size() >= kWritePieceBytes) {
          pass(gathered);
          gathered.clear();
        }
        for (; bytes.size() >= kWritePieceBytes; bytes = bytes.subspan(kWritePieceBytes)) {
          pass(bytes.first(kWritePieceBytes));
        }
        gathered.insert(gathered.end(), bytes.begin(), bytes.end());
      },
      options);
  write_index(output, snapshot, holds);
  pass(gathered);
  sum.add(trailer.summed_bytes());
  trailer.checksum = sum.value();
  write(bytes_of(trailer));
  output.finish(sizeof trailer);
  return trailer;
}

/// The checksum of the start of a file, which another thread works out while this one parses the file.
class SumAhead {
 public:
  SumAhead(const Descriptor& file, uint64_t size) : file_(file), size_(size) {
    if (size < kThreadedSumBytes) return;
    auto task = std::make_shared<std::packaged_task<uint64_t()>>(
        [this] { return checksum_of(file_, size_, [this] { return !abandoned_; }); });
    std::future<uint64_t> result = task->get_future();
    if (if_memory_allows([&] { start_thread([task] { (*task)(); }); })) result_ = std::move(result);
  }
  SumAhead(const SumAhead&) = delete;
  SumAhead& operator=(const SumAhead&) = delete;
  ~SumAhead() {
    abandoned_ = true;
    if (result_.valid()) result_.wait();
  }

  uint64_t get(const CallOptions& options) {
    if (!result_.valid()) return checksum_of(file_, size_, options);
    while (result_.wait_for(Interrupt::kPollInterval) != std::future_status::ready) options.check_deadline();
    return result_.get();
  }

 private:
  const Descriptor& file_;
  uint64_t size_;
  std::atomic<bool> abandoned_ = false;
  std::future<uint64_t> result_;
};

}  // namespace

Trailer write_index_file(const Descriptor& file, const Engine& snapshot, Holds holds, const LogPosition& includes,
                         const CallOptions& options) {
  uint64_t end = 0;
  uint64_t started = 0;
  const auto write = [&](std::span<const std::byte> bytes) {
    file.write(end, bytes);
    end += bytes.size();
    if (end - started < kWritebackBytes) return;
    sync_file_range(file.number(), static_cast<off_t>(started), static_cast<off_t>(end - started),
                    SYNC_FILE_RANGE_WRITE);
    started = end;
  };
  return write_summed(write, snapshot, holds, includes, options);
}

void write_index_file(std::FILE* stream, const Engine& snapshot, Holds holds, const CallOptions& options) {
  const auto write = [&](std::span<const std::byte> bytes) {
    if (!bytes.empty()) check_io(std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size(), "writing failed");
  };
  write_summed(write, snapshot, holds, {}, options);
  check_io(std::fflush(stream) == 0, "writing failed");
}

IndexFile read_index_file(const Descriptor& file, Input& input, const std::shared_ptr<Backend>& backend, Holds holds,
                          const Origin& origin, bool alone) {
  const CallOptions& options = input.options();
  const std::optional<Trailer> last = Trailer::at_end_of(file);
  SumAhead sum(file, last ? last->summed_size() : 0);
  IndexFile found;
  try {
    found.index = read_index(input, backend, holds, origin);
  } catch (const Error& error) {
    // Damage can look like an index of another kind, or one too large.
    const bool stopped = error.status() == Status::cancelled || error.status() == Status::deadline_passed;
    if (last && !stopped) last->verify(sum.get(options));
    throw;
  }
  if (last && (alone || last->offset == input.offset())) {
    last->verify(sum.get(options));
    input.check(last->offset == input.offset(), "the index ends here, but its trailer is at byte ", last->offset);
    found.trailer = last;
  } else {
    std::array<std::byte, sizeof(Trailer)> rest{};
    found.trailer = Trailer::after_index(std::span(rest).first(file.read(input.offset(), rest)), input.offset());
    if (found.trailer) found.trailer->verify(checksum_of(file, found.trailer->summed_size(), options));
  }
  input.finish();
  return found;
}

std::shared_ptr<Index> map_index_file(const std::shared_ptr<Backend>& backend, Holds holds, const Origin& origin) {
  Input input = Input::of_memory(origin.mapping->bytes(), {});
  std::shared_ptr<Index> index = read_index(input, backend, holds, origin);
  const std::span rest = std::as_bytes(origin.mapping->bytes().subspan(input.offset()));
  if (const std::optional<Trailer> trailer = Trailer::after_index(rest, input.offset()))
    trailer->verify(trailer->checksum);
  return index;
}

std::shared_ptr<Index> read_index_file(std::FILE* stream, const std::shared_ptr<Backend>& backend, Holds holds,
                                       const CallOptions& options) {
  const auto read = [&](std::span<std::byte> bytes) {
    const size_t got = std::fread(bytes.data(), 1, bytes.size(), stream);
    check_io(std::ferror(stream) == 0, "reading failed");
    return bytes.first(got);
  };
  Checksum sum;
  Input input(
      [&](std::span<std::byte> bytes) {
        sum.add(bytes = read(bytes));
        return bytes.size();
      },
      std::nullopt, options);
  std::shared_ptr<Index> index = read_index(input, backend, holds);
  std::array<std::byte, sizeof(Trailer)> rest{};
  if (const std::optional<Trailer> trailer = Trailer::after_index(read(rest), input.offset())) {
    sum.add(trailer->summed_bytes());
    trailer->verify(sum.value());
  }
  return index;
}

}  // namespace nearside
