#include "cpu/ivf/rabitq_rows.hpp"

#include "cpu/base/tasks.hpp"
#include "cpu/simd/rabitq_kernels.hpp"

namespace nearside::cpu {
namespace {

void move_rabitq_row(const ListsView& view, uint32_t old_slot, uint32_t slot) {
  const RabitqPage layout = RabitqPage::of(view.quantizer);
  uint8_t* from = view.pages[old_slot / kPageRows].data;
  uint8_t* to = view.pages[slot / kPageRows].data;
  const uint32_t old_row = old_slot % kPageRows;
  const uint32_t row = slot % kPageRows;
  RabitqPage::adds(to)[row] = RabitqPage::adds(from)[old_row];
  RabitqPage::scales(to)[row] = RabitqPage::scales(from)[old_row];
  for (int group = 0; group < 4 * layout.words(); ++group) {
    RabitqPage::signs(to)[sign_offset(row, group)] = RabitqPage::signs(from)[sign_offset(old_row, group)];
  }
  std::copy_n(layout.rest(from, old_row), layout.rest_bytes() / sizeof(uint32_t), layout.rest(to, row));
  view.keys[slot] = view.keys[old_slot];
}

}  // namespace

void encode_rabitq(const Kernels& kernels, const Encoding& job) {
  const RabitqCode layout = RabitqCode::of(job.quantizer);
  const auto encode = rabitq_kernels(kernels).encode;
  for_each_index(job.x.count, items_per_task(int64_t{RabitqEncoder::kTrials} * layout.dim), [&](int64_t i) {
    const float* centroid = job.centroids->row(job.lists != nullptr ? static_cast<uint32_t>(job.lists[i]) : 0);
    encode(layout, job.metric, job.x.slice(i, 1).data, centroid, job.codes + i * layout.bytes());
  });
}

void place_rabitq(const ListsView& view, const Placement& placement) {
  const RabitqPage layout = RabitqPage::of(view.quantizer);
  const int64_t step = items_per_task(view.quantizer.dim);
  for_each_index(std::ssize(placement.moves), ceil_div(step, kPageRows), [&](int64_t i) {
    const Move& move = placement.moves[i];
    for (uint32_t row = 0; row < move.count; ++row) move_rabitq_row(view, move.from + row, move.to + row);
  });
  for_each_index(std::ssize(placement.slots), step, [&](int64_t i) {
    const uint8_t* code = placement.codes + i * layout.code.bytes();
    uint8_t* page = view.pages[placement.slots[i] / kPageRows].data;
    const uint32_t row = placement.slots[i] % kPageRows;
    layout.set_factors(page, row, layout.code.factors(code));
    for (int group = 0; group < 4 * layout.words(); ++group) {
      RabitqPage::signs(page)[sign_offset(row, group)] = group < layout.code.groups() ? code[group] : 0;
      layout.set_extras(page, row, group, layout.code.extras(code, group));
    }
    view.keys[placement.slots[i]] = placement.keys[i];
  });
}

void read_rabitq(const Lists& lists, std::span<const uint32_t> slots, const SlotContents& out) {
  const RabitqPage layout = RabitqPage::of(lists.view.quantizer);
  for_each_index(std::ssize(slots), items_per_task(layout.code.dim), [&](int64_t i) {
    if (out.keys != nullptr) out.keys[i] = lists.view.keys[slots[i]];
    if (out.codes == nullptr && out.vectors == nullptr) return;
    const Page& page = lists.view.pages[slots[i] / kPageRows];
    const uint32_t row = slots[i] % kPageRows;
    const RabitqFactors factors = layout.factors(lists.view, page, row);
    uint8_t* code = out.codes != nullptr ? out.codes + i * layout.code.bytes() : nullptr;
    if (code != nullptr) layout.code.set_factors(code, factors);
    for (int group = 0; group < layout.code.groups(); ++group) {
      const uint8_t signs = RabitqPage::signs(page.data)[sign_offset(row, group)];
      const uint64_t extras = layout.extras(page.data, row, group);
      if (code != nullptr) {
        code[group] = signs;
        layout.code.set_extras(code, group, extras);
      }
      if (out.vectors == nullptr) continue;
      layout.code.decode(factors, group, signs, extras, lists.centroids.row(page.list),
                         out.vectors + i * layout.code.dim);
    }
  });
}

}  // namespace nearside::cpu
