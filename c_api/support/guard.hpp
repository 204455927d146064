// Translates C++ exceptions into C error codes. Every entry point runs its body through a guarded*() function.
#pragma once

#include <array>
#include <utility>

#include "core/base/error.hpp"
#include "nearside/status.h"

namespace nearside::c_api {

/// One failure, as both a faiss_* error code and a nearside_status.
struct Failure {
  int faiss_code = 0;
  nearside_status status = NEARSIDE_OK;
};

/// Fixed storage, so that it can be set when memory has run out and read from handlers at exit.
using Message = std::array<char, 1024>;

/// The message of the thread's last error.
const Message& last_message() noexcept;

/// Makes the exception being handled the thread's last error. Call it only inside a catch block.
Failure record_current_exception() noexcept;

template <typename Body>
Failure attempt(Body&& body) noexcept {
  try {
    std::forward<Body>(body)();
    return {};
  } catch (...) {
    return record_current_exception();
  }
}

/// For a faiss_* function: 0 or a negative FaissErrorCode.
template <typename Body>
int guarded(Body&& body) noexcept {
  return attempt(std::forward<Body>(body)).faiss_code;
}

/// For a nearside_* function.
template <typename Body>
nearside_status guarded_status(Body&& body) noexcept {
  return attempt(std::forward<Body>(body)).status;
}

/// For a function with no status: what the body returns, or after a failure 0 or null.
template <typename Body>
auto guarded_value(Body&& body) noexcept {
  decltype(body()) value{};
  attempt([&] { value = body(); });
  return value;
}

/// Dereferences a caller's pointer argument, or throws if it is null. Call it before any work is done.
template <typename T>
T& pointee(T* pointer, const char* name) {
  require(pointer != nullptr, name, " is NULL");
  return *pointer;
}

}  // namespace nearside::c_api
