#include "tests/gpu/resources/fake_runtime.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "core/base/error.hpp"

namespace nearside::gpu {
namespace {

constexpr std::align_val_t kAligned{256};
constexpr int kJunk = 0xA5;
constexpr size_t kMaxJunk = size_t{1} << 20;

void scribble(void* memory, size_t bytes) { std::memset(memory, kJunk, std::min(bytes, kMaxJunk)); }

}  // namespace

FakeRuntime::FakeRuntime(int devices, size_t bytes_each)
    : devices_(devices), bytes_each_(bytes_each), allocated_(devices) {
  for (int device = 0; device < devices; ++device) queues_.push_back({device});
}

int FakeRuntime::device_now() {
  const auto context = contexts_.find(std::this_thread::get_id());
  return context == contexts_.end() ? 0 : context->second;
}

FakeRuntime::Queue& FakeRuntime::queue_of(Stream stream) {
  if (is_per_thread(stream)) {
    Queue*& own = per_thread_[std::this_thread::get_id()];
    if (own == nullptr) own = &queues_.emplace_back(Queue{device_now()});
    stream = own;
  }
  Queue& queue = stream == nullptr ? queues_[device_now()] : *static_cast<Queue*>(stream);
  require(queue.device == device_now(), "a stream of device ", queue.device, " was used on device ", device_now());
  return queue;
}

bool FakeRuntime::run_to(Point point) {
  Queue* queue = point.queue;
  if (queue == nullptr || queue->done >= point.steps) return true;
  std::vector<Point> awaited(point.steps - queue->done);
  for (size_t i = 0; i < awaited.size(); ++i) awaited[i] = queue->steps[i].after;
  for (const Point& other : awaited) run_to(other);
  for (; queue->done < point.steps; ++queue->done) {
    const auto& [work, after] = queue->steps.front();
    if (queue->done >= queue->held_at || (after.queue != nullptr && after.queue->done < after.steps)) return false;
    if (work) work();
    queue->steps.pop_front();
  }
  return true;
}

void FakeRuntime::wait_for(Lock& lock, Point point) {
  if (run_to(point)) return;
  ++blocked_threads_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return run_to(point); });
  --blocked_threads_;
}

void FakeRuntime::enqueue(Stream stream, std::function<void()> work) {
  const Lock lock(mutex_);
  queue_of(stream).steps.push_back({std::move(work)});
}

void FakeRuntime::hold(Stream stream) {
  const Lock lock(mutex_);
  Queue& queue = queue_of(stream);
  queue.held_at = queue.end().steps;
  queue.steps.emplace_back();
}

void FakeRuntime::resume(Stream stream) {
  const Lock lock(mutex_);
  queue_of(stream).held_at = UINT64_MAX;
  changed_.notify_all();
}

void FakeRuntime::set_capturing(Stream stream, bool capturing) {
  const Lock lock(mutex_);
  queue_of(stream).capturing = capturing;
}

bool FakeRuntime::is_capturing(Stream stream) {
  const Lock lock(mutex_);
  return queue_of(stream).capturing;
}

void FakeRuntime::await_blocked_thread() {
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return blocked_threads_ > 0; });
}

int FakeRuntime::context_device() {
  const Lock lock(mutex_);
  return contexts_.contains(std::this_thread::get_id()) ? device_now() : -1;
}

size_t FakeRuntime::allocated_bytes(int device) {
  const Lock lock(mutex_);
  return allocated_[device];
}

DeviceCount FakeRuntime::count_devices() { return {devices_, devices_ == 0 ? "the fake has none" : ""}; }

DeviceFacts FakeRuntime::facts(int device) {
  return {join("fake card ", device), 9, 0, 132, size_t{227} << 10, bytes_each_, size_t{50} << 20, has_pool_};
}

const FakeRuntime::Allocation* FakeRuntime::allocation_at(const void* pointer) const {
  const auto* byte = static_cast<const std::byte*>(pointer);
  auto found = allocations_.upper_bound(byte);
  if (found == allocations_.begin()) return nullptr;
  --found;
  return std::less<>()(byte, found->first + found->second.bytes) ? &found->second : nullptr;
}

std::span<std::byte> FakeRuntime::allocation_of(const void* pointer) {
  const Lock lock(mutex_);
  if (allocation_at(pointer) == nullptr) return {};
  const auto& [start, allocation] = *std::prev(allocations_.upper_bound(static_cast<const std::byte*>(pointer)));
  return {const_cast<std::byte*>(start), allocation.bytes};
}

Location FakeRuntime::locate(const void* pointer) {
  const Lock lock(mutex_);
  const Allocation* allocation = allocation_at(pointer);
  return allocation != nullptr ? allocation->location : Location{};
}

int FakeRuntime::current_device() {
  const Lock lock(mutex_);
  return device_now();
}

Runtime::Context FakeRuntime::enter(int device) {
  if (device < 0 || device >= devices_) fail(Status::no_device, "the fake has no device ", device);
  const int previous = context_device();
  const Lock lock(mutex_);
  contexts_[std::this_thread::get_id()] = device;
  return {previous < 0 ? nullptr : &queues_[previous]};
}

