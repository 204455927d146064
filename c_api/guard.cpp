#include "c_api/guard.hpp"

#include <array>
#include <cstdio>
#include <new>

#include "faiss/c_api/error_c.h"

namespace nearside::c_api {
namespace {

static_assert(static_cast<int>(Status::cancelled) == NEARSIDE_CANCELLED);

struct LastError {
  nearside_status status = NEARSIDE_OK;
  Message message{};
};

thread_local LastError last_error;

Failure record(int faiss_code, Status status, const char* message) noexcept {
  last_error.status = static_cast<nearside_status>(status);
  (void)std::snprintf(last_error.message.data(), last_error.message.size(), "%s", message);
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

const char* faiss_get_last_error(void) {
  return last_error.status == NEARSIDE_OK ? nullptr : last_error.message.data();
}

nearside_status nearside_last_status(void) { return last_error.status; }

const char* nearside_status_name(nearside_status status) {
  static constexpr std::array kNames{
      "ok",        "invalid argument", "out of memory", "over budget", "no device",       "device fault",
      "I/O error", "corrupt file",     "unsupported",   "busy",        "deadline passed", "internal error",
      "cancelled"};
  static_assert(kNames.size() == NEARSIDE_CANCELLED + 1);
  return status >= 0 && status <= NEARSIDE_CANCELLED ? kNames[static_cast<size_t>(status)] : "unknown";
}
