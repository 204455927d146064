// Finding the inverted lists of an IVF record: their sizes, mapped ones, and those in a file of their own.
#pragma once

#include "core/files/records.hpp"
#include "core/mapped/mapped_rows.hpp"

namespace nearside {

struct ListSize {
  uint64_t list;
  uint64_t rows;
};

struct FoundLists {
  MappedRows::Layout layout;
  std::vector<MappedIds::List> ids;  ///< Empty if the lists are.
};

/// Reads the start of an `ilar` record, after its tag. It leaves out the lists that are empty.
std::vector<ListSize> read_list_sizes(Input& input, uint64_t lists, size_t code_bytes);
/// Replaces each id with its rank among them, and returns them in order, or none if they were their ranks.
std::vector<int64_t> close_gaps(const Input& input, std::vector<int64_t>& ids);

/// Passes over the lists of an `ilar` record in a mapped file. `sizes` are of those that are not empty.
FoundLists map_lists(Input& input, const Origin& origin, int64_t lists, size_t code_bytes,
                     std::span<const ListSize> sizes);
/// Reads an `ilod` record, after its tag, and maps the file that it names.
FoundLists map_separate_lists(Input& input, const Origin& origin, int64_t lists, size_t code_bytes);

}  // namespace nearside
