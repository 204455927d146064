// Descriptions that travel between processes: a kind, a length and a checksum, then fields.
#pragma once

#include <string>

#include "core/base/error.hpp"

namespace nearside::gpu {

struct Seal {
  uint64_t kind;
  uint64_t bytes;  ///< Of the fields.
  uint64_t checksum;

  /// FNV-1a, which any change of one byte alters.
  static uint64_t sum(std::string_view fields) {
    uint64_t hash = 0xCBF29CE484222325;
    for (const char byte : fields) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
    return hash;
  }
};

class Sealer {
 public:
  template <typename T>
  void put(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>);
    fields_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void put_text(std::string_view text) {
    put(text.size());
    fields_ += text;
  }
  std::string seal(uint64_t kind) const {
    const Seal head{kind, fields_.size(), Seal::sum(fields_)};
    return std::string(reinterpret_cast<const char*>(&head), sizeof head) + fields_;
  }

 private:
  std::string fields_;
};

class Unsealer {
 public:
  /// `what` names the argument and what it should be.
  Unsealer(std::string_view sealed, uint64_t kind, const char* what) : rest_(sealed), what_(what) {
    const auto head = take<Seal>();
    expect(head.kind == kind, "it is something else");
    expect(head.bytes == rest_.size(), "its length is wrong");
    expect(head.checksum == Seal::sum(rest_), "its checksum is wrong");
  }

  void expect(bool condition, const char* why) const { require(condition, what_, ": ", why); }
  template <typename T>
  T take() {
    T value;
    advance(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string take_text() { return std::string(advance(take<size_t>())); }

 private:
  std::string_view advance(size_t bytes) {
    expect(bytes <= rest_.size(), "it is cut short");
    const std::string_view front = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return front;
  }

  std::string_view rest_;
  const char* what_;
};

}  // namespace nearside::gpu
