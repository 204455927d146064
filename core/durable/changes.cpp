#include "core/durable/changes.hpp"

#include <bit>
#include <cstring>

#include "core/backend/host_copy.hpp"
#include "core/durable/checksum.hpp"
#include "core/indexes/codes_index.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/ivf.hpp"
#include "core/indexes/refine.hpp"

namespace nearside {
namespace {

/// The settings, the ids, the lists and the rows follow it, and then zeros up to a multiple of 8 bytes.
struct ChangeHeader {
  Change::Kind kind = Change::Kind::settings;
  uint32_t settings = 0;
  Element element = Element::f32;
  uint32_t unit_length = 0;
  uint64_t ids = 0;
  uint64_t lists = 0;
  uint64_t rows = 0;
};

/// Calls visit(value) for each setting, and sets it to what that returns if it differs.
template <typename Visit>
void visit_settings(const Engine& engine, Visit& visit) {
  const auto direct = [&](const auto& setting) {
    const auto old = setting.get();
    if (const uint64_t value = visit(old); value != old) setting.set(static_cast<decltype(setting.get())>(value));
  };
  const auto named = [&](const char* name, double now) {
    const auto old = std::bit_cast<uint64_t>(now);
    if (const uint64_t value = visit(old); value != old) engine.set_parameter(name, std::bit_cast<double>(value));
  };
  if (const auto* ivf = dynamic_cast<const Ivf*>(&engine)) {
    direct(ivf->nprobe);
    visit_settings(ivf->quantizer()->engine(), visit);
  } else if (const auto* codes = dynamic_cast<const CodesIndex*>(&engine)) {
    direct(codes->polysemous_ht);
  } else if (const auto* hnsw = dynamic_cast<const Hnsw*>(&engine)) {
    named("efConstruction", hnsw->ef_construction());
    named("efSearch", hnsw->ef_search());
  } else if (const auto* refined = dynamic_cast<const RefineIndex*>(&engine)) {
    named("k_factor_rf", refined->factor());
  }
  if (engine.inner_engine() != nullptr) visit_settings(*engine.inner_engine(), visit);
}

/// Takes `count` items of `item_bytes` each, with their padding, off the front of `rest`.
const std::byte* take_items(std::span<const std::byte>& rest, uint64_t count, size_t item_bytes) {
  require(count <= rest.size() / std::max<size_t>(item_bytes, 1) && round_up(count * item_bytes, 8) <= rest.size(),
          "a change is longer than its record");
  return std::exchange(rest, rest.subspan(round_up(count * item_bytes, 8))).data();
}

template <typename T>
std::span<const T> take_array(std::span<const std::byte>& rest, uint64_t count) {
  return {reinterpret_cast<const T*>(take_items(rest, count, sizeof(T))), count};
}

void apply_change(Index& index, const Change& change) {
  const auto one_for_each_row = [&](std::span<const int64_t> values) {
    return std::ssize(values) == change.rows.count;
  };
  const int64_t* ids = change.ids.empty() ? nullptr : change.ids.data();
  switch (change.kind) {
    case Change::Kind::settings:
      return;
    case Change::Kind::add:
      require(ids == nullptr || one_for_each_row(change.ids), "an add does not have an id for each row");
      if (change.lists.empty()) return index.add(change.rows, ids, {});
      require(one_for_each_row(change.lists) && dynamic_cast<const Ivf*>(&index.engine()) != nullptr,
              "an add names lists that do not fit");
      return add_to_lists(index, change.rows, ids, change.lists);
    case Change::Kind::upsert:
      require(one_for_each_row(change.ids), "an upsert does not have an id for each row");
      return index.upsert(change.rows, ids, {});
    case Change::Kind::replace:
      require(one_for_each_row(change.ids), "a replacement does not have an id for each row");
      return index.replace(change.rows, ids, {});
    case Change::Kind::remove: {
      const int64_t removed = index.remove(BatchSelector(change.ids));
      return require(removed == std::ssize(change.ids), "a removal finds ", removed, " of its ", change.ids.size(),
                     " rows");
    }
    case Change::Kind::clear:
      return index.clear();
  }
  fail(Status::unsupported, "a change is of the unknown kind ", static_cast<uint32_t>(change.kind));
}

}  // namespace

Settings settings_of(const Engine& engine) {
  Settings settings;
  auto note = [&](uint64_t value) { return settings.emplace_back(value); };
  visit_settings(engine, note);
  return settings;
}

void apply_settings(const Engine& engine, std::span<const uint64_t> settings) {
  auto next = [&](uint64_t old) {
    return settings.empty() ? old : std::exchange(settings, settings.subspan(1)).front();
  };
  visit_settings(engine, next);
}

size_t payload_bytes(const Change& change) {
  return change.ids.size_bytes() + change.lists.size_bytes() + change.rows.count * change.rows.row_bytes();
}

std::vector<std::byte> encode_change(const Change& change, const Settings& settings, Backend& backend,
                                     const CallOptions& options) {
  const Rows& rows = change.rows;
  const ChangeHeader head{change.kind,
                          static_cast<uint32_t>(settings.size()),
                          rows.element,
                          rows.unit_length ? 1U : 0U,
                          change.ids.size(),
                          change.lists.size(),
                          static_cast<uint64_t>(rows.count)};
  const size_t size = round_up(sizeof head + sizeof(uint64_t) * settings.size() + payload_bytes(change), 8);
  std::vector<std::byte> bytes(size);
  auto end = bytes.begin();
  const auto put = [&](std::span<const std::byte> part) { end = std::ranges::copy(part, end).out; };
  put(bytes_of(head));
  put(std::as_bytes(std::span(settings)));
  put(std::as_bytes(change.ids));
  put(std::as_bytes(change.lists));
  for_each_chunk(rows.count, rows.stride, [&](int64_t first, int64_t count) {
    const HostCopy some(backend, rows.row(first), rows.slice(first, count).extent(), options);
    for (int64_t i = 0; i < count; ++i) put(some.span().subspan(i * rows.stride, rows.row_bytes()));
  });
  return bytes;
}

void replay_changes(Index& index, std::span<const std::byte> body) {
  while (!body.empty()) {
    ChangeHeader head;
    std::memcpy(&head, take_items(body, 1, sizeof head), sizeof head);
    require(head.element >= Element::f32 && head.element <= Element::bit, "a change has an unknown element type");
    require(head.rows == 0 || index.dim() > 0, "there are vectors, but d is 0");
    const std::span settings = take_array<uint64_t>(body, head.settings);
    Change change{head.kind};
    change.ids = take_array<int64_t>(body, head.ids);
    change.lists = take_array<int64_t>(body, head.lists);
    change.rows = {nullptr, static_cast<int64_t>(head.rows), index.dim(), head.element, 0, head.unit_length != 0};
    change.rows.stride = change.rows.row_bytes();
    change.rows.data = take_items(body, head.rows, change.rows.stride);
    apply_settings(index.engine(), settings);
    apply_change(index, change);
  }
}

}  // namespace nearside
