#include "core/indexes/factory.hpp"
#include "tests/fuzz/exercise.hpp"

/// The first byte picks the dimension and the metric, and the rest is the description.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nearside;
  if (size == 0) return 0;
  const int dim = 1 + data[0] / 4;
  const std::string_view description(reinterpret_cast<const char*>(data) + 1, size - 1);
  const Holds holds = description.starts_with('B') ? Holds::bits : Holds::floats;
  std::shared_ptr<Index> index;
  fuzz::may_refuse([&] {
    if (holds == Holds::bits) {
      index = make_binary_index(description, fuzz::small_backend(), dim);
      return;
    }
    const Recipe recipe = parse_description(description, dim);
    // Drawing a large rotation is slow by its nature.
    if (recipe.hashing && recipe.hashing->rotate && recipe.encoder.format.dim > 64) return;
    index = make_index(recipe, fuzz::small_backend(), static_cast<Metric>(data[0] % 4));
  });
  if (index) fuzz::exercise(*index, holds);
  return 0;
}
