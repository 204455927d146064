#include "core/quantize/rabitq_quantizer.hpp"

#include <numeric>

#include "core/backend/row_source.hpp"
#include "core/quantize/codecs.hpp"
#include "core/quantize/rabitq_page.hpp"

namespace nearside {

CodeFormat RabitqQuantizer::format(int dim, int64_t bits) {
  require(bits >= 1 && bits <= kMaxRabitqBits, "RaBitQ has ", bits, " bits a dimension; it may have from 1 to ",
          kMaxRabitqBits);
  if (dim > kMaxRabitqDim) {
    fail(Status::unsupported, "RaBitQ takes at most ", kMaxRabitqDim, " dimensions, not ", dim,
         "; reduce them first, as in \"PCAR4096,RaBitQ4\"");
  }
  const RabitqPage page{{dim, static_cast<int>(bits)}};
  return {CodeKind::rabitq, dim, dim, page.code.bits, page.code.bytes(), static_cast<int>(page.row_bytes())};
}

std::vector<float> RabitqQuantizer::train(const Quantizer& /*quantizer*/, Backend& backend, const Dense& points,
                                          Random& /*random*/, const CallOptions& /*options*/) const {
  std::vector<uint32_t> order(points.count);
  std::iota(order.begin(), order.end(), 0U);
  const auto resident = resident_copy<uint32_t>(backend, order, Purpose::scratch);
  const Sample mean(backend, 1, points.dim);
  const Run all{0, static_cast<uint32_t>(points.count)};
  backend.dense().average(points, 1, resident->as<uint32_t>(), {&all, 1}, /*whole_numbers=*/false, mean.dense().data);
  return download(backend, mean.dense().data, points.dim);
}

bool RabitqQuantizer::are_finite(const CodeFormat& format, std::span<const uint8_t> codes) const {
  bool finite = true;
  for (size_t at = 0; at < codes.size(); at += format.bytes()) {
    const RabitqFactors own = RabitqCode::of(format).factors(&codes[at]);
    for (const float value : {own.add, own.sign_scale, own.error, own.full_scale}) finite &= std::isfinite(value);
  }
  return finite;
}

}  // namespace nearside
