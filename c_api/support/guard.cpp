#include "c_api/support/guard.hpp"

#include <mutex>
#include <new>
#include <string_view>
#include <thread>

#include "faiss/c_api/error_c.h"

/// cgo defines this symbol, so it tells whether the process is a Go program.
extern "C" [[gnu::weak, gnu::visibility("default")]] void crosscall2();

namespace nearside::c_api {
namespace {

static_assert(static_cast<int>(Status::cancelled) == NEARSIDE_CANCELLED);

struct LastError {
  nearside_status status = NEARSIDE_OK;
  Message message{};
  uint64_t number = 0;
  Message borrowed{};  ///< A copy of another thread's message.
};

thread_local LastError last_error;

/// The latest failures of all threads.
class Failures {
 public:
  uint64_t add(const Message& message) noexcept {
    const std::unique_lock lock = try_lock();
    if (!lock) return 0;
    at(++latest_) = {message, false};
    return latest_;
  }

  const char* message_for(LastError& own) noexcept {
    const char* mine = own.status != NEARSIDE_OK ? own.message.data() : nullptr;
    if (mine != nullptr && crosscall2 == nullptr) return mine;
    const std::unique_lock lock = try_lock();
    if (!lock || latest_ == 0) return mine;
    const uint64_t oldest = latest_ - std::min<uint64_t>(latest_, kept_.size()) + 1;
    if (own.number >= oldest && !std::exchange(at(own.number).read, true)) return mine;
    uint64_t number = latest_;
    while (number >= oldest && at(number).read) --number;
    if (number < oldest && mine != nullptr) return mine;
    Kept& chosen = at(number < oldest ? latest_ : number);
    chosen.read = true;
    own.borrowed = chosen.message;
    return own.borrowed.data();
  }

 private:
  struct Kept {
    Message message;
    bool read;
  };

  Kept& at(uint64_t number) { return kept_[number % kept_.size()]; }

  /// Never blocks for good, since a forked child may inherit the mutex locked.
  std::unique_lock<std::mutex> try_lock() noexcept {
    std::unique_lock lock(mutex_, std::defer_lock);
    for (int tries = 0; tries < 100'000 && !lock.try_lock(); ++tries) std::this_thread::yield();
    return lock;
  }

  std::mutex mutex_;
  std::array<Kept, 64> kept_{};
  uint64_t latest_ = 0;
};

constinit Failures failures;

/// Cuts the middle out of text that is too long: a message often has a long path first, and the cause last.
void copy_text(std::string_view text, Message& out) noexcept {
  constexpr size_t kEnd = sizeof(Message) / 2 - 8;
  char* next = out.data();
  if (text.size() >= out.size()) {
    next += text.copy(next, character_start(text, kEnd));
    next += std::string_view("...").copy(next, 3);
    text.remove_prefix(character_start(text, text.size() - kEnd));
  }
  next[text.copy(next, text.size())] = 0;
}

Failure record(int faiss_code, Status status, const char* message) noexcept {
  last_error.status = static_cast<nearside_status>(status);
  copy_text(message, last_error.message);
  last_error.number = failures.add(last_error.message);
  return {faiss_code, last_error.status};
}

}  // namespace

const Message& last_message() noexcept { return last_error.message; }

Failure record_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(FAISS_EXCEPT, error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return record(STD_EXCEPT, Status::out_of_memory, "out of host memory");
  } catch (const std::exception& error) {
    return record(STD_EXCEPT, Status::internal, error.what());
  } catch (...) {
    return record(UNKNOWN_EXCEPT, Status::internal, "an exception of unknown type was thrown");
  }
}

}  // namespace nearside::c_api

using nearside::c_api::last_error;

const char* faiss_get_last_error(void) { return nearside::c_api::failures.message_for(last_error); }

nearside_status nearside_last_status(void) { return last_error.status; }

const char* nearside_last_message(void) { return last_error.message.data(); }

const char* nearside_status_name(nearside_status status) {
  static constexpr std::array kNames{
      "ok",        "invalid argument", "out of memory", "over budget", "no device",       "device fault",
      "I/O error", "corrupt file",     "unsupported",   "busy",        "deadline passed", "internal error",
      "cancelled"};
  static_assert(kNames.size() == NEARSIDE_CANCELLED + 1);
  return status >= 0 && status <= NEARSIDE_CANCELLED ? kNames[static_cast<size_t>(status)] : "unknown";
}
