#pragma once

#include <cstdio>
#include <functional>
#include <string>
#include <string_view>

#include "core/backend/backend.hpp"

namespace nearside {

/// Writes the fields of a file.
class Output {
 public:
  /// Writes the whole span, or throws.
  using Write = std::function<void(std::span<const std::byte>)>;

  Output(Write write, const CallOptions& options) : write_(std::move(write)), options_(options) {}

  /// Calls `produce` once, then flushes the stream.
  static void to_stream(std::FILE* stream, const CallOptions& options, const std::function<void(Output&)>& produce);

  /// Gives the last report of progress.
  void finish(size_t trailer_bytes = 0) const;

  void put_bytes(std::span<const std::byte> bytes);
  void put_tag(std::string_view tag) { put_bytes(std::as_bytes(std::span(tag))); }
  /// Writes one field. `T` is never deduced, so that the field's width is explicit.
  template <typename T>
  void put(std::type_identity_t<T> value) {
    put_bytes(std::as_bytes(std::span(&value, 1)));
  }
  /// Writes a uint64 count and then the values.
  template <typename T>
  void put_array(std::span<const std::type_identity_t<T>> values) {
    put<uint64_t>(values.size());
    put_bytes(std::as_bytes(values));
  }

 private:
  Write write_;
  CallOptions options_;
  uint64_t offset_ = 0;
};

}  // namespace nearside
