#include "core/links/graph.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"

namespace nearside {
namespace {

void check_layout(const FlatGraph& flat) {
  constexpr size_t kMaxLevels = 64;
  const auto& [level_starts, heights, starts, links, entry] = flat;
  require(level_starts.size() >= 2 && level_starts.size() <= kMaxLevels && level_starts[0] == 0 && level_starts[1] >= 4,
          "the graph's levels make no sense");
  const int64_t max_height = std::ssize(level_starts) - 1;
  for (int level = 0; level < max_height; ++level) {
    const int64_t width = int64_t{level_starts[level + 1]} - level_starts[level];
    require(width >= 1 && width <= int64_t{2} * Graph::kMaxDegree, "level ", level, " of the graph has ", width,
            " slots");
    // All upper levels get as much room as the widest.
    const int64_t first = level > 0 ? level_starts[2] - level_starts[1] : width;
    require(width <= 4 * first && first <= 4 * width, "level ", level, " of the graph has ", width,
            " slots, and level 1 has ", first);
  }
  require(heights.size() <= INT32_MAX && starts.size() == heights.size() + 1 && starts[0] == 0 &&
              starts.back() == links.size(),
          "the graph's offsets do not fit its nodes");
  for (size_t node = 0; node < heights.size(); ++node) {
    require(heights[node] >= 1 && heights[node] <= max_height &&
                starts[node + 1] - starts[node] == static_cast<uint64_t>(level_starts[heights[node]]),
            "the levels of node ", node, " do not fit its offsets");
  }
  require(entry >= kNoNode && entry < std::ssize(heights), "the graph's entry node is ", entry);
}

int widest_upper_level(std::span<const int32_t> level_starts) {
  int widest = 1;
  for (size_t level = 1; level + 1 < level_starts.size(); ++level)
    widest = std::max(widest, level_starts[level + 1] - level_starts[level]);
  return widest;
}

/// The node before each, if the first slots of all nodes form one cycle.
std::optional<std::vector<int32_t>> find_ring(const FlatGraph& flat) {
  std::vector<int32_t> next(flat.heights.size());
  for (size_t node = 0; node < next.size(); ++node) next[node] = flat.links[flat.starts[node]];
  std::vector<int32_t> previous(next.size(), kNoNode);
  int32_t node = 0;
  for (size_t step = 0; step < next.size(); ++step, node = next[node]) {
    if (next[node] < 0 || previous[next[node]] != kNoNode) return std::nullopt;
    previous[next[node]] = node;
  }
  return node == 0 ? std::optional(std::move(previous)) : std::nullopt;
}

/// Copies the slots in use whose nodes `number` gives a new number to.
template <typename Number>
void copy_slots(std::span<const int32_t> from, std::span<int32_t> to, const Number& number) {
  auto out = to.begin();
  for (auto link = from.begin(); link != from.end() && *link >= 0; ++link) {
    if (const int32_t renumbered = number(*link); renumbered != kNoNode) *out++ = renumbered;
  }
}

}  // namespace

Graph::Graph(std::span<const int32_t> level_starts)
    : level_starts_(std::make_shared<std::vector<int32_t>>(level_starts.begin(), level_starts.end())),
      base_(level_starts[1]),
      upper_(widest_upper_level(level_starts)) {}

Graph Graph::empty(int64_t degree) {
  require(degree >= 2 && degree <= kMaxDegree, "M is ", degree, "; it must be from 2 to ", kMaxDegree);
  const auto m = static_cast<double>(degree);
  std::vector<int32_t> starts{0};
  // As many levels as Faiss gives it: those that a node has a chance of one in a billion to reach.
  for (int level = 0; (1 - 1 / m) / std::pow(m, level) >= 1e-9; ++level) {
    starts.push_back(static_cast<int32_t>((level + 2) * degree));
  }
  return Graph(starts);
}

Graph Graph::of(const FlatGraph& flat) {
  check_layout(flat);
  Graph graph(flat.level_starts);
  graph.entry = flat.entry;
  graph.append(std::vector<uint8_t>(flat.heights.begin(), flat.heights.end()));
  const auto copy = [&](int32_t node, int level, std::span<int32_t> slots) {
    copy_slots(std::span(flat.links).subspan(flat.starts[node] + flat.level_starts[level], slots.size()), slots,
               [&](int32_t other) {
                 require(other < graph.end() && (level == 0 || flat.heights[other] > level), "node ", node,
                         " links to ", other, ", which is not on level ", level);
                 return other;
               });
  };
  graph.edit_base(0, graph.end(), [&](int32_t node, std::span<int32_t> slots) { copy(node, 0, slots); });
  for (int32_t node = 0; node < graph.end(); ++node) {
    for (int level = 1; level < flat.heights[node]; ++level) copy(node, level, graph.edit_slots(node, level));
  }
  const std::optional<std::vector<int32_t>> previous = find_ring(flat);
  graph.has_ring_ = previous.has_value();
  graph.set_members(previous.value_or(std::vector<int32_t>(graph.end())));
  return graph;
}

Graph Graph::compacted() const {
  if (size_ == end()) return *this;
  const std::vector<int32_t> nodes = live_nodes();
  std::vector<int32_t> numbers(end(), kNoNode);
  std::vector<uint8_t> heights(size_);
  for (int32_t i = 0; i < size_; ++i) {
    numbers[nodes[i]] = i;
    heights[i] = heights_[nodes[i]];
  }
  const auto number = [&](int32_t node) { return numbers[node]; };
  Graph kept = without_nodes();
  kept.entry = entry != kNoNode ? numbers[entry] : kNoNode;
  kept.append(heights);
  kept.edit_base(0, size_, [&](int32_t i, std::span<int32_t> to) { copy_slots(slots(nodes[i], 0), to, number); });
  std::vector<int32_t> before(size_);
  for (int32_t i = 0; i < size_; ++i) {
    before[i] = numbers[previous(nodes[i])];
    for (int level = 1; level < heights[i]; ++level)
      copy_slots(slots(nodes[i], level), kept.edit_slots(i, level), number);
  }
  kept.set_members(before);
  kept.take_room_of(*this);
  return kept;
}

std::vector<int32_t> Graph::live_nodes() const {
  std::vector<int32_t> nodes;
  nodes.reserve(size_);
  for (int32_t word = 0; word < static_cast<int32_t>(dead_.size()); ++word) {
    for (uint32_t live = ~dead_[word]; live != 0; live &= live - 1) nodes.push_back(32 * word + std::countr_zero(live));
  }
  return nodes;
}

std::vector<int32_t> Graph::links(int32_t node, int level) const {
  std::vector<int32_t> found;
  found.reserve(width(level));
  append_links(node, level, found);
  return found;
}

void Graph::append_links(int32_t node, int level, std::vector<int32_t>& out) const {
  for (const int32_t link : slots(node, level).last(max_links(level))) {
    if (link < 0) break;
    if (is_live(link)) out.push_back(link);
  }
}

void Graph::set_links(int32_t node, int level, std::span<const int32_t> links) {
  const std::span<int32_t> slots = edit_slots(node, level).last(max_links(level));
  std::fill(std::ranges::copy(links, slots.begin()).out, slots.end(), kNoNode);
}

void Graph::edit_links(std::span<const int32_t> nodes, int level,
                       const std::function<void(int64_t, std::vector<int32_t>&)>& edit) {
  constexpr size_t kMinShare = 128;
  const size_t run = (level == 0 ? base_ : upper_).run_items();
  const auto run_of = [&](size_t i) { return (level == 0 ? nodes[i] : upper_row(nodes[i], level)) / run; };
  std::vector<size_t> starts;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (i > 0 && run_of(i) == run_of(i - 1)) continue;
    edit_slots(nodes[i], level);
    if (i == 0 || i >= starts.back() + kMinShare) starts.push_back(i);
  }
  starts.push_back(nodes.size());
  parallel_for(std::ssize(starts) - 1, [&](int64_t share) {
    std::vector<int32_t> links;
    for (size_t i = starts[share]; i < starts[share + 1]; ++i) {
      links.clear();
      append_links(nodes[i], level, links);
      edit(static_cast<int64_t>(i), links);
      set_links(nodes[i], level, links);
    }
  });
}

