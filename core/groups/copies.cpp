// From one index to a group, and back. Vectors move as records, so none is coded twice.
#include <algorithm>

#include "core/backend/host_copy.hpp"
#include "core/base/parallel.hpp"
#include "core/files/records.hpp"
#include "core/groups/group.hpp"
#include "core/indexes/flat.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/id_map.hpp"
#include "core/indexes/ivf.hpp"

namespace nearside {
namespace {

void transfer_records(const Engine& from, int64_t first, int64_t count, Engine& to) {
  if (count == 0) return;
  to.reserve(count);
  const int64_t* ids = from.ids().values;
  for_each_chunk(count, from.code_bytes() + sizeof(int64_t), [&](int64_t done, int64_t length) {
    const std::vector<int64_t> positions = run_of(first + done, length);
    const std::span<const int64_t> names = ids != nullptr ? std::span(ids + first + done, length) : positions;
    const bool named = ids != nullptr || to.numbering() == Numbering::ids;
    to.add_records(from.read_records(positions), named ? names : std::span<const int64_t>());
  });
}

/// The same for indexes whose records mean the same.
std::vector<std::byte> file_without_vectors(const Index& index) {
  std::vector<std::byte> file;
  Output output([&](std::span<const std::byte> bytes) { file.insert(file.end(), bytes.begin(), bytes.end()); }, {});
  write_index(output, *index.copy_to({.backend = index.backend()->host(), .empty = true}), Holds::floats);
  return file;
}

/// The file of an index's kind and training, with neither its vectors nor its search settings.
std::vector<std::byte> file_of_training(const Index& index) {
  const std::shared_ptr<Index> empty = index.copy_to({.backend = index.backend()->host(), .empty = true});
  for (const char* name : {"nprobe", "max_codes", "k_factor_rf", "efSearch", "efConstruction"}) {
    empty->engine().set_parameter(name, 1);
  }
  return file_without_vectors(*empty);
}

/// Whether each record of the index ends with the float32 vector that was added.
bool keeps_floats(const Index& index) {
  const Engine* engine = &index.engine();
  if (dynamic_cast<const IdMap*>(engine) != nullptr) return keeps_floats(*engine->inner());
  if (const Quantizer* encoder = engine->encoder_settings()) return encoder->is_float32();
  return dynamic_cast<const Flat*>(engine) != nullptr || dynamic_cast<const Hnsw*>(engine) != nullptr;
}

/// Whether the two would make the same record of a vector.
bool code_alike(const Index& a, const Index& b) {
  return layer_of<Group>(a) == nullptr && layer_of<Group>(b) == nullptr &&
         a.engine().code_bytes() == b.engine().code_bytes() && file_of_training(a) == file_of_training(b);
}

Records records_of(const Index& index, int64_t first, int64_t count) {
  Records records;
  index.read([&](const Engine& engine) { records = engine.read_records(run_of(first, count)); });
  return records;
}

}  // namespace

void Group::require_same_vectors(const Index& replica) const {
  for (size_t i = 0; i < members_.size(); ++i) {
    const Index& member = members_[i]->index();
    const bool floats = keeps_floats(member) && keeps_floats(replica);
    if (!floats && !code_alike(member, replica)) continue;
    for_each_chunk(size_, member.engine().code_bytes() + sizeof(int64_t), [&](int64_t first, int64_t count) {
      const Records ours = records_of(member, first, count);
      const Records theirs = records_of(replica, first, count);
      const size_t width = floats ? sizeof(float) * dim() : ours.width;
      for (int64_t j = 0; j < count; ++j) {
        require(std::ranges::equal(ours[j].last(width), theirs[j].last(width)), "vector ", first + j,
                " of replica differs from that of replica ", i, "; all must hold the same vectors in the same order");
      }
    });
    return;
  }
}

std::unique_ptr<Engine> Group::copy_members() const {
  auto copy = std::make_unique<Group>(backend()->host(), dim(), mode_, successive_);
  std::vector<std::shared_ptr<Member>> members(members_.size());
  for_each_member([&](size_t i) {
    const Member& own = *members_[i];
    members[i] = std::make_shared<Member>();
    members[i]->hold = std::make_unique<Index::OwnedSubIndex>(
        own.index().copy_to({.backend = own.index().backend(), .keep_groups = true}), std::nullopt);
    members[i]->checked_version = members[i]->index().engine().version();
    members[i]->placement = own.placement;
    members[i]->policy = own.policy;
  });
  copy->set_members(std::move(members), [&] {
    if (const IdColumn* column = ids_.column()) copy->ids_.assign(column->values());
    copy->size_ = size_;
  });
  return copy;
}

std::unique_ptr<Engine> Group::copy_to(const Destination& to) const {
  require_whole();
  if (to.keep_groups) return copy_members();
  const std::shared_ptr<Index> first = first_member();
  if (mode_ == Mode::shards && members_.size() > 1) {
    const std::vector<std::byte> model = file_without_vectors(*first);
    for (size_t i = 1; i < members_.size(); ++i) {
      if (file_without_vectors(members_[i]->index()) == model) continue;
      fail(Status::unsupported, "shards 0 and ", i, " differ in kind, training or settings, so they cannot become ",
           "one index; copy or save each by itself");
    }
  }
  Destination emptied = to;
  emptied.empty = true;
  std::unique_ptr<Engine> copy;
  first->read([&](const Engine& engine) { copy = engine.copy_to(emptied); });
  if (ids_.column() != nullptr && copy->numbering() == Numbering::positions) {
    copy = std::make_unique<IdMap>(std::make_shared<Index>(std::move(copy)), IdMap::Variant::searchable);
  }
  transfer_records(*this, 0, to.empty ? 0 : size_, *copy);
  return copy;
}

std::shared_ptr<Index> distribute(const Index& source, Group::Mode mode, std::span<const Destination> destinations) {
  const int64_t count = std::ssize(destinations);
  const bool shards = mode == Group::Mode::shards;
  std::vector<std::shared_ptr<Index>> parts(count);
  bool successive = false;
  source.read([&](const Engine& engine) {
    successive = shards && engine.ids().values == nullptr && engine.numbering() != Numbering::ids;
    parallel_for(count, [&](int64_t i) {
      Destination to = destinations[i];
      to.empty = shards;
      std::unique_ptr<Engine> part = engine.copy_to(to);
      const int64_t first = engine.size() * i / count;
      if (shards) transfer_records(engine, first, engine.size() * (i + 1) / count - first, *part);
      parts[i] = std::make_shared<Index>(std::move(part));
    });
  });
  auto group = std::make_unique<Group>(destinations.front().backend->host(), source.dim(), mode, successive);
  for (const auto& part : parts)
    group->attach(std::make_unique<Index::OwnedSubIndex>(part, std::nullopt), Group::Origin::library);
  return std::make_shared<Index>(std::move(group));
}

}  // namespace nearside
