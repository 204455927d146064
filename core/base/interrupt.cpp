#include "core/base/interrupt.hpp"

#include <utility>

#include "core/base/reentry.hpp"

namespace nearside {
namespace {

thread_local const Interrupt* current_interrupt = nullptr;

}  // namespace

Interrupt::Interrupt(Callback callback, void* context) noexcept
    : callback_(callback), context_(context), outer_(std::exchange(current_interrupt, this)) {}

Interrupt::~Interrupt() { current_interrupt = outer_; }

const Interrupt* Interrupt::current() noexcept { return current_interrupt; }

bool Interrupt::requested() const noexcept {
  if (requested_.load(std::memory_order_relaxed)) return true;
  if (owner_ != std::this_thread::get_id()) return false;
  const LeafCallback scope("an interrupt");
  try {
    if (callback_(context_) == 0) return false;
  } catch (...) {  // A callback in C++ that throws cancels the call.
  }
  requested_.store(true, std::memory_order_relaxed);
  return true;
}

}  // namespace nearside
