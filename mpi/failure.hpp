#pragma once

#include <nearside/nearside.h>

#include <array>
#include <string>
#include <string_view>
#include <type_traits>

namespace nearside::mpi {

/// The library's exception type. Its size is fixed, so that it can be built and broadcast without allocating.
struct Failure {
  nearside_status status = NEARSIDE_OK;
  std::array<char, 1'024> message{};
  bool settled = false;  ///< No vote is needed: the other ranks know of it, or cannot be told.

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

/// Throws libnearside's last error if `code`, from a nearside_* or faiss_* call, is not 0.
inline void check(int code) {
  if (code != 0) throw Failure::of(nearside_last_status(), nearside_last_message());
}

/// Converts the current exception to a Failure. Call it only in a catch block.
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
