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

Records records_at(const Engine& engine, int64_t first, int64_t count) {
  return engine.read_records(engine.ids().keys().keys_from(first, count));
}

/// With `keep_ids`, even ids that are the positions go along.
void transfer_records(const Engine& from, int64_t first, int64_t count, Engine& to, bool keep_ids = false) {
  if (count == 0) return;
  to.reserve(count);
  const bool named = keep_ids || from.ids().values() != nullptr || to.numbering() == Numbering::ids;
  for_each_chunk(count, from.code_bytes() + sizeof(int64_t), [&](int64_t done, int64_t length) {
    to.add_records(records_at(from, first + done, length), from.ids().ids_from(first + done, named ? length : 0));
  });
}

/// The same for all rows of an index that keeps only their float32 vectors, which stay on the device that both are on.
void transfer_vectors(const Engine& from, Engine& to, bool keep_ids) {
  Backend& backend = *from.backend();
  const Chunks chunks = chunks_of(backend, from.size(), sizeof(float) * from.dim());
  const Temporary<float> vectors(backend, chunks.size() * from.dim());
  chunks.for_each([&](int64_t first, int64_t count) {
    from.read(from.ids().keys().keys_from(first, count), vectors.data());
    download(backend, vectors.data(), 1);  // Waits for that, since `to` may have other streams.
    const std::vector<int64_t> ids = from.ids().ids_from(first, keep_ids ? count : 0);
    to.write(Rows::dense(vectors.data(), count, from.dim()), {{}, count, ids}, {});
  });
}

Destination empty_on_host(const Engine& engine) { return {.backend = engine.backend()->host(), .empty = true}; }

/// Without vectors, the same for indexes whose records mean the same.
std::vector<std::byte> file_of(std::unique_ptr<Engine> engine) {
  std::vector<std::byte> file;
  Output output([&](std::span<const std::byte> bytes) { file.insert(file.end(), bytes.begin(), bytes.end()); }, {});
  write_index(output, *std::make_shared<Index>(std::move(engine)), Holds::floats);
  return file;
}

/// The file of an index's kind and training, with neither its vectors nor its search settings.
std::vector<std::byte> file_of_training(const Engine& engine) {
  std::unique_ptr<Engine> empty = engine.copy_to(empty_on_host(engine));
  for (const char* name : {"nprobe", "max_codes", "k_factor_rf", "efSearch", "efConstruction"})
    empty->set_parameter(name, 1);
  if (auto* ivf = dynamic_cast<Ivf*>(empty.get())) ivf->set_direct_map(DirectMap::none);
  return file_of(std::move(empty));
}

/// Whether each record of the index ends with the float32 vector that was added.
bool keeps_floats(const Engine& engine) {
  if (dynamic_cast<const IdMap*>(&engine) != nullptr) return keeps_floats(*engine.inner_engine());
  if (const Quantizer* encoder = engine.encoder_settings()) return encoder->is_float32();
  return dynamic_cast<const Flat*>(&engine) != nullptr || dynamic_cast<const Hnsw*>(&engine) != nullptr;
}

/// Whether the two would make the same record of a vector.
bool code_alike(const Engine& a, const Engine& b) {
  return layer_of<Group>(a) == nullptr && layer_of<Group>(b) == nullptr && a.code_bytes() == b.code_bytes() &&
         file_of_training(a) == file_of_training(b);
}

}  // namespace

void merge_index(const Engine& from, Engine& to) {
  if (layer_of<Group>(from) != nullptr || layer_of<Group>(to) != nullptr)
    fail(Status::unsupported, "shards and replicas cannot be merged; copy each to one index first");
  require(code_alike(from, to), "index and other differ in description, metric or training");
  require_room(to.size(), from.size());
  if (from.size() == 0) return;
  to.reserve(to.size() + from.size());
  const Hnsw* target = layer_of<Hnsw>(to);
  const auto add_rows = [&] {
    const bool keep_ids = to.numbering() != Numbering::positions;
    const bool direct = target != nullptr && keeps_floats(to) && from.backend()->device() == to.backend()->device();
    direct ? transfer_vectors(from, to, keep_ids) : transfer_records(from, 0, from.size(), to, keep_ids);
  };
  if (target == nullptr) return add_rows();
  // It is a layer of `to`, which the caller may change.
  const_cast<Hnsw*>(target)->merge_from(*layer_of<Hnsw>(from), add_rows);
}

