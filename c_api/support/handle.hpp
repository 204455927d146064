// The objects behind the ABI's opaque pointers. Each starts with a tag, so that a wrong kind is refused, not used.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "c_api/support/guard.hpp"

namespace nearside::c_api {

/// One for each family of handles. Add a name to kKindNames with each.
enum class Kind : uint32_t {
  hit_list,
  partial_result,
  query_hits,
  memory_pool,
  index,
  selector,
  search_parameters,
  range_result,
  filter,
  request,
  cloner_options,
  resources_provider,
  resources,
  clustering,
  parameter_space,
  parameter_range,
  binary_index,
  transform,
  scalar_code,
  reader,
  writer,
  event,
  buffer,
  buffer_reader,
  buffer_writer,
  share,
  program,
  kernel,
  distance,
  image,
  sampler,
  pipe,
  gl_object,
};

inline constexpr std::array kKindNames{
    "a buffer list",     "a partial result", "a query result",     "a memory pool",
    "an index",          "an id selector",   "search parameters",  "a range search result",
    "a prepared filter", "a request",        "cloner options",     "a resources provider",
    "GPU resources",     "a clustering",     "a parameter space",  "a parameter range",
    "a binary index",    "a transform",      "a scalar quantizer", "a reader",
    "a writer",          "an event",         "a buffer",           "a buffer reader",
    "a buffer writer",   "a share",          "a program",          "a kernel",
    "a distance",        "an image",         "a sampler",          "a pipe",
    "an OpenGL object",
};

/// The base of every handle type, which also declares `static constexpr Kind kKind`. See HandleOf.
class Handle {
 public:
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  /// Whether `pointer` is a handle of that kind. False for null.
  static bool is(const void* pointer, Kind kind) noexcept {
    return pointer != nullptr && kind_at(pointer) == static_cast<uint64_t>(kind);
  }
  /// Throws invalid_argument, naming the argument and both kinds, unless is(pointer, kind).
  static void expect(const void* pointer, Kind kind, const char* name) {
    if (is(pointer, kind)) return;
    const char* wanted = kKindNames[static_cast<size_t>(kind)];
    require(pointer != nullptr, name, " is NULL; it must be ", wanted);
    const uint64_t found = kind_at(pointer);
    fail(Status::invalid_argument, name, " is ",
         found < kKindNames.size() ? kKindNames[found] : "not a Nearside handle", "; it must be ", wanted);
  }

 protected:
  explicit Handle(Kind kind) noexcept : tag_(kFirstTag + static_cast<uint64_t>(kind)) {}
  ~Handle() = default;

 private:
  /// Tags count up from a value that other memory is unlikely to hold.
  static constexpr uint64_t kFirstTag = 0x4E65'6172'7369'6400;

  /// The kind's number, which is past the last kind if `pointer` is not a handle.
  static uint64_t kind_at(const void* pointer) noexcept {
    uint64_t tag = 0;
    std::memcpy(&tag, pointer, sizeof tag);
    return tag - kFirstTag;
  }

  uint64_t tag_;
};

/// `struct IndexHandle : HandleOf<Kind::index> { ... };` Only one type may have each kind.
template <Kind kind>
struct HandleOf : Handle {
  static constexpr Kind kKind = kind;
  HandleOf() noexcept : Handle(kind) {}
};

/// The pointer that C sees: `*p_out = wrap<FaissIndex>(handle.release())`.
template <typename Opaque>
Opaque* wrap(Handle* handle) noexcept {
  return reinterpret_cast<Opaque*>(handle);
}

/// A handle that is just a value.
template <Kind kind, typename Value>
struct Holder : HandleOf<kind> {
  template <typename... Arguments>
  explicit Holder(std::in_place_t /*tag*/, Arguments&&... arguments) : value(std::forward<Arguments>(arguments)...) {}
  Value value;
};

template <typename Held, typename... Arguments>
Held* new_holder(Arguments&&... arguments) {
  return new Held(std::in_place, std::forward<Arguments>(arguments)...);
}

/// The body of a faiss_* constructor: checks the output called `name`, and then stores the new handle from `make`.
template <typename Opaque, typename Make>
int construct(Opaque** p_out, const char* name, Make make) noexcept {
  return guarded([&] {
    Opaque*& out = pointee(p_out, name);
    out = wrap<Opaque>(make());
  });
}

/// construct() for a nearside_* function.
template <typename Opaque, typename Make>
nearside_status construct_status(Opaque** p_out, const char* name, Make make) noexcept {
  return construct(p_out, name, make) == 0 ? NEARSIDE_OK : nearside_last_status();
}

/// The object behind a C pointer, or null if it is null or of another kind.
template <typename T>
T* try_unwrap(const void* pointer) noexcept {
  return Handle::is(pointer, T::kKind) ? static_cast<T*>(static_cast<Handle*>(const_cast<void*>(pointer))) : nullptr;
}

/// The object behind the C argument called `name`. Throws invalid_argument if it is null or of another kind.
template <typename T>
T& unwrap(const void* pointer, const char* name) {
  Handle::expect(pointer, T::kKind, name);
  return *static_cast<T*>(static_cast<Handle*>(const_cast<void*>(pointer)));
}

/// The body of a _free: null is ignored, and a handle of another kind is left alone and sets the thread's error.
template <typename T>
void destroy(const void* pointer, const char* name) noexcept {
  if (pointer == nullptr) return;
  attempt([&] {
    const T& handle = unwrap<T>(pointer, name);
    // A callback cannot free the index under the call that runs it.
    if constexpr (requires { handle.index->refuse_reentry(); }) handle.index->refuse_reentry();
    delete &handle;
  });
}

}  // namespace nearside::c_api
