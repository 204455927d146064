#pragma once

#include <algorithm>
#include <cstdint>

namespace nearside {

/// The rows that an engine of several parts has reserved, so that a refusal by one part can be undone in the others.
class Reservation {
 public:
  /// Calls reserve(rows). If that fails, it calls trim() and takes the earlier reservation again.
  template <typename Reserve, typename Trim>
  void raise(int64_t rows, Reserve reserve, Trim trim) {
    try {
      reserve(rows);
    } catch (...) {
      trim();
      if (rows_ > 0) reserve(rows_);
      throw;
    }
    rows_ = std::max(rows_, rows);
  }
  void forget() { rows_ = 0; }

 private:
  int64_t rows_ = 0;
};

}  // namespace nearside