void Group::require_same_vectors(const Engine& replica) const {
  for (size_t i = 0; i < members_.size(); ++i) {
    const Engine& member = members_[i].index().engine();
    const bool floats = keeps_floats(member) && keeps_floats(replica);
    if (!floats && !code_alike(member, replica)) continue;
    for_each_chunk(size(), member.code_bytes() + sizeof(int64_t), [&](int64_t first, int64_t count) {
      const Records ours = records_at(member, first, count);
      const Records theirs = records_at(replica, first, count);
      const size_t width = floats ? sizeof(float) * dim() : ours.width;
      for (int64_t j = 0; j < count; ++j) {
        require(std::ranges::equal(ours[j].last(width), theirs[j].last(width)), "vector ", first + j,
                " of replica differs from that of replica ", i, "; all must hold the same vectors in the same order");
      }
    });
    return;
  }
}

std::unique_ptr<Engine> Group::copy_member(size_t number, Destination to) const {
  if (size() == 0 && !frozen_.empty()) {
    // An empty member may have been trained through its own handle since the group's last change.
    to.empty = true;
    return members_[number].index().snapshot()->copy_to(to);
  }
  std::unique_ptr<Engine> copy;
  hold(number).read([&](const Engine& engine) { copy = engine.copy_to(to); });
  return copy;
}

std::unique_ptr<Engine> Group::copy_members(bool empty) const {
  std::vector<Member> members(members_.size());
  for_each_member([&](size_t i) {
    const Placement& own = members_[i].placement;
    const Destination to{.backend = members_[i].index().backend(), .empty = empty, .keep_groups = true};
    members[i] = {std::make_shared<Link>(std::make_shared<Index>(copy_member(i, to))),
                  {empty ? ShardRowMap() : own.rows.compacted(ids_.keys()), own.labelled, empty ? 0 : own.shift}};
  });
  auto copy = std::make_unique<Group>(backend()->host(), dim(), mode_, successive_);
  copy->members_ = std::move(members);
  if (!empty) copy->ids_.append(size(), ids_.ids_from(0, ids_.values() != nullptr ? size() : 0));
  copy->follow_members();
  copy->numbering_ = numbering_;
  return copy;
}

std::unique_ptr<Engine> Group::copy_to(const Destination& to) const {
  require_ids_unchanged();
  if (to.keep_groups) return copy_members(to.empty);
  first_member();
  if (mode_ == Mode::shards && members_.size() > 1) {
    const auto file_without_vectors = [&](size_t i) {
      return file_of(copy_member(i, empty_on_host(members_[i].index().engine())));
    };
    const std::vector<std::byte> model = file_without_vectors(0);
    for (size_t i = 1; i < members_.size(); ++i) {
      if (file_without_vectors(i) == model) continue;
      fail(Status::unsupported, "shards 0 and ", i, " differ in kind, training or settings, so they cannot become ",
           "one index; copy or save each by itself");
    }
  }
  Destination emptied = to;
  emptied.empty = true;
  std::unique_ptr<Engine> copy = copy_member(0, emptied);
  if (ids_.values() != nullptr && copy->numbering() == Numbering::positions) {
    copy = std::make_unique<IdMap>(std::make_shared<Index>(std::move(copy)), IdMap::Variant::searchable);
  }
  transfer_records(*this, 0, to.empty ? 0 : size(), *copy);
  return copy;
}

std::shared_ptr<Index> distribute(const Index& source, Group::Mode mode, std::span<const Destination> destinations) {
  const int64_t count = std::ssize(destinations);
  const bool shards = mode == Group::Mode::shards;
  const InUse mark = source.mark_in_use();
  const std::shared_ptr<const Engine> engine = source.snapshot();
  // No cut parts neighbouring rows of one document.
  const auto id_at = [&](int64_t position) { return engine->ids().id_of(engine->ids().keys().key_at(position)); };
  std::vector<int64_t> cuts{0};
  for (int64_t i = 1; shards && i <= count; ++i) {
    int64_t cut = std::max(cuts.back(), engine->size() * i / count);
    while (cut > 0 && cut < engine->size() && id_at(cut) == id_at(cut - 1)) ++cut;
    cuts.push_back(cut);
  }
  std::vector<std::shared_ptr<Index>> parts(count);
  parallel_for(count, [&](int64_t i) {
    Destination to = destinations[i];
    to.empty = shards;
    std::unique_ptr<Engine> part = engine->copy_to(to);
    if (shards) transfer_records(*engine, cuts[i], cuts[i + 1] - cuts[i], *part);
    parts[i] = std::make_shared<Index>(std::move(part));
  });
  const bool successive = shards && engine->ids().values() == nullptr && engine->numbering() != Numbering::ids;
  auto group = std::make_unique<Group>(destinations.front().backend->host(), source.dim(), mode, successive);
  for (const auto& part : parts) group->attach(std::make_shared<Group::Link>(part), Group::Origin::library);
  return std::make_shared<Index>(std::move(group));
}

}  // namespace nearside
