#include "gpu/runtime/fork.hpp"

#include <pthread.h>

#include <atomic>

#include "core/base/error.hpp"

namespace nearside::gpu {
namespace {

std::atomic<bool> used = false;
std::atomic<bool> inherited = false;

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { inherited = used.load(); });
}

}  // namespace

void note_gpu_use() noexcept { used = true; }

bool in_forked_child() noexcept { return inherited; }

void refuse_forked_child() {
  if (in_forked_child()) {
    fail(Status::no_device, "this process was forked after its parent used a GPU, and CUDA does not survive a fork");
  }
}

}  // namespace nearside::gpu
