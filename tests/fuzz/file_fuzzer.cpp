#include "tests/fuzz/exercise.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nearside;
  const Holds holds = size > 1 && data[1] == 'B' ? Holds::bits : Holds::floats;
  for (const bool sized : {true, false}) {
    std::shared_ptr<Index> index;
    fuzz::may_refuse([&] { index = fuzz::read_from(std::as_bytes(std::span(data, size)), sized, holds); });
    if (index && sized) fuzz::exercise(*index, holds);
  }
  return 0;
}
