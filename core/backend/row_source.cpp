#include "core/backend/row_source.hpp"

#include <algorithm>

#include "core/backend/host_copy.hpp"

namespace nearside {

void RowSource::read(Backend& backend, int64_t first, const Dense& out, NotFinite policy,
                     const CallOptions& options) const {
  options.check_deadline();
  DenseOperations& dense = backend.dense();
  const auto convert = [&](const Rows& rows, float* to, const char* fault) {
    const std::optional<int64_t> bad = dense.convert(rows, to, policy == NotFinite::refuse, options);
    require(!bad, "row ", first + bad.value_or(0), " of x ", fault);
  };
  const size_t half = in_place() ? 0 : static_cast<size_t>(out.count) * widest();
  const Temporary<float> halves(backend, 2 * half, options);
  Dense now{in_place() ? out.data : halves.data(), out.count, rows_.dim};
  convert(rows_.slice(first, out.count), now.data, "holds NaN or infinity");
  if (stages_.empty()) return;
  for (const Stage& stage : stages_) {
    const Dense before = now;
    if (!in_place()) now.data = now.data == halves.data() ? halves.data() + half : halves.data();
    if (stage.dim_out() > 0) {
      now.dim = stage.dim_out();
      dense.transform(before, stage, now.data, options);
    } else {
      Rows scaled = before.rows();
      scaled.unit_length = true;
      dense.convert(scaled, now.data, /*check=*/false, options);
    }
  }
  convert(now.rows(), out.data, "overflows float32 when it is transformed");
}

Sample::Sample(Backend& backend, int64_t count, int dim) : dense_{nullptr, count, dim} {
  backend.require_possible(sizeof(float) * dense_.values(), Purpose::scratch);
  memory_ = backend.make_buffer(sizeof(float) * dense_.values(), Purpose::scratch);
  dense_.data = memory_->as<float>();
}

Sample Sample::draw(Backend& backend, const RowSource& source, int64_t most, Random& random,
                    const CallOptions& options) {
  Sample sample(backend, std::min(most, source.count()), source.dim());
  if (source.count() <= most) {
    chunks_of(backend, source.count(), source.row_bytes()).for_each([&](int64_t first, int64_t count) {
      source.read(backend, first, sample.dense_.slice(first, count), RowSource::NotFinite::refuse, options);
    });
    return sample;
  }
  std::vector<uint32_t> picks = random.pick(most, source.count());
  auto next = picks.begin();
  source.for_each(backend, 0, RowSource::NotFinite::refuse, options, [&](int64_t first, const Dense& chunk) {
    const auto begin = next;
    for (; next != picks.end() && *next < first + chunk.count; ++next) *next -= static_cast<uint32_t>(first);
    if (next == begin) return;
    backend.dense().gather(chunk, {begin, next}, sample.dense_.slice(begin - picks.begin(), 0).data);
    // The next read is on the caller's stream, which would not wait for the default one.
    if (options.stream) download(backend, sample.dense_.data, 1);
  });
  return sample;
}

}  // namespace nearside