void Graph::edit_base(int32_t first, int32_t end, const std::function<void(int32_t, std::span<int32_t>)>& edit) {
  if (first == end) return;
  const auto run = static_cast<int64_t>(base_.run_items());
  const int64_t runs = ceil_div(int64_t{end}, run) - first / run;
  const auto start = [&](int64_t i) {
    return static_cast<int32_t>(std::clamp<int64_t>((first / run + i) * run, first, end));
  };
  for (int64_t i = 0; i < runs; ++i) base_.edit(start(i));
  parallel_for(runs, [&](int64_t i) {
    for (int32_t node = start(i), stop = start(i + 1); node < stop; ++node) edit(node, edit_slots(node, 0));
  });
}

void Graph::append_heights(std::span<const uint8_t> heights) {
  const size_t first = heights_.size();
  heights_.resize(first + heights.size());
  heights_.fill(first, heights.size(), [&](size_t node) { return heights[node - first]; });
  const size_t old_rows = upper_.size();
  size_t rows = old_rows;
  first_upper_.resize(heights_.size());
  first_upper_.fill(first, heights.size(), [&](size_t node) {
    return static_cast<int32_t>(std::exchange(rows, rows + heights[node - first] - 1));
  });
  require(rows <= INT32_MAX, "the graph's upper levels would have ", rows, " nodes; the limit is ", INT32_MAX);
  upper_.resize(rows);
  for (size_t row = old_rows; row < rows; ++row) std::fill_n(&upper_.edit(row), upper_.width(), kNoNode);
}

