#include "core/indexes/pre_transform.hpp"

#include <algorithm>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_charge.hpp"
#include "core/indexes/coded.hpp"

namespace nearside {

void require_codable(const Transform& transform, const Quantizer& encoder) {
  require(!encoder.takes_only_whole_numbers() || transform.keeps_whole_numbers(),
          "SQ8_direct holds only whole numbers, but ",
          transform.kind == Transform::Kind::unit_length ? "L2norm" : "a transform",
          " in front of it gives fractions; use SQ8, which learns their range");
}

RowSource PreTransform::Chain::applied_to(RowSource rows) const {
  for (const ResidentTransform& transform : resident) rows = transform.applied_to(rows);
  return rows;
}

PreTransform::PreTransform(std::vector<Transform> transforms, const std::shared_ptr<Index>& inner,
                           std::shared_ptr<SharedTransform> lent)
    : Wrapper(inner, transforms.empty() ? inner->dim() : transforms.front().dim_in, std::nullopt),
      lent_(std::move(lent)) {
  const auto chain = std::make_shared<Chain>(Chain{std::move(transforms), {}});
  int width = dim();
  bool ready = true;
  for (const Transform& transform : chain->transforms) {
    require(transform.dim_in == width, "a transform takes ", transform.dim_in, " dimensions, but the one before gives ",
            width);
    width = transform.dim_out;
    normalizes_ |= transform.kind == Transform::Kind::unit_length;
    own_footprint_ =
        own_footprint_ + Footprint{ResidentTransform::bytes(transform), ResidentTransform::bytes(transform)};
    ready = ready && transform.trained();
    if (ready) chain->resident.emplace_back(*backend(), transform);
  }
  require(inner->dim() == width, "index takes ", inner->dim(), " dimensions, but the transform gives ", width);
  require(ready || inner->size() == 0, "index holds vectors, so the transform must be trained already");
  if (ready) charge_once();
  chain_ = chain;
  trained_ = ready;
}

void PreTransform::charge_once() {
  if (!charge_) charge_ = std::make_shared<Charge>(charge_host(backend(), Purpose::rows, own_footprint_.host));
}

void PreTransform::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const PreTransform&>(snapshot);
  trained_ = old.trained_;
  chain_ = old.chain_;
  charge_ = old.charge_;
}

void PreTransform::train(const RowSource& rows, const CallOptions& options) {
  if (trained_) return inner_->train(chain_->applied_to(rows), options);
  const auto chain = std::make_shared<Chain>(Chain{transforms(), {}});
  // The lock is held only for the two copies, since an inner layer may have borrowed the same transform.
  if (lent_) {
    const std::lock_guard lock(lent_->mutex);
    chain->transforms[0] = lent_->transform;
  }
  for (Transform& transform : chain->transforms) {
    if (!transform.trained()) transform.train(*backend(), chain->applied_to(rows), options);
    chain->resident.emplace_back(*backend(), transform);
  }
  // What can fail comes first, since a rollback reaches neither the lent transform nor an IVF index's quantizer.
  charge_once();
  Transform learnt = lent_ ? chain->transforms[0] : Transform();
  inner_->train(chain->applied_to(rows), options);
  if (lent_) {
    const std::lock_guard lock(lent_->mutex);
    lent_->transform = std::move(learnt);
  }
  chain_ = chain;
  trained_ = true;
}

bool PreTransform::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const PreTransform*>(&model);
  const auto same_shape = [](const Transform& a, const Transform& b) {
    return a.kind == b.kind && a.dim_in == b.dim_in && a.dim_out == b.dim_out;
  };
  if (like == nullptr || lent_ || !std::ranges::equal(transforms(), like->transforms(), same_shape)) return false;
  const auto chain = std::make_shared<Chain>(Chain{like->transforms(), {}});
  for (const Transform& transform : chain->transforms) chain->resident.emplace_back(*backend(), transform);
  charge_once();
  if (!inner_->copy_training(*like->inner_engine()) && !inner_->trained()) {
    if (!trained_) charge_.reset();
    return false;
  }
  chain_ = chain;
  trained_ = true;
  return true;
}

void PreTransform::search(const Search& search) const {
  const RowSource queries = chain_->applied_to(search.queries);
  const uint32_t* rotation = nullptr;
  const auto pass_on = [&](int64_t first, const Rows& rows) {
    Search part = search.slice(first, rows.count);
    part.queries = rows;
    part.rotation = rotation;
    inner_->search(part);
  };
  if (const Rows* rows = queries.direct()) return pass_on(0, *rows);
  // A GPU's RaBitQ scan rotates each piece of the queries as it comes up, which spares a small call three waits.
  if (const auto* coded = dynamic_cast<const CodedEngine*>(inner_engine());
      coded != nullptr && coded->encoder_settings()->is_rabitq() && backend()->device() != Backend::kCpu) {
    if (const Rows* rows = queries.before_rotation(rotation)) return pass_on(0, *rows);
  }
  queries.for_each(*backend(), 0, RowSource::NotFinite::pass, search.options,
                   [&](int64_t first, const Dense& chunk) { pass_on(first, chunk.rows()); });
}

template <typename Fetch>
void PreTransform::undo(int64_t count, float* out, Fetch fetch) const {
  Chain back;
  for (size_t left = transforms().size(); left > 0; --left) {
    back.resident.emplace_back(*backend(), transforms()[left - 1], ResidentTransform::Direction::back);
  }
  const int width = inner_->dim();
  const Chunks chunks = chunks_of(*backend(), count, sizeof(float) * width);
  const Temporary<float> stored(*backend(), chunks.size() * width);
  chunks.for_each([&](int64_t first, int64_t length) {
    fetch(first, length, stored.data());
    back.applied_to(Rows::dense(stored.data(), length, width))
        .for_each(*backend(), 0, RowSource::NotFinite::pass, {}, [&](int64_t done, const Dense& chunk) {
          backend()->copy(out + (first + done) * dim(), chunk.data, sizeof(float) * chunk.values(), {});
        });
  });
}

void PreTransform::read(std::span<const int64_t> keys, float* out) const {
  undo(std::ssize(keys), out,
       [&](int64_t first, int64_t count, float* to) { inner_->read(keys.subspan(first, count), to); });
}

void PreTransform::decode(const uint8_t* codes, int64_t count, float* out) const {
  undo(count, out,
       [&](int64_t first, int64_t length, float* to) { inner_->decode(codes + first * code_bytes(), length, to); });
}

std::unique_ptr<Engine> PreTransform::copy_to(const Destination& to) const {
  return std::make_unique<PreTransform>(transforms(), inner_.copy_to(to));
}

}  // namespace nearside
