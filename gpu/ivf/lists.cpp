#include "gpu/ivf/lists.hpp"
#include "core/quantize/codecs.hpp"
#include "gpu/codes/stored_codes.hpp"
#include "gpu/dense/dense.hpp"
#include "gpu/device/ordered_call.hpp"
#include "gpu/device/waiting_call.hpp"
#include "gpu/ivf/list_rows.hpp"
#include "gpu/ivf/probed_lists.hpp"
#include "gpu/rabitq/rabitq_rows.hpp"
#include "gpu/store/move_rows.hpp"

namespace nearside::gpu {
namespace {

void launch_read(const KernelQueue& queue, const Lists& lists, std::span<const uint32_t> slots,
                 const SlotContents& out) {
  if (is_rabitq(lists.view.quantizer)) return launch_read_rabitq(queue, lists, slots, out);
  launch_read_rows(queue, {lists.view, lists.centroids, slots.data(), std::ssize(slots)}, out);
}

class DeviceLists final : public ListOperations {
 public:
  explicit DeviceLists(Gpu& gpu) : gpu_(gpu) {}

  int int8_width(const CodeFormat& format) const override {
    return has_codec<Float32Codec>(format) ? int8_width_for(format.dim) : 0;
  }

  std::optional<size_t> encode(const Encoding& job, const CallOptions& options) override {
    constexpr uint32_t kNoValue = ~0U;
    const size_t codeword_bytes = has_codec<ProductCodec>(job.quantizer)
                                      ? job.x.count * job.quantizer.fields * job.quantizer.codeword_bytes()
                                      : 0;
    OrderedCall call(gpu_, options, {sizeof(uint32_t), codeword_bytes});
    auto* outside = call.take<uint32_t>(1);
    auto* codewords = call.take<uint8_t>(codeword_bytes);
    uint32_t first_outside = kNoValue;
    if (job.lists != nullptr) call->download(job.host_lists.data(), job.lists, job.host_lists.size_bytes());
    if (job.centroids != nullptr) launch_subtract(call.queue(), {job.x, *job.centroids, job.lists});
    if (job.range) {
      call->runtime().fill(outside, 0xFF, sizeof(uint32_t), call->stream());
      launch_find_outside(call.queue(), {*job.range, job.x.data, job.x.values(), outside});
      call->download(&first_outside, outside, sizeof first_outside);
    }
    if (codewords != nullptr) launch_nearest_codewords(call.queue(), {job.x, job.quantizer, codewords});
    if (is_rabitq(job.quantizer)) {
      launch_encode_rabitq(call.queue(), {job.quantizer, job.metric, job.x, job.codes, *job.centroids, job.lists});
    } else if (job.codes != nullptr) {
      launch_pack_codes(call.queue(), {job.quantizer, job.x, codewords, job.codes});
    }
    call->finish();
    return first_outside != kNoValue ? std::optional<size_t>(first_outside) : std::nullopt;
  }

  void decode(const QuantizerView& quantizer, const uint8_t* codes, const StoreView* centroids, const int64_t* labels,
              const Dense& out) override {
    OrderedCall call(gpu_, {});
    const StoreView bases = centroids != nullptr ? *centroids : StoreView();
    if (is_rabitq(quantizer)) {
      launch_decode_rabitq(call.queue(), {quantizer, {}, out, const_cast<uint8_t*>(codes), bases, labels});
    } else {
      launch_unpack_codes(call.queue(), {quantizer, codes, bases, labels, out});
    }
    call->detach();
  }

  void place(const Lists& lists, const Placement& job, const CallOptions& options) override {
    const bool resident = gpu_.holds(job.codes);
    const std::span<const uint8_t> staged(job.codes, resident ? 0 : job.slots.size() * lists.view.quantizer.bytes());
    WaitingCall call(gpu_, /*ordered=*/resident, options,
                     {job.patches.size_bytes(), job.moves.size_bytes(), job.slots.size_bytes(), job.keys.size_bytes(),
                      staged.size()});
    if (!job.patches.empty()) launch_patch(call.queue(), call.send(job.patches), job.patches.size());
    const bool rabitq = is_rabitq(lists.view.quantizer);
    if (!job.moves.empty()) {
      const std::span<const Move> moves(call.send(job.moves), job.moves.size());
      rabitq ? launch_move_rabitq(call.queue(), lists.view, moves)
             : launch_move_slots(call.queue(), lists.view, moves.data(), moves.size());
    }
    if (!job.slots.empty()) {
      const Slots targets{lists.view, lists.centroids, call.send(job.slots), std::ssize(job.slots)};
      const uint32_t* keys = call.send(job.keys);
      const uint8_t* codes = resident ? job.codes : call.send(staged);
      rabitq ? launch_place_rabitq(call.queue(), lists.view, {targets.numbers, job.slots.size()}, codes, keys)
             : launch_place_rows(call.queue(), targets, codes, keys);
    }
    call.finish();
  }

  void read(const Lists& lists, std::span<const uint32_t> slots, const SlotContents& out) override {
    if (gpu_.holds(out.vectors)) {
      OrderedCall call(gpu_, {}, {slots.size_bytes()});
      launch_read(call.queue(), lists, {call.send(slots), slots.size()}, out);
      return call->detach();
    }
    const size_t keys = out.keys != nullptr ? slots.size() : 0;
    const size_t codes = out.codes != nullptr ? slots.size() * lists.view.quantizer.bytes() : 0;
    const size_t values = out.vectors != nullptr ? slots.size() * lists.view.quantizer.dim : 0;
    WaitingCall call(gpu_, /*ordered=*/false, {},
                     {slots.size_bytes(), sizeof(uint32_t) * keys, codes, sizeof(float) * values});
    const std::span<const uint32_t> sources(call.send(slots), slots.size());
    const SlotContents staged{call.take<uint32_t>(keys), call.take<uint8_t>(codes), call.take<float>(values)};
    launch_read(call.queue(), lists, sources, staged);
    call.receive(out.keys, staged.keys, keys);
    call.receive(out.codes, staged.codes, codes);
    call.receive(out.vectors, staged.vectors, values);
    call.finish();
  }

  void search(const Lists& lists, const ListScan& scan, const Search& search) override {
    ProbedLists probed(gpu_, lists, scan, search.masks);
    probed.rotate_by(search.rotation);
    StoredCodes method(gpu_, lists, scan, probed);
    run_search(gpu_, probed.target(), method, search);
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<ListOperations> make_list_operations(Gpu& gpu) { return std::make_unique<DeviceLists>(gpu); }

}  // namespace nearside::gpu
