#include "cpu/base/memory.hpp"

#include <sys/sysinfo.h>

namespace nearside::cpu {

void require_room(const std::shared_ptr<Accounts>& accounts, Purpose purpose, size_t bytes) {
  if (bytes > accounts->room(Pool::host)) {
    const Charge refusal(accounts, Pool::host, purpose, bytes);
  }
  struct sysinfo machine {};
  sysinfo(&machine);
  const size_t total = (machine.totalram + machine.totalswap) * machine.mem_unit;
  if (bytes > total) fail(Status::out_of_memory, bytes, " bytes are more than the host's ", total, " bytes of memory");
}

ScratchGate::Lease ScratchGate::lease(const std::function<size_t(size_t)>& fit, const CallOptions& options) {
  for (;;) {
    options.check_deadline();
    std::unique_lock lock(mutex_);
    const size_t room = accounts_->room(Pool::host);
    const size_t bytes = fit(room);
    if (bytes <= room || leases_ == 0) return {*this, bytes};
    if (const Deadline wake = options.next_poll(options.deadline)) {
      returned_.wait_until(lock, *wake);
    } else {
      returned_.wait(lock);
    }
  }
}

}  // namespace nearside::cpu
