#include "core/io/output.hpp"

#include "core/io/system.hpp"

namespace nearside {
void Output::put_bytes(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  write_(bytes);
  offset_ += bytes.size();
  if (offset_ / kReportBytes != (offset_ - bytes.size()) / kReportBytes) {
    options_.report("writing", static_cast<int64_t>(offset_), 0);
  }
}

void Output::finish(size_t trailer_bytes) const {
  const auto total = static_cast<int64_t>(offset_ + trailer_bytes);
  options_.report("writing", total, total);
}

void Output::to_stream(std::FILE* stream, const CallOptions& options, const std::function<void(Output&)>& produce) {
  Output output(
      [&](std::span<const std::byte> bytes) {
        check_io(std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size(), "writing failed");
      },
      options);
  produce(output);
  check_io(std::fflush(stream) == 0, "writing failed");
  output.finish();
}

}  // namespace nearside
