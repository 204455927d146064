#pragma once

#include <nearside/nearside.h>

#include <array>
#include <string>
#include <string_view>
#include <type_traits>

namespace nearside::mpi {

/// What is thrown. It has a fixed size, so that it can be made and sent to other ranks when memory has run out.
struct Failure {
  nearside_status status = NEARSIDE_OK;
  std::array<char, 1'024> message{};
  bool settled = false;  ///< The other ranks know of it, or cannot be told.

  static Failure of(nearside_status status, std::string_view text) noexcept {
    Failure failure{status};
    text.copy(failure.message.data(), failure.message.size() - 1);
    return failure;
  }
};

template <typename... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  const auto append = [&](const auto& part) {
    if constexpr (std::is_arithmetic_v<std::remove_cvref_t<decltype(part)>>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <typename... Parts>
[[noreturn]] __attribute__((cold, noinline)) void fail(nearside_status status, const Parts&... parts) {
  throw Failure::of(status, join(parts...));
}

template <typename... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail(NEARSIDE_INVALID_ARGUMENT, parts...);
}

/// Throws what a nearside_* or faiss_* call reported.
inline void check(int code) {
  if (code != 0) throw Failure::of(nearside_last_status(), nearside_last_message());
}

/// The exception that is being handled.
inline Failure caught_failure() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return Failure::of(NEARSIDE_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return Failure::of(NEARSIDE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return Failure::of(NEARSIDE_INTERNAL_ERROR, "an exception of no known kind was thrown");
  }
}

}  // namespace nearside::mpi
