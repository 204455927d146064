// This program defines the system calls that change files, so that a test can watch or fail those of the library.
#pragma once

#include <functional>
#include <string_view>

namespace nearside::abi {

/// While it lives, `hook` runs before each such call, with its name. It returns an errno to fail the call with, or 0. A
/// write that fails leaves its first half.
class Faults {
 public:
  using Hook = std::function<int(std::string_view)>;

  explicit Faults(Hook hook);
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;
  ~Faults();

 private:
  Hook hook_;
};

}  // namespace nearside::abi
