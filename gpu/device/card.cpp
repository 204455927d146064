#include "gpu/device/card.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "core/base/error.hpp"

namespace nearside::gpu {
namespace {

/// The least of any supported card: compute capability 8.6, 8.9 and 12.0.
constexpr size_t kMinSharedKb = 99;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// The card's own value, or the variable's if that is lower.
size_t lowered(size_t actual, const char* name, size_t least, size_t unit) {
  const std::string_view text = environment(name);
  if (text.empty()) return actual;
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size() && value >= least, name, " is \"", shortened(text),
          "\"; it must be a whole number, at least ", least);
  return std::min(actual, value * unit);
}

}  // namespace

Card card_for(const DeviceFacts& facts, const LoadedCode& code) {
  const std::string_view loop = environment("NEARSIDE_MAIN_LOOP");
  require(loop.empty() || loop == "auto" || loop == "portable", "NEARSIDE_MAIN_LOOP is \"", shortened(loop),
          "\"; it may be auto or portable");
  const size_t shared_bytes = lowered(facts.shared_bytes_per_block, "NEARSIDE_SHARED_KB", kMinSharedKb, 1024);
  const size_t multiprocessors = lowered(facts.multiprocessors, "NEARSIDE_MULTIPROCESSORS", 1, 1);
  const bool portable = loop == "portable";
  // No card has wgmma with less shared memory than Hopper's.
  const bool hopper = code.hopper_loop && !portable && shared_bytes == facts.shared_bytes_per_block;
  return {.multiprocessors = static_cast<uint32_t>(multiprocessors),
          .shared_bytes = shared_bytes,
          .loop = hopper ? MainLoop::hopper : MainLoop::portable,
          .cache_bytes = facts.l2_bytes,
          .early_launch = code.early_launch && !portable};
}

}  // namespace nearside::gpu
