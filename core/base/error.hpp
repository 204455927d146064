#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace nearside {

/// The values are those of the public `nearside_status`.
enum class Status : int {
  ok = 0,
  invalid_argument = 1,
  out_of_memory = 2,
  over_budget = 3,
  no_device = 4,
  device_fault = 5,
  io = 6,
  corrupt_file = 7,
  unsupported = 8,
  busy = 9,
  deadline_passed = 10,
  internal = 11,
  cancelled = 12,
};

/// The one exception that the library throws on purpose.
class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  Status status() const noexcept { return status_; }

 private:
  Status status_;
};

/// Whether more memory, or a higher budget, would have avoided it.
inline bool is_shortage(const Error& error) {
  return error.status() == Status::out_of_memory || error.status() == Status::over_budget;
}

/// Runs a step that is optional. Returns false if it fails for lack of memory.
template <typename Step>
bool if_memory_allows(Step step) {
  try {
    step();
    return true;
  } catch (const Error& error) {
    if (!is_shortage(error)) throw;
    return false;
  }
}

/// The last UTF-8 character boundary at or before byte `at`.
constexpr size_t character_start(std::string_view text, size_t at) {
  if (at >= text.size()) return text.size();
  for (int back = 0; back < 3 && at > 0 && (text[at] & 0xC0) == 0x80; ++back) --at;
  return at;
}

/// At most the first 200 bytes of a caller's text, for quoting in a message.
constexpr std::string_view shortened(std::string_view text) { return text.substr(0, character_start(text, 200)); }

/// Decays a string literal to a pointer, so that messages of any length share one instance of a template.
template <typename Part>
using MessageArg = std::conditional_t<std::is_array_v<Part>, const char*, const Part&>;

template <typename... Parts>
[[gnu::noinline]] std::string join_args(Parts... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
std::string join(const Parts&... parts) {
  return join_args<MessageArg<Parts>...>(parts...);
}

template <typename... Parts>
[[noreturn, gnu::noinline]] void fail_args(Status status, Parts... parts) {
  throw Error(status, join_args<Parts...>(parts...));
}

/// Throws an Error whose message is the parts, joined. A message names the argument, its value and the limit.
template <typename... Parts>
[[noreturn]] void fail(Status status, const Parts&... parts) {
  fail_args<MessageArg<Parts>...>(status, parts...);
}

/// Throws invalid_argument unless `condition` holds.
template <typename... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(Status::invalid_argument, parts...);
}

}  // namespace nearside
