#include <atomic>
#include <cstring>

#include "cpu/base/tasks.hpp"
#include "cpu/flat/store.hpp"
#include "cpu/ivf/list_search.hpp"
#include "cpu/ivf/lists.hpp"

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

class HostLists final : public ListOperations {
 public:
  HostLists(const Kernels& kernels, DenseOperations& dense, const std::shared_ptr<Accounts>& accounts)
      : kernels_(kernels), dense_(dense), accounts_(accounts), gate_(accounts) {}

  std::optional<size_t> encode(const Encoding& job, const CallOptions& options) override {
    const QuantizerView& quantizer = job.quantizer;
    const Dense& x = job.x;
    if (job.lists != nullptr) std::copy_n(job.lists, x.count, job.host_lists.begin());
    if (job.centroids != nullptr) dense_.subtract(x, *job.centroids, job.lists, options);
    if (const auto outside = job.range ? find_outside(*job.range, x) : std::nullopt) return outside;
    const int fields = has_codec<ProductCodec>(quantizer) ? quantizer.fields : 0;
    const HostMemory codewords(accounts_, Purpose::scratch, x.count * fields);
    if (fields > 0) dense_.nearest_codewords(x, quantizer, codewords.at<uint8_t>(0), options);
    const auto bytes = static_cast<int64_t>(quantizer.bytes());
    for_each_index(job.codes != nullptr ? x.count : 0, items_per_task(4 * bytes), [&](int64_t row) {
      for (int at = 0; at < bytes; ++at) {
        job.codes[row * bytes + at] =
            encode_byte(quantizer, x.data + row * x.dim, codewords.at<uint8_t>(row * fields), at);
      }
    });
    return std::nullopt;
  }

  void decode(const QuantizerView& quantizer, const uint8_t* codes, const RowStore* centroids, const int64_t* labels,
              const Dense& out) override {
    for_each_index(out.count, items_per_task(out.dim), [&](int64_t i) {
      const float* base = centroids != nullptr ? table_of(*centroids).row(labels[i]) : nullptr;
      kernels_.decode(quantizer, codes + i * quantizer.bytes(), base, out.slice(i, 1).data);
    });
  }

  void place(const Lists& lists, const Placement& placement, const CallOptions& /*options*/) override {
    const uint8_t* codes = placement.codes;
    const std::span slots = placement.slots;
    edit(lists.view, {placement.patches, {}, {}, {}, {}});
    const ListsView& view = lists.view;
    const QuantizerView& quantizer = view.quantizer;
    for_each_run(std::ssize(slots), items_per_task(quantizer.dim), [&](int64_t first, int64_t end) {
      std::vector<float> vector(quantizer.dim);
      for (int64_t i = first; i < end; ++i) {
        Page& page = view.pages[slots[i] / kPageRows];
        const uint32_t row = slots[i] % kPageRows;
        uint8_t* code = view.code(page, row);
        std::fill(std::copy_n(codes + i * quantizer.bytes(), quantizer.bytes(), code), code + quantizer.stored_bytes(),
                  0);
        ListsView::positions(page)[row] = placement.positions[i];

        const float* centroid = table_of(lists.centroids).row(page.list);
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

  void edit(const ListsView& view, const ListEdit& edit) override {
    for (const Patch& patch : edit.patches) std::memcpy(patch.at, &patch.value, sizeof patch.value);
    for_each_index(std::ssize(edit.moves), items_per_task(view.quantizer.dim), [&](int64_t i) {
      Page& from = view.pages[edit.moves[i].from / kPageRows];
      Page& to = view.pages[edit.moves[i].to / kPageRows];
      const uint32_t old_row = edit.moves[i].from % kPageRows;
      const uint32_t row = edit.moves[i].to % kPageRows;
      std::copy_n(view.code(from, old_row), view.quantizer.stored_bytes(), view.code(to, row));
      ListsView::positions(to)[row] = ListsView::positions(from)[old_row];
      if (view.metric == Metric::l2) ListsView::biases(to)[row] = ListsView::biases(from)[old_row];
      raise(to.radius, std::atomic_ref(from.radius));
    });
    const Renumbering renumbering{edit.mask.empty() ? nullptr : edit.mask.data(), edit.numbers.data(),
                                  edit.mask.size() + edit.numbers.size()};
    for_each_index(std::ssize(edit.renumbered), items_per_task(kPageRows), [&](int64_t i) {
      for (uint32_t& position : std::span(ListsView::positions(view.pages[edit.renumbered[i]]), kPageRows)) {
        position = renumbering(position);
      }
    });
  }

  void read(const Lists& lists, std::span<const uint32_t> slots, const SlotContents& out) override {
    const QuantizerView& quantizer = lists.view.quantizer;
    for_each_index(std::ssize(slots), items_per_task(quantizer.dim), [&](int64_t i) {
      const Page& page = lists.view.pages[slots[i] / kPageRows];
      const uint8_t* code = lists.view.code(page, slots[i] % kPageRows);
      if (out.positions != nullptr) out.positions[i] = ListsView::positions(page)[slots[i] % kPageRows];
      if (out.codes != nullptr) std::copy_n(code, quantizer.bytes(), out.codes + i * quantizer.bytes());
      if (out.vectors == nullptr) return;
      const float* base = lists.view.residual ? table_of(lists.centroids).row(page.list) : nullptr;
      kernels_.decode(quantizer, code, base, out.vectors + i * quantizer.dim);
    });
  }

  void search(const Lists& lists, const ListScan& scan, const Search& search) override {
    search_lists(kernels_, lists, scan, search, gate_, *accounts_);
  }

 private:
  const Kernels& kernels_;
  DenseOperations& dense_;
  std::shared_ptr<Accounts> accounts_;
  ScratchGate gate_;  ///< Not that of the stores: a search of the centroids runs within a lease of this.
};

}  // namespace

std::unique_ptr<ListOperations> make_list_operations(const Kernels& kernels, DenseOperations& dense,
                                                     const std::shared_ptr<Accounts>& accounts) {
  return std::make_unique<HostLists>(kernels, dense, accounts);
}

}  // namespace nearside::cpu