void FakeRuntime::leave(Context previous) noexcept {
  const Lock lock(mutex_);
  contexts_.erase(std::this_thread::get_id());
  if (auto* legacy = static_cast<Queue*>(previous.current)) contexts_[std::this_thread::get_id()] = legacy->device;
}

Stream FakeRuntime::create_stream() {
  const Lock lock(mutex_);
  queues_.push_back({device_now()});
  return &queues_.back();
}

void FakeRuntime::destroy_stream(Stream stream) noexcept {
  const Lock lock(mutex_);
  run_to(static_cast<Queue*>(stream)->end());
}

Event FakeRuntime::create_event() { return new Mark; }
void FakeRuntime::destroy_event(Event event) noexcept { delete static_cast<Mark*>(event); }

Blas FakeRuntime::create_blas() { return new Stream(nullptr); }
void FakeRuntime::destroy_blas(Blas blas) noexcept { delete static_cast<Stream*>(blas); }
void FakeRuntime::bind_blas(Blas blas, Stream stream) { *static_cast<Stream*>(blas) = stream; }
Stream FakeRuntime::stream_of(Blas blas) { return *static_cast<Stream*>(blas); }

void* FakeRuntime::make(size_t bytes, Location location) {
  if (location.kind == Location::Kind::device) {
    size_t& allocated = allocated_[location.device];
    if (bytes > bytes_each_ - allocated) fail(Status::out_of_memory, "the fake card has no ", bytes, " more bytes");
    allocated += bytes;
  }
  auto* memory = static_cast<std::byte*>(::operator new(bytes, kAligned));
  scribble(memory, bytes);
  allocations_.emplace(memory, Allocation{bytes, location});
  return memory;
}

void FakeRuntime::unmake(void* memory) {
  const auto [bytes, location] = allocations_.extract(static_cast<std::byte*>(memory)).mapped();
  if (location.kind == Location::Kind::device) allocated_[location.device] -= bytes;
  scribble(memory, bytes);
  ::operator delete(memory, kAligned);
}

void* FakeRuntime::allocate(size_t bytes) {
  const Lock lock(mutex_);
  return make(bytes, {Location::Kind::device, device_now()});
}

void* FakeRuntime::allocate_managed(size_t bytes) {
  const Lock lock(mutex_);
  return make(bytes, {Location::Kind::managed});
}

void* FakeRuntime::allocate_pinned(size_t bytes) {
  const Lock lock(mutex_);
  return make(bytes, {Location::Kind::pinned, device_now()});
}

void FakeRuntime::free(void* device) noexcept {
  const Lock lock(mutex_);
  unmake(device);
}

// Until the stream gets here, the pool's last user may still write the memory.
void* FakeRuntime::allocate_on(Stream stream, size_t bytes) {
  if (!has_pool_) fail(Status::unsupported, "the fake card has no pool");
  const Lock lock(mutex_);
  Queue& queue = queue_of(stream);
  void* memory = make(bytes, {Location::Kind::device, queue.device});
  queue.steps.push_back({[=] { scribble(memory, bytes); }});
  return memory;
}

void FakeRuntime::free_on(Stream stream, void* device) noexcept {
  const Lock lock(mutex_);
  Queue& queue = *static_cast<Queue*>(stream);
  queue.steps.push_back({[this, device] { unmake(device); }});
  if (queue.steps.size() == 1) run_to(queue.end());
}

void FakeRuntime::copy(void* to, const void* from, size_t bytes, Stream stream) {
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

void FakeRuntime::fill(void* device, int byte, size_t bytes, Stream stream) {
  enqueue(stream, [=] { std::memset(device, byte, bytes); });
}

void FakeRuntime::launch(const void* /*kernel*/, const LaunchShape& /*shape*/, void** /*arguments*/, Stream stream) {
  enqueue(stream, nullptr);
}

void FakeRuntime::record(Event event, Stream stream) {
  const Lock lock(mutex_);
  *static_cast<Mark*>(event) = {queue_of(stream).end()};
}

void FakeRuntime::order_after(Stream stream, Event event) {
  const Lock lock(mutex_);
  queue_of(stream).steps.push_back({nullptr, static_cast<Mark*>(event)->point});
}

bool FakeRuntime::has_happened(Event event) {
  const Lock lock(mutex_);
  auto& [point, asked] = *static_cast<Mark*>(event);
  if (point.queue == nullptr || point.queue->done >= point.steps) return true;
  return std::exchange(asked, true) && run_to(point);
}

void FakeRuntime::wait_for_event(Event event) {
  Lock lock(mutex_);
  wait_for(lock, static_cast<Mark*>(event)->point);
}

void FakeRuntime::wait_for_stream(Stream stream) {
  Lock lock(mutex_);
  wait_for(lock, queue_of(stream).end());
}

void FakeRuntime::wait_for_device() {
  Lock lock(mutex_);
  std::vector<Point> ends;  // A wait drops the lock, and streams may be made meanwhile.
  for (Queue& queue : queues_) {
    if (queue.device == device_now()) ends.push_back(queue.end());
  }
  for (const Point& end : ends) wait_for(lock, end);
}

}  // namespace nearside::gpu
