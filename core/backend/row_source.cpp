#include "core/backend/row_source.hpp"

#include <algorithm>
#include <utility>

#include "core/base/parallel.hpp"

namespace nearside {

void RowSource::read(Backend& backend, int64_t first, const Dense& out, NotFinite policy,
                     const CallOptions& options) const {
  read(backend, rows_.slice(first, out.count), first, out, policy, options);
}

void RowSource::read(Backend& backend, const Rows& given, int64_t first, const Dense& out, NotFinite policy,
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
  convert(given, now.data, "holds NaN or infinity");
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

void RowSource::for_each_ahead(Backend& backend, size_t more_bytes, bool keep_previous, const CallOptions& options,
                               const std::function<void(int64_t, const Dense&)>& visit,
                               const std::function<void()>& finish) const {
  const Chunks chunks = chunks_of(backend, count(), row_bytes() + more_bytes);
  const auto step = static_cast<int64_t>(chunks.size());
  const bool uploads =
      backend.device() != Backend::kCpu && rows_.stride == rows_.row_bytes() && !backend.on_device(rows_.data);
  if (step == count() || !(uploads || keep_previous)) {
    return for_each(backend, more_bytes, NotFinite::refuse, options, [&](int64_t first, const Dense& chunk) {
      visit(first, chunk);
      if (first + chunk.count == count()) finish();
    });
  }
  // Chunks take turns in a few places. Each has the floats, and after them the rows as they came if those differ.
  const size_t float_bytes = round_up(sizeof(float) * dim() * step, 256);
  const size_t landing = uploads && (!in_place() || rows_.element != Element::f32) ? float_bytes : 0;
  const size_t place_bytes = std::max(float_bytes, uploads ? round_up(landing + rows_.stride * step, 256) : 0);
  const int places = uploads && keep_previous ? 3 : 2;
  const std::unique_ptr<Buffer> memory = backend.make_buffer(places * place_bytes, Purpose::scratch);
  const auto place_of = [&](int64_t first) { return first / step % places * place_bytes; };
  const auto upload = [&](int64_t first) {
    memory->write(place_of(first) + landing, {rows_.row(first), std::min(step, count() - first) * rows_.stride});
  };
  if (uploads) upload(0);
  chunks.for_each([&](int64_t first, int64_t length) {
    const auto take = [&] {
      std::byte* place = memory->as<std::byte>() + place_of(first);
      const Dense chunk{reinterpret_cast<float*>(place), length, dim()};
      Rows given = rows_.slice(first, length);
      if (uploads) given.data = place + landing;
      read(backend, given, first, chunk, NotFinite::refuse, options);
      visit(first, chunk);
      if (uploads) download(backend, chunk.data, 1, options);  // An upload waits for no work that is queued.
    };
    uploads&& first + length < count() ? run_beside(
                                             take, [&] { upload(first + length); })
                                       : take();
  });
  finish();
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
    // Each chunk ends with a wait. Rows that need no scratch on their way can go in fewer, larger ones.
    constexpr size_t kLargerChunks = 4;
    const bool as_they_are = source.direct() != nullptr && source.direct()->element == Element::f32;
    chunks_of(backend, source.count(), source.row_bytes() / (as_they_are ? kLargerChunks : 1))
        .for_each([&](int64_t first, int64_t count) {
          source.read(backend, first, sample.dense_.slice(first, count), RowSource::NotFinite::refuse, options);
        });
    return sample;
  }
  std::vector<uint32_t> picks = random.pick(most, source.count());
  auto next = picks.begin();
  const auto gather = [&](int64_t first, const Dense& chunk) {
    const auto begin = next;
    for (; next != picks.end() && *next < first + chunk.count; ++next) *next -= static_cast<uint32_t>(first);
    if (next == begin) return;
    backend.dense().gather(chunk, {begin, next}, sample.dense_.slice(begin - picks.begin(), 0).data);
    // The next read is on the caller's stream, which would not wait for the default one.
    if (options.stream) download(backend, sample.dense_.data, 1);
  };
  source.for_each_ahead(backend, 0, /*keep_previous=*/false, options, gather, [] {});
  return sample;
}

}  // namespace nearside
