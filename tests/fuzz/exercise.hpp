#pragma once

#include <cstdlib>
#include <vector>

#include "core/files/records.hpp"
#include "cpu/backend.hpp"

namespace nearside::fuzz {

inline std::shared_ptr<Backend> small_backend() {
  const auto accounts = std::make_shared<Accounts>();
  accounts->set_budget(Pool::host, size_t{32} << 20);
  return cpu::make_backend(accounts);
}

/// Bad input may be refused, but not as a defect.
template <typename Work>
void may_refuse(Work work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.status() == Status::internal) std::abort();
  }
}

inline std::shared_ptr<Index> read_from(std::span<const std::byte> bytes, bool sized, Holds holds) {
  const auto take = [rest = bytes](std::span<std::byte> into) mutable {
    const size_t count = std::min(into.size(), rest.size());
    std::ranges::copy(rest.first(count), into.begin());
    rest = rest.subspan(count);
    return count;
  };
  Input input(take, sized ? std::optional(bytes.size()) : std::nullopt, {});
  return read_index(input, small_backend(), holds);
}

/// Whatever was accepted must be usable, and must give a file that can be read.
inline void exercise(Index& index, Holds holds) {
  const std::vector<float> row(index.dim(), 1);
  const Rows rows = holds == Holds::bits ? Rows::of_bits(reinterpret_cast<const uint8_t*>(row.data()), 1, index.dim())
                                         : Rows::dense(row.data(), 1, index.dim());
  if (index.dim() > 0) {
    std::vector<int64_t> labels(3);
    Search search;
    search.queries = rows;
    search.k = 3;
    search.labels = labels.data();
    may_refuse([&] { index.search(search, {}); });
    may_refuse([&] { index.add(rows, nullptr, {}); });
  }
  may_refuse([&] { index.remove(*std::make_shared<RangeSelector>(1, 3)); });

  std::vector<std::byte> file;
  Output output([&](std::span<const std::byte> bytes) { file.insert(file.end(), bytes.begin(), bytes.end()); }, {});
  try {
    write_index(output, index, holds);
    if (read_from(file, true, holds)->size() != index.size()) std::abort();
  } catch (const Error& error) {
    if (error.status() != Status::over_budget) throw;
  }
}

}  // namespace nearside::fuzz
