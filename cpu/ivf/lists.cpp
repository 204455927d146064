#include <atomic>

#include "cpu/base/tasks.hpp"
#include "cpu/ivf/additive_rows.hpp"
#include "cpu/ivf/list_search.hpp"
#include "cpu/ivf/lists.hpp"
#include "cpu/ivf/page_codes.hpp"
#include "cpu/ivf/rabitq_rows.hpp"
#include "cpu/simd/rabitq_kernels.hpp"

namespace nearside::cpu {
namespace {

void raise(float& radius, float value) {
  const std::atomic_ref shared(radius);
  for (float seen = shared; seen < value && !shared.compare_exchange_weak(seen, value);) {
  }
}

std::optional<size_t> find_outside(const ValueRange& range, const Dense& x) {
  std::atomic<bool> all_inside = true;
  const auto inside = [range](float value) { return range.has(value); };
  for_each_run(x.count, items_per_task(x.dim), [&](int64_t first, int64_t end) {
    const float* values = x.data + first * x.dim;
    const int64_t count = (end - first) * x.dim;
    int outside = 0;
#pragma omp simd reduction(+ : outside)
    for (int64_t i = 0; i < count; ++i) outside += inside(values[i]) ? 0 : 1;
    if (outside > 0) all_inside = false;
  });
  if (all_inside) return std::nullopt;
  const DefaultFloatMode mode;
  return std::find_if_not(x.data, x.data + x.values(), inside) - x.data;
}

void move_rows(const ListsView& view, const PageCodes& codes, std::span<const Move> moves) {
  for_each_index(std::ssize(moves), items_per_task(int64_t{kPageRows} * view.quantizer.dim), [&](int64_t i) {
    const auto [old_slot, slot, count] = moves[i];
    Page& from = view.pages[old_slot / kPageRows];
    Page& to = view.pages[slot / kPageRows];
    codes.copy(codes.first(from, old_slot % kPageRows), count, codes.first(to, slot % kPageRows));
    std::copy_n(view.keys + old_slot, count, view.keys + slot);
    if (view.metric == Metric::l2)
      std::copy_n(ListsView::biases(from) + old_slot % kPageRows, count, ListsView::biases(to) + slot % kPageRows);
    raise(to.radius, std::atomic_ref(from.radius));
  });
}

class HostLists final : public ListOperations {
 public:
  HostLists(const Kernels& kernels, TileOperations& tiles, DenseOperations& dense,
            const std::shared_ptr<Accounts>& accounts)
      : kernels_(kernels), tiles_(tiles), dense_(dense), accounts_(accounts), gate_(accounts) {}

  std::optional<size_t> encode(const Encoding& job, const CallOptions& options) override {
    const QuantizerView& quantizer = job.quantizer;
    const Dense& x = job.x;
    if (job.lists != nullptr) std::copy_n(job.lists, x.count, job.host_lists.begin());
    if (job.centroids != nullptr) dense_.subtract(x, *job.centroids, job.lists, options);
    if (const auto outside = job.range ? find_outside(*job.range, x) : std::nullopt) return outside;
    if (is_rabitq(quantizer)) {
      encode_rabitq(kernels_, job);
      return std::nullopt;
    }
    if (is_additive(quantizer)) {
      encode_additive(kernels_, job, options);
      return std::nullopt;
    }
    const int number_bytes = has_codec<ProductCodec>(quantizer) ? quantizer.fields * quantizer.codeword_bytes() : 0;
    const HostMemory codewords(accounts_, Purpose::scratch, x.count * number_bytes);
    if (number_bytes > 0) dense_.nearest_codewords(x, quantizer, codewords.at<uint8_t>(0), options);
    const auto bytes = static_cast<int64_t>(quantizer.bytes());
    for_each_index(job.codes != nullptr ? x.count : 0, items_per_task(4 * bytes), [&](int64_t row) {
      for (int at = 0; at < bytes; ++at) {
        job.codes[row * bytes + at] =
            encode_byte(quantizer, x.data + row * x.dim, codewords.at<uint8_t>(row * number_bytes), at);
      }
    });
    return std::nullopt;
  }

