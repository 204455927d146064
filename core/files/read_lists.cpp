#include "core/files/read_lists.hpp"

#include <fcntl.h>

#include "core/indexes/ivf.hpp"

namespace nearside {
namespace {

/// An entry of an `ilod` record. A list has room for `capacity` codes at `offset`, and after that for as many ids.
struct SeparateList {
  uint64_t rows;
  uint64_t capacity;
  uint64_t offset;
};

/// Faiss keeps the name as it was given. Files get moved, so it may be beside the index.
Descriptor open_lists(const Input& input, const Origin& origin, const Path& name) {
  const Path beside = origin.path.parent_path() / name.filename();
  Descriptor file = Descriptor::if_exists(origin.lists_beside ? beside : name, O_RDONLY | O_NONBLOCK);
  if (!file) file = Descriptor::if_exists(beside, O_RDONLY | O_NONBLOCK);
  if (!file)
    fail(Status::io, "the index's lists are in ", name.native(), ", which is neither there nor beside the index");
  input.check(S_ISREG(file.facts().st_mode), "the lists' file ", file.name().native(), " is not a regular file");
  return file;
}

}  // namespace

std::vector<ListSize> read_list_sizes(Input& input, uint64_t lists, size_t code_bytes) {
  input.take_count(lists, "the set of lists");
  input.take_count(code_bytes, "a code");
  const std::string form = input.take_tag();
  if (form != "full" && form != "sprs") refuse_tag(input, form, "the sizes of lists");
  const std::vector<uint64_t> numbers = input.take_array<uint64_t>("the sizes of the lists");
  const bool full = form == "full";
  input.check(full ? numbers.size() == lists : numbers.size() % 2 == 0, "there are ", numbers.size(), " sizes for ",
              lists, " lists");
  std::vector<ListSize> sizes;
  auto left = static_cast<uint64_t>(kMaxRows);
  for (size_t i = 0; i < numbers.size(); i += full ? 1 : 2) {
    const ListSize size{full ? i : numbers[i], numbers[full ? i : i + 1]};
    input.check(size.list < lists && (sizes.empty() || size.list > sizes.back().list), "list ", size.list,
                " is out of order");
    input.check(size.rows <= left, "the lists hold more than ", kMaxRows, " vectors");
    left -= size.rows;
    if (size.rows > 0) sizes.push_back(size);
  }
  return sizes;
}

std::vector<int64_t> close_gaps(const Input& input, std::vector<int64_t>& ids) {
  if (is_permutation_of_positions(ids)) return {};
  std::vector<int64_t> sorted = ids;
  std::ranges::sort(sorted);
  input.check(sorted[0] >= 0, "the lists inside an IDMap or an RFlat hold row ", sorted[0]);
  const auto repeated = std::ranges::adjacent_find(sorted);
  input.check(repeated == sorted.end(), "the lists inside an IDMap or an RFlat hold two rows with the number ",
              repeated != sorted.end() ? *repeated : 0,
              ", as Faiss leaves them when it adds after a removal, so their ids cannot be told");
  for (int64_t& id : ids) id = std::ranges::lower_bound(sorted, id) - sorted.begin();
  return sorted;
}

FoundLists map_lists(Input& input, const Origin& origin, int64_t lists, size_t code_bytes,
                     std::span<const ListSize> sizes) {
  FoundLists found{{origin.mapping, std::vector<MappedRows::List>(lists)}, std::vector<MappedIds::List>(lists)};
  const uint8_t* start = origin.mapping->bytes().data();
  for (const ListSize& size : sizes) {
    const auto rows = static_cast<uint32_t>(size.rows);
    found.layout.lists[size.list] = {start + input.offset(), rows};
    input.skip(rows, code_bytes, "the codes");
    found.ids[size.list] = {start + input.offset(), rows};
    input.skip(rows, sizeof(int64_t), "the ids of a list");
  }
  return found;
}

FoundLists map_separate_lists(Input& input, const Origin& origin, int64_t lists, size_t code_bytes) {
  if (origin.path.empty()) input.decline("the lists are in a separate file, so the index must be loaded by its name");
  input.take_count(lists, "the set of lists");
  input.take_count(code_bytes, "a code");
  input.take_count(lists, "the table of lists");
  std::vector<SeparateList> table;
  input.append(table, lists, "the table of lists");
  input.skip(input.take<uint64_t>("the free slots"), 2 * sizeof(uint64_t), "the free slots");
  const std::vector<char> name = input.take_array<char>("the name of the lists' file");
  input.take<uint64_t>("the size of the lists' file");
  if (std::ranges::all_of(table, [](const SeparateList& list) { return list.rows == 0; })) return {};

  const Descriptor file = open_lists(input, origin, std::string(name.begin(), name.end()));
  const auto mapping = std::make_shared<const Mapping>(file);
  const std::span bytes = mapping->bytes();
  const size_t row_bytes = code_bytes + sizeof(int64_t);
  FoundLists found{{mapping, {}}, {}};
  uint64_t total = 0;
  for (const SeparateList& list : table) {
    found.layout.lists.emplace_back();
    found.ids.emplace_back();
    if (list.rows == 0) continue;
    input.check(list.rows <= list.capacity && list.offset <= bytes.size() &&
                    list.capacity <= (bytes.size() - list.offset) / row_bytes &&
                    total + list.rows <= std::min<uint64_t>(bytes.size() / row_bytes, kMaxRows),
                "list ", found.layout.lists.size() - 1, " does not lie within the ", bytes.size(), " bytes of ",
                file.name().native());
    found.layout.lists.back() = {&bytes[list.offset], static_cast<uint32_t>(list.rows)};
    found.ids.back() = {&bytes[list.offset + list.capacity * code_bytes], static_cast<uint32_t>(list.rows)};
    total += list.rows;
  }
  return found;
}

}  // namespace nearside
