#include "core/store/row_store.hpp"

#include "core/backend/unfit_value.hpp"

namespace nearside {

void copy_rows(const RowStore& from, const RowKeys& keys, RowStore& to, int dim) {
  if (keys.size() > 0) to.reserve(keys.size());
  std::vector<float> chunk;
  for_each_chunk(keys.size(), sizeof(float) * dim + sizeof(int64_t), [&](int64_t first, int64_t count) {
    chunk.resize(count * dim);
    from.read(keys.keys_from(first, count), chunk.data());
    UnfitValue::renumbering([&] { to.write(Rows::dense(chunk.data(), count, dim), {}, {}); },
                            [&](int64_t row) { return first + row; });
  });
}

}  // namespace nearside
