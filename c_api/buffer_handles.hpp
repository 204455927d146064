// The handles of events and buffers, and the arguments that their calls share.
#pragma once

#include "c_api/arguments.hpp"
#include "c_api/resources_handle.hpp"
#include "gpu/buffers/transfer.hpp"
#include "nearside/buffers.h"

namespace nearside::c_api {

/// A handle that is just a value.
template <Kind kind, typename Value>
struct Holder : HandleOf<kind> {
  template <typename... Arguments>
  explicit Holder(std::in_place_t /*tag*/, Arguments&&... arguments) : value(std::forward<Arguments>(arguments)...) {}
  Value value;
};

template <typename Held, typename Opaque, typename... Arguments>
void hand_out(Opaque*& out, Arguments&&... arguments) {
  out = wrap<Opaque>(new Held(std::in_place, std::forward<Arguments>(arguments)...));
}

using EventHandle = Holder<Kind::event, gpu::PointPtr>;
using BufferHandle = Holder<Kind::buffer, gpu::Region>;

inline const gpu::Region& unwrap_buffer(const nearside_buffer* buffer, const char* name = "buffer") {
  return unwrap<BufferHandle>(buffer, name).value;
}

/// A copy of a struct that starts with its size; null gives zeros. When one grows, its first size must stay accepted.
template <typename Struct>
Struct read_sized(const Struct* given, const char* name) {
  constexpr size_t kMost = 4'096;
  if (given == nullptr) return {};
  require(given->size >= sizeof(Struct) && given->size <= kMost, name, ".size is ", given->size,
          "; it must be the struct's size, from ", sizeof(Struct), " to ", kMost);
  for (size_t at = sizeof(Struct); at < given->size; ++at) {
    if (reinterpret_cast<const char*>(given)[at] == 0) continue;
    fail(Status::unsupported, name, " sets a field at byte ", at, ", which this version lacks");
  }
  return *given;
}

/// The size of a struct that the caller wants filled.
template <typename Struct>
size_t size_to_fill(const Struct* facts) {
  const size_t size = pointee(facts, "facts").size;
  require(size >= sizeof(Struct), "facts->size is ", size, "; it must be at least ", sizeof(Struct));
  return size;
}

gpu::Whereabouts checked_whereabouts(const nearside_buffer_options* options);
/// Runs an operation in the caller's order, and hands out its event.
void in_order(const nearside_order* order, const std::function<gpu::PointPtr(const gpu::Order&)>& operation);

}  // namespace nearside::c_api