void Graph::reset_upper_levels(std::span<const uint8_t> heights) {
  heights_ = {};
  first_upper_ = {};
  upper_ = Mirrored<int32_t>(upper_.width());
  append_heights(heights);
}

/// The bits past the last node are set, so new nodes are dead.
void Graph::append(std::span<const uint8_t> heights) {
  const int32_t first = end();
  append_heights(heights);
  const size_t words = dead_.size();
  dead_.resize(ceil_div(heights_.size(), 32));
  dead_.fill(words, dead_.size() - words, [](size_t) { return ~0U; });
  previous_.resize(end());
  base_.resize(end());
  edit_base(first, end(), [](int32_t, std::span<int32_t> slots) { std::ranges::fill(slots, kNoNode); });
}

void Graph::append(const Graph& other) {
  const int32_t shift = end();
  const int32_t own = entry;
  const auto number = [&](int32_t node) { return node + shift; };
  std::vector<uint8_t> heights(other.end());
  other.heights_.read(0, heights);
  append(heights);
  edit_base(shift, end(),
            [&](int32_t node, std::span<int32_t> to) { copy_slots(other.slots(node - shift, 0), to, number); });
  previous_.fill(shift, other.end(), [&](size_t node) { return number(other.previous_[node - shift]); });
  for (int32_t word = shift / 32; word < static_cast<int32_t>(dead_.size()); ++word) {
    const auto below = [&](int64_t node) {
      return (uint64_t{1} << std::clamp<int64_t>(node - 32 * int64_t{word}, 0, 32)) - 1;
    };
    dead_.edit(word) &= static_cast<uint32_t>(below(shift) | ~below(end()));
  }
  for (int32_t node = 0; node < other.end(); ++node) {
    for (int level = 1; level < heights[node]; ++level)
      copy_slots(other.slots(node, level), edit_slots(number(node), level), number);
  }
  size_ += other.size();
  if (own == kNoNode) {
    entry = number(other.entry);
    return;
  }
  const int32_t last = previous(own);
  join(previous(number(other.entry)), own);
  join(last, number(other.entry));
}

void Graph::join(int32_t node, int32_t following) {
  base_.edit(node) = following;
  previous_.edit(following) = node;
}

void Graph::insert(int32_t node, int32_t after) {
  join(node, after != kNoNode ? next(after) : node);
  if (after != kNoNode) join(after, node);
  dead_.edit(node / 32) &= ~(1U << node % 32);
  ++size_;
}

void Graph::erase(std::span<const int32_t> nodes) {
  for (const int32_t node : nodes) dead_.edit(node / 32) |= 1U << node % 32;
  size_ -= static_cast<int32_t>(nodes.size());
  for (const int32_t first : nodes) {
    if (!is_live(previous(first))) continue;
    int32_t following = first;
    while (!is_live(following)) following = next(following);
    for (int32_t node = first; node != following;) node = std::exchange(base_.edit(node), following);
    join(previous(first), following);
  }
}