  void decode(const QuantizerView& quantizer, const uint8_t* codes, const StoreView* centroids, const int64_t* labels,
              const Dense& out) override {
    for_each_index(out.count, items_per_task(out.dim), [&](int64_t i) {
      const float* base = centroids != nullptr ? centroids->row(static_cast<uint32_t>(labels[i])) : nullptr;
      decoder_of(kernels_, quantizer)(quantizer, codes + i * quantizer.bytes(), base, out.slice(i, 1).data);
    });
  }

  void place(const Lists& lists, const Placement& placement, const CallOptions& /*options*/) override {
    const uint8_t* codes = placement.codes;
    const std::span slots = placement.slots;
    apply_patches(placement.patches);
    if (is_rabitq(lists.view.quantizer)) return place_rabitq(lists.view, placement);
    const PageCodes stored(kernels_, lists.view);
    move_rows(lists.view, stored, placement.moves);
    const ListsView& view = lists.view;
    const QuantizerView& quantizer = view.quantizer;
    for_each_run(std::ssize(slots), items_per_task(quantizer.dim), [&](int64_t first, int64_t end) {
      std::vector<float> vector(quantizer.dim);
      std::vector<uint8_t> padded(quantizer.stored_bytes() > quantizer.bytes() ? quantizer.stored_bytes() : 0);
      for (int64_t i = first; i < end; ++i) {
        Page& page = view.pages[slots[i] / kPageRows];
        const uint32_t row = slots[i] % kPageRows;
        const uint8_t* given = codes + i * quantizer.bytes();
        if (!padded.empty()) std::copy_n(given, quantizer.bytes(), padded.begin());
        const uint8_t* code = padded.empty() ? given : padded.data();
        stored.store(code, stored.first(page, row));
        view.keys[slots[i]] = placement.keys[i];

        const float* centroid = lists.centroids.row(page.list);
        kernels_.decode(quantizer, code, view.residual ? centroid : nullptr, vector.data());
        double squares = 0;
        double across = 0;
#pragma omp simd reduction(+ : squares, across)
        for (int j = 0; j < quantizer.dim; ++j) {
          const double offset = double{vector[j]} - centroid[j];
          squares += offset * offset;
          across += offset * (double{centroid[j]} - view.origin[j]);
        }
        if (view.metric == Metric::l2) ListsView::biases(page)[row] = static_cast<float>(squares + 2 * across);
        raise(page.radius, length_from(squares));
      }
    });
  }

  void read(const Lists& lists, std::span<const uint32_t> slots, const SlotContents& out) override {
    const QuantizerView& quantizer = lists.view.quantizer;
    if (is_rabitq(quantizer)) return read_rabitq(lists, slots, out);
    const PageCodes stored(kernels_, lists.view);
    for_each_run(std::ssize(slots), items_per_task(quantizer.dim), [&](int64_t first, int64_t end) {
      std::vector<uint8_t> room(is_fast_scanned(quantizer) ? quantizer.stored_bytes() : 0);
      for (int64_t i = first; i < end; ++i) {
        if (out.keys != nullptr) out.keys[i] = lists.view.keys[slots[i]];
        if (out.codes == nullptr && out.vectors == nullptr) continue;
        const Page& page = lists.view.pages[slots[i] / kPageRows];
        const uint8_t* code = stored.whole(stored.first(page, slots[i] % kPageRows), room.data());
        if (out.codes != nullptr) std::copy_n(code, quantizer.bytes(), out.codes + i * quantizer.bytes());
        if (out.vectors == nullptr) continue;
        const float* base = lists.view.residual ? lists.centroids.row(page.list) : nullptr;
        kernels_.decode(quantizer, code, base, out.vectors + i * quantizer.dim);
      }
    });
  }

  void search(const Lists& lists, const ListScan& scan, const Search& search) override {
    search_lists(kernels_, tiles_, lists, scan, search, gate_, *accounts_);
  }

 private:
  const Kernels& kernels_;
  TileOperations& tiles_;
  DenseOperations& dense_;
  std::shared_ptr<Accounts> accounts_;
  ScratchGate gate_;  ///< Not that of the tiles: a search of the centroids runs within a lease of this.
};

}  // namespace

std::unique_ptr<ListOperations> make_list_operations(const Kernels& kernels, TileOperations& tiles,
                                                     DenseOperations& dense,
                                                     const std::shared_ptr<Accounts>& accounts) {
  return std::make_unique<HostLists>(kernels, tiles, dense, accounts);
}

}  // namespace nearside::cpu
