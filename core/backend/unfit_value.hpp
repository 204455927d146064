#pragma once

#include <cstdint>
#include <string>

#include "core/base/error.hpp"

namespace nearside {

/// The refusal of a value that a code cannot hold.
class UnfitValue : public Error {
 public:
  /// `fault` follows the row's number in the message.
  UnfitValue(int64_t row, const std::string& fault)
      : Error(Status::invalid_argument, join("row ", row, fault)), row_(row), fault_at_(join("row ", row).size()) {}

  /// Calls write(), which passes on some of the caller's rows. If one is refused, it is named as place_of(row).
  template <typename Write, typename PlaceOf>
  static void renumbering(Write write, PlaceOf place_of) {
    try {
      write();
    } catch (const UnfitValue& error) {
      throw UnfitValue(place_of(error.row_), error.what() + error.fault_at_);
    }
  }

 private:
  int64_t row_;
  size_t fault_at_;
};

}  // namespace nearside