void Graph::set_members(std::span<const int32_t> previous) {
  previous_.fill(0, previous.size(), [&](size_t node) { return previous[node]; });
  size_ = 0;
  dead_.fill(0, dead_.size(), [&](size_t word) {
    uint32_t live = 0;
    for (size_t bit = 0; bit < 32 && 32 * word + bit < previous.size(); ++bit)
      live |= previous[32 * word + bit] != kNoNode ? 1U << bit : 0;
    size_ += std::popcount(live);
    return ~live;
  });
}

void Graph::set_ring(std::span<const int32_t> previous) {
  std::vector<int32_t> following(previous.size(), kNoNode);
  for (int32_t node = 0; node < end(); ++node) {
    if (previous[node] != kNoNode) following[previous[node]] = node;
  }
  edit_base(0, end(), [&](int32_t node, std::span<int32_t> slots) { slots[0] = following[node]; });
  set_members(previous);
  has_ring_ = true;
}

void Graph::thread_ring() {
  if (has_ring_) return;
  std::vector<int32_t> earlier(end());
  edit_base(0, end(), [&](int32_t node, std::span<int32_t> slots) {
    const auto link = std::ranges::find_if(slots, [&](int32_t other) { return other < node; });
    earlier[node] = link != slots.end() ? *link : kNoNode;
    std::shift_right(slots.begin(), slots.end(), 1);
  });
  RingBuilder ring(end());
  for (int32_t node = 0; node < end(); ++node) ring.insert_before(node, earlier[node]);
  set_ring(ring.previous());
}

/// The mean, and some standard deviations.
size_t Graph::expected_upper_rows(int64_t nodes) const {
  const double mean = static_cast<double>(nodes) / std::max(degree() - 1, 1);
  return static_cast<size_t>(mean + 8 * std::sqrt(mean)) + max_height();
}

size_t Graph::host_bytes(int64_t nodes) const { return nodes * sizeof(int32_t) * (width(0) + 5); }

size_t Graph::device_bytes(int64_t nodes) const {
  if (nodes == 0) return 0;
  const auto bytes = Mirrored<int32_t>::bytes_for;
  return bytes(nodes * base_.width()) + bytes(expected_upper_rows(nodes) * upper_.width()) + bytes(nodes) +
         bytes(ceil_div(nodes, 32));
}

void Graph::reserve(const std::shared_ptr<Backend>& backend, int64_t nodes, bool ahead) {
  const size_t count = std::max<int64_t>(nodes, end());
  if (backend->device() == Backend::kCpu || count == 0) return;
  base_.reserve(backend, count, Purpose::rows, ahead);
  upper_.reserve(backend, std::max(expected_upper_rows(static_cast<int64_t>(count)), upper_.size()), Purpose::rows,
                 ahead);
  first_upper_.reserve(backend, count, Purpose::rows, ahead);
  dead_.reserve(backend, ceil_div(count, 32), Purpose::rows, ahead);
}

void Graph::take_room_of(const Graph& other) {
  const auto take = [&]<typename T>(Mirrored<T> Graph::*table) {
    const CowArray<T> items = this->*table;
    static_cast<CowArray<T>&>(this->*table = other.*table) = items;
  };
  for (const auto table : {&Graph::base_, &Graph::upper_, &Graph::first_upper_}) take(table);
  take(&Graph::dead_);
}

void Graph::release() {
  for (Mirrored<int32_t>* table : {&base_, &upper_, &first_upper_}) table->allocate(nullptr, 0, Purpose::rows);
  dead_.allocate(nullptr, 0, Purpose::rows);
}

Graph::Pinned Graph::pin(bool outlives_call) const {
  Pinned pinned;
  const auto keep = [&](size_t place, const auto& table) {
    const auto resident = table.resident(outlives_call);
    pinned.tables[place] = resident;
    return resident.get();
  };
  pinned.view = {.base = keep(0, base_),
                 .upper = keep(1, upper_),
                 .first_upper = keep(2, first_upper_),
                 .dead = size_ < end() ? keep(3, dead_) : nullptr,
                 .base_width = width(0),
                 .upper_width = static_cast<int>(upper_.width()),
                 .entry = entry,
                 .top_level = top_level()};
  return pinned;
}

}  // namespace nearside
