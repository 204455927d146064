#include "core/backend/caller_arrays.hpp"

#include <algorithm>
#include <exception>

namespace nearside {
namespace {

/// A copy to pageable memory moves this much in about 10 ms, after which the deadline is checked.
constexpr size_t kStandInChunkBytes = size_t{64} << 20;

}  // namespace

CallerArrays::~CallerArrays() {
  if (!begun_) return;
  for (const Card& each : cards_) {
    try {
      if (each.wait_after) each.order->wait({});
      if (each.in_stream) each.order->end();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the call's own failure is the one to report.
    }
  }
}

Rows CallerArrays::input(Rows rows) {
  if (rows.count > 0) rows.data = input(rows.row(0), rows.extent());
  return rows;
}

Search CallerArrays::search(Search call) {
  const int64_t results = call.queries.count * call.k;
  call.queries = input(call.queries);
  call.distances = output(call.distances, results);
  call.labels = output(call.labels, results);
  call.options = options();
  if (!is_in_stream()) call.note_host_arrays();
  return call;
}

void* CallerArrays::admit(void* array, size_t bytes, Use use) {
  if (memory_ == nullptr || array == nullptr || bytes == 0) return array;
  const Location location = memory_->locate(array, device_);
  if (location.kind == Location::Kind::host) return array;
  const bool on_gpu = device_ != Backend::kCpu;
  Card& owner = card(on_gpu && location.kind != Location::Kind::device ? device_ : location.device);
  if (location.kind != Location::Kind::pinned && owner.device == device_) {
    owner.in_stream = true;
    // A caller who names no stream has no reason to wait for one before the host overwrites an input.
    owner.wait_after |= location.kind == Location::Kind::managed && (use == Use::output || !options_.stream);
    return array;
  }
  owner.wait_before = true;
  if (location.kind == Location::Kind::pinned) return array;
  stand_ins_.push_back({array, bytes, use, owner.order.get(), std::make_unique_for_overwrite<std::byte[]>(bytes)});
  return stand_ins_.back().copy.get();
}

CallerArrays::Card& CallerArrays::card(int device) {
  const auto known = std::ranges::find(cards_, device, &Card::device);
  return known != cards_.end() ? *known : cards_.emplace_back(Card{device, memory_->order(device, options_.stream)});
}

bool CallerArrays::is_in_stream() const { return std::ranges::any_of(cards_, &Card::in_stream); }

CallOptions CallerArrays::options() const {
  CallOptions options = options_;
  // The host has waited for the stream, which may be another GPU's.
  if (!cards_.empty() && !is_in_stream()) options.stream.reset();
  return options;
}

void CallerArrays::hand_over() {
  for (const Card& each : cards_) each.order->hand_over();
}

void CallerArrays::begin() {
  for (const Card& each : cards_) {
    each.order->begin();
    if (each.wait_before) each.order->wait(options_);
  }
  for (const HostStandIn& each : stand_ins_) {
    for (size_t done = 0; each.use == Use::input && done < each.bytes; done += kStandInChunkBytes) {
      options_.check_deadline();
      each.order->copy(&each.copy[done], static_cast<const std::byte*>(each.array) + done,
                       std::min(kStandInChunkBytes, each.bytes - done));
    }
  }
  begun_ = true;
}

void CallerArrays::finish() {
  for (const HostStandIn& each : stand_ins_) {
    if (each.use == Use::output) each.order->copy(each.array, each.copy.get(), each.bytes);
  }
  for (const Card& each : cards_) {
    if (each.wait_after) each.order->wait({});
    if (each.in_stream) each.order->end();
  }
  begun_ = false;
}

}  // namespace nearside
