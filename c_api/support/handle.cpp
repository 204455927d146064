#include "c_api/support/handle.hpp"

#include <array>
#include <cstring>

namespace nearside::c_api {
namespace {

/// Tags count up from a value that other memory is unlikely to hold.
constexpr uint64_t kFirstTag = 0x4E65'6172'7369'6400;

constexpr std::array kKindNames{
    "an index",          "an id selector", "search parameters",  "a range search result",
    "a prepared filter", "a request",      "cloner options",     "a resources provider",
    "GPU resources",     "a clustering",   "a parameter space",  "a parameter range",
    "a binary index",    "a transform",    "a scalar quantizer", "a reader",
    "a writer",          "an event",       "a buffer",           "a buffer reader",
    "a buffer writer",   "a share",        "a program",          "a kernel",
    "a distance",
};

/// The kind's number, which is past the last kind if `pointer` is not a handle.
uint64_t kind_at(const void* pointer) noexcept {
  uint64_t tag = 0;
  std::memcpy(&tag, pointer, sizeof tag);
  return tag - kFirstTag;
}

}  // namespace

Handle::Handle(Kind kind) noexcept : tag_(kFirstTag + static_cast<uint64_t>(kind)) {}

bool Handle::is(const void* pointer, Kind kind) noexcept {
  return pointer != nullptr && kind_at(pointer) == static_cast<uint64_t>(kind);
}

void Handle::expect(const void* pointer, Kind kind, const char* name) {
  if (is(pointer, kind)) return;
  const char* wanted = kKindNames[static_cast<size_t>(kind)];
  require(pointer != nullptr, name, " is NULL; it must be ", wanted);
  const uint64_t found = kind_at(pointer);
  fail(Status::invalid_argument, name, " is ", found < kKindNames.size() ? kKindNames[found] : "not a Nearside handle",
       "; it must be ", wanted);
}

}  // namespace nearside::c_api
