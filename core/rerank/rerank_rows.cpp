#include "core/rerank/rerank_rows.hpp"

#include "core/backend/host_results.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/quantize/kmeans.hpp"

namespace nearside {

RerankRows::Coder::Coder(const std::shared_ptr<Backend>& backend, Metric metric, const RerankCode& code)
    : store(ListStore::with_one_list(backend, metric, code.encoder)) {
  for (const Transform& transform : code.transforms) chain.emplace_back(*backend, transform);
}

RowSource RerankRows::Coder::applied_to(RowSource rows) const {
  for (const ResidentTransform& transform : chain) rows = transform.applied_to(rows);
  return rows;
}

RerankRows::RerankRows(std::shared_ptr<Backend> backend, Metric metric, RerankCode code, HostCodes codes)
    : backend_(std::move(backend)), metric_(metric), codes_(std::move(codes)) {
  const auto model = std::make_shared<Model>(Model{std::move(code)});
  if (model->code.trained()) {
    model->on_device = model->on_host = std::make_shared<Coder>(backend_->host(), metric, model->code);
    if (backend_->device() != Backend::kCpu) model->on_device = std::make_shared<Coder>(backend_, metric, model->code);
  }
  model_ = model;
}

Footprint RerankRows::footprint(Backend& backend, Metric metric, const RerankCode& code) {
  const auto of_coder = [&](Backend& on) {
    Footprint bytes = ListStore::footprint(on, metric, 1, code.encoder, 0);
    for (const Transform& transform : code.transforms) bytes.backend += ResidentTransform::bytes(transform);
    return bytes;
  };
  const Footprint twin = backend.device() != Backend::kCpu ? of_coder(*backend.host()) : Footprint();
  return of_coder(backend) + Footprint{0, twin.backend + twin.host};
}

RerankRows RerankRows::trained_on(const RowSource& rows, const CallOptions& options) const {
  RerankCode learnt = code();
  const Quantizer& encoder = learnt.encoder;
  require(rows.count() >= encoder.min_rows(), "n is ", rows.count(),
          ", too few to train the codes that re-rank; give at least ", encoder.min_rows());
  std::vector<ResidentTransform> chain;
  RowSource source = rows;
  for (Transform& transform : learnt.transforms) {
    if (!transform.trained()) transform.train(*backend_, source, options);
    source = chain.emplace_back(*backend_, transform).applied_to(source);
  }
  train_on_sample(learnt.encoder, *backend_, source, options);
  return {backend_, metric_, std::move(learnt), codes_};
}

void RerankRows::encode(const RowSource& rows,
                        const std::function<void(int64_t, std::span<const uint8_t>)>& visit) const {
  const Coder& coder = *model_->on_device;
  coder.store.encode(coder.applied_to(rows), [&](int64_t first, const CodedRows& coded) { visit(first, coded.codes); });
}

void RerankRows::write(const RowSource& rows, std::span<const int64_t> keys, const CallOptions& options) {
  if (keys.empty()) codes_.reserve(codes_.size() + rows.count());
  const Coder& coder = *model_->on_device;
  const auto store = [&](int64_t first, const CodedRows& coded) {
    codes_.write(coded.codes, keys.empty() ? keys : keys.subspan(first, coded.lists.size()));
  };
  coder.store.encode(coder.applied_to(rows), store, options);
}

void RerankRows::decode(std::vector<uint8_t> codes, float* out) const {
  const auto count = static_cast<int64_t>(codes.size() / codes_.width());
  const CodedRows coded{std::vector<int64_t>(count), {}, std::move(codes)};
  if (code().transforms.empty()) return model_->on_host->store.decode(coded, out);
  Backend& host = *backend_->host();
  std::vector<float> decoded(count * code().encoder.format.dim);
  model_->on_host->store.decode(coded, decoded.data());
  std::vector<ResidentTransform> back;
  RowSource source = Rows::dense(decoded.data(), count, code().encoder.format.dim);
  for (size_t left = code().transforms.size(); left > 0; --left) {
    source =
        back.emplace_back(host, code().transforms[left - 1], ResidentTransform::Direction::back).applied_to(source);
  }
  source.read(host, 0, {out, count, source.dim()}, RowSource::NotFinite::pass, {});
}

std::vector<Key> RerankRows::score(const float* query, std::span<const int64_t> candidates) const {
  constexpr size_t kBlock = 32;  // What HostMath::distances takes at once.
  const int dim = code().encoder.format.dim;
  std::vector<float> values(kBlock * dim);
  std::array<const float*, kBlock> vectors{};
  for (size_t i = 0; i < kBlock; ++i) vectors[i] = &values[i * dim];
  const auto block_at = [&](size_t first) {
    return first < candidates.size() ? candidates.subspan(first, std::min(kBlock, candidates.size() - first))
                                     : candidates.first(0);
  };
  std::vector<Key> keys;
  for (const int64_t key : block_at(0)) codes_.fetch(key);
  for (size_t first = 0; first < candidates.size(); first += kBlock) {
    const std::span block = block_at(first);
    const CodedRows coded{std::vector<int64_t>(block.size()), {}, codes_.read(block)};
    for (const int64_t key : block_at(first + kBlock)) codes_.fetch(key);
    model_->on_host->store.decode(coded, values.data());
    std::array<float, kBlock> distances{};
    backend_->host_math().distances(metric_, dim, query, std::span(vectors).first(block.size()), distances.data());
    for (size_t i = 0; i < block.size(); ++i)
      keys.push_back(make_key(metric_, distances[i], static_cast<uint32_t>(block[i])));
  }
  return keys;
}

void RerankRows::rerank(const Search& search, const int64_t* candidates, int64_t count) const {
  const auto rank = [&](int64_t number, const float* query, int dim) {
    const DefaultFloatMode mode;
    search.options.check_deadline();
    std::vector<int64_t> own(candidates + number * count, candidates + (number + 1) * count);
    std::erase(own, -1);
    if (!std::all_of(query, query + dim, [](float value) { return std::isfinite(value); })) own.clear();
    std::vector<Key> keys = score(query, own);
    std::ranges::partial_sort(keys, keys.begin() + std::min(search.k, std::ssize(keys)));
    write_results(search, metric_, number, keys);
  };
  model_->on_host->applied_to(search.queries)
      .for_each(*backend_->host(), 0, RowSource::NotFinite::pass, search.options,
                [&](int64_t first, const Dense& chunk) {
                  parallel_for(chunk.count, [&](int64_t i) { rank(first + i, chunk.slice(i, 1).data, chunk.dim); });
                });
}

}  // namespace nearside
