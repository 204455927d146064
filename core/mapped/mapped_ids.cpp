#include "core/mapped/mapped_ids.hpp"

#include "core/backend/host_charge.hpp"

namespace nearside {

void MappedIds::refuse_row_numbers() {
  fail(Status::corrupt_file,
       "the file is inconsistent: the lists inside an IDMap or an RFlat do not hold each row once");
}

MappedIds::MappedIds(std::shared_ptr<Backend> backend, std::shared_ptr<const void> memory, std::vector<List> lists,
                     Kind kind)
    : backend_(std::move(backend)),
      memory_(std::move(memory)),
      lists_(std::move(lists)),
      kind_(kind),
      charge_(charge_host(backend_, Purpose::ids, (sizeof(List) + sizeof(uint32_t)) * lists_.size())),
      starts_(lists_.size() + 1) {
  for (size_t list = 0; list < lists_.size(); ++list) starts_[list + 1] = starts_[list] + lists_[list].rows;
}

std::shared_ptr<const MappedIds> MappedIds::renumbered(std::vector<int64_t> positions) const {
  Charge charge = charge_host(backend_, Purpose::ids, sizeof(int64_t) * positions.size());
  const auto held = std::make_shared<std::pair<Charge, std::vector<int64_t>>>(std::move(charge), std::move(positions));
  std::vector<List> lists = lists_;
  for (size_t list = 0; list < lists.size(); ++list)
    lists[list].ids = reinterpret_cast<const uint8_t*>(held->second.data() + starts_[list]);
  return std::make_shared<const MappedIds>(backend_, held, std::move(lists), Kind::positions);
}

template <typename Visit>
bool MappedIds::for_each_place(Visit visit) const {
  for (uint32_t list = 0; list < lists_.size(); ++list) {
    for (uint32_t row = 0; row < lists_[list].rows; ++row) {
      if (!visit(Place{list, row})) return false;
    }
  }
  return true;
}

MappedIds::Place MappedIds::place_of_number(uint32_t number) const {
  const auto list = static_cast<uint32_t>(std::ranges::upper_bound(starts_, number) - starts_.begin() - 1);
  return {list, number - starts_[list]};
}

int64_t MappedIds::label(uint32_t number) const {
  const RowIds* own = kind_ == Kind::labels ? loaded_.peek() : nullptr;
  return own != nullptr ? own->id_of(number) : id_at(place_of_number(number));
}

std::vector<int64_t> MappedIds::read() const {
  std::vector<int64_t> ids(size());
  for (size_t list = 0; list < lists_.size(); ++list) {
    if (lists_[list].rows > 0) std::memcpy(&ids[starts_[list]], lists_[list].ids, sizeof(int64_t) * lists_[list].rows);
  }
  return ids;
}

bool MappedIds::has_each_position() const {
  const Charge charge = charge_host(backend_, Purpose::ids, size() / 8);
  std::vector<bool> seen(size());
  return for_each_place([&](Place place) {
    const auto id = static_cast<uint64_t>(id_at(place));
    if (id >= seen.size() || seen[id]) return false;
    seen[id] = true;
    return true;
  });
}

void MappedIds::check_keys() const {
  if (kind_ == Kind::positions && !are_positions()) refuse_row_numbers();
}

MappedIds::Place MappedIds::place_of(int64_t key) const {
  if (!are_keys()) return place_of_number(static_cast<uint32_t>(key));
  const Numbers& numbers = numbers_.get([&] {
    check_keys();
    Numbers made{charge_host(backend_, Purpose::ids, sizeof(uint32_t) * size()), std::vector<uint32_t>(size())};
    for_each_place([&](Place place) {
      made.by_key[key_at(place)] = number_of(place);
      return true;
    });
    return made;
  });
  return place_of_number(numbers.by_key[key]);
}

const RowIds& MappedIds::loaded() const {
  return loaded_.get([&] {
    RowIds ids(backend_, /*always_stored=*/kind_ == Kind::labels);
    ids.append(size(), are_keys() ? std::vector<int64_t>() : read());
    return ids;
  });
}

}  // namespace nearside
