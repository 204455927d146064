#include "core/base/accounts.hpp"

#include <algorithm>
#include <utility>

#include "core/base/error.hpp"

namespace nearside {
namespace {

constexpr std::array<const char*, kPools> kPoolNames{"device", "pinned", "host"};
constexpr std::array<const char*, kPurposes> kPurposeNames{"rows", "ids", "filters", "scratch", "staging", "buffers"};

template <typename Array, typename Enum>
auto& entry(Array& array, Enum which) {
  return array[static_cast<size_t>(which)];
}

void add(Usage& usage, size_t bytes) {
  usage.live += bytes;
  usage.peak = std::max(usage.peak, usage.live);
}

}  // namespace

void Accounts::set_budget(Pool pool, size_t bytes) {
  const std::lock_guard lock(pools_mutex_);
  PoolState& state = entry(pools_, pool);
  if (state.total.live > bytes) {
    fail(Status::over_budget, "a ", entry(kPoolNames, pool), " budget of ", bytes, " bytes is less than the ",
         state.total.live, " bytes in use");
  }
  state.budget = bytes;
}

size_t Accounts::budget(Pool pool) const {
  const std::lock_guard lock(pools_mutex_);
  return entry(pools_, pool).budget;
}

size_t Accounts::room(Pool pool) const {
  const std::lock_guard lock(pools_mutex_);
  const PoolState& state = entry(pools_, pool);
  return state.budget - state.total.live;
}

Usage Accounts::usage(Pool pool) const {
  const std::lock_guard lock(pools_mutex_);
  return entry(pools_, pool).total;
}

Usage Accounts::usage(Pool pool, Purpose purpose) const {
  const std::lock_guard lock(pools_mutex_);
  return entry(entry(pools_, pool).by_purpose, purpose);
}

void Accounts::count(Counter counter, uint64_t amount) noexcept {
  entry(counters_, counter).fetch_add(amount, std::memory_order_relaxed);
}

void Accounts::raise(Counter counter, uint64_t value) noexcept {
  std::atomic<uint64_t>& most = entry(counters_, counter);
  uint64_t seen = most.load(std::memory_order_relaxed);
  while (seen < value && !most.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
  }
}

uint64_t Accounts::read(Counter counter) const noexcept {
  return entry(counters_, counter).load(std::memory_order_relaxed);
}

void Accounts::set_log(LogSink sink) {
  const std::lock_guard lock(log_mutex_);
  log_ = std::move(sink);
}

void Accounts::log(LogLevel level, const std::string& message) const {
  const std::lock_guard lock(log_mutex_);
  if (const LogSink sink = log_) sink(level, message);  // A copy, since the sink may replace itself.
}

void Accounts::take(Pool pool, Purpose purpose, size_t bytes) {
  const std::lock_guard lock(pools_mutex_);
  PoolState& state = entry(pools_, pool);
  if (bytes > state.budget - state.total.live) {
    fail(Status::over_budget, bytes, " more bytes for ", entry(kPurposeNames, purpose), " do not fit the ",
         entry(kPoolNames, pool), " budget of ", state.budget, " bytes, of which ", state.total.live, " are in use");
  }
  add(state.total, bytes);
  add(entry(state.by_purpose, purpose), bytes);
}

void Accounts::give_back(Pool pool, Purpose purpose, size_t bytes) noexcept {
  const std::lock_guard lock(pools_mutex_);
  PoolState& state = entry(pools_, pool);
  state.total.live -= bytes;
  entry(state.by_purpose, purpose).live -= bytes;
}

Charge::Charge(std::shared_ptr<Accounts> accounts, Pool pool, Purpose purpose, size_t bytes)
    : accounts_(std::move(accounts)), pool_(pool), purpose_(purpose), bytes_(bytes) {
  accounts_->take(pool, purpose, bytes);
}

Charge& Charge::operator=(Charge&& other) noexcept {
  const Charge old(std::move(*this));
  accounts_ = std::move(other.accounts_);
  pool_ = other.pool_;
  purpose_ = other.purpose_;
  bytes_ = other.bytes_;
  return *this;
}

void Charge::shrink_to(size_t bytes) noexcept {
  if (bytes >= this->bytes()) return;
  accounts_->give_back(pool_, purpose_, bytes_ - bytes);
  bytes_ = bytes;
}

void Charge::reassign(Purpose purpose) noexcept {
  const std::lock_guard lock(accounts_->pools_mutex_);
  auto& by_purpose = entry(accounts_->pools_, pool_).by_purpose;
  entry(by_purpose, std::exchange(purpose_, purpose)).live -= bytes_;
  add(entry(by_purpose, purpose), bytes_);
}

Charge::~Charge() {
  if (accounts_) accounts_->give_back(pool_, purpose_, bytes_);
}

}  // namespace nearside
