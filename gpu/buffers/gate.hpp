#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "gpu/buffers/point.hpp"

namespace nearside::gpu {

/// Guards memory that operations may not always use: a pipe's while the host moves packets, and OpenGL's once it is
/// released. An operation holds a Pass until its end is among the memory's Uses. Thread-safe.
class Gate {
 public:
  struct Leave {
    void operator()(Gate* gate) const noexcept {
      gate->change([&] { --gate->passes_; });
    }
  };
  struct Resume {
    void operator()(Gate* gate) const noexcept {
      gate->change([&] { gate->pauser_ = {}; });
    }
  };
  using Pass = std::unique_ptr<Gate, Leave>;
  using Pause = std::unique_ptr<Gate, Resume>;

  /// Once closed, it throws an Error of this status and message.
  Gate(Status status, const char* message) : status_(status), message_(message) {}

  /// Waits while the gate is paused.
  Pass enter() {
    const auto lock = wait_until([] { return true; });
    ++passes_;
    return Pass(this);
  }
  /// Waits until no Pass is out, and keeps other threads waiting. They may still enter until then, so a thread can hold
  /// several Passes.
  Pause pause() {
    const auto lock = wait_until([&] { return passes_ == 0; });
    pauser_ = std::this_thread::get_id();
    return Pause(this);
  }
  /// Returns once no Pass is out.
  void close() noexcept {
    std::unique_lock lock(mutex_);
    closed_ = true;
    changed_.wait(lock, [&] { return passes_ == 0; });
  }
  void reopen() noexcept { closed_ = false; }
  void require_open() const {
    if (closed_) fail(status_, message_);
  }

  PointPtr opened;  ///< If set, operations follow it. Fixed before the memory is handed out.

 private:
  template <typename Step>
  void change(const Step& step) noexcept {
    const std::lock_guard lock(mutex_);
    step();
    changed_.notify_all();
  }
  template <typename Condition>
  std::unique_lock<std::mutex> wait_until(const Condition& condition) {
    refuse_forked_child();
    std::unique_lock lock(mutex_);
    require(pauser_ != std::this_thread::get_id(), "a callback cannot use the pipe of the call that runs it");
    changed_.wait(lock, [&] { return pauser_ == std::thread::id() && condition(); });
    require_open();
    return lock;
  }

  const Status status_;
  const char* const message_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int passes_ = 0;
  std::thread::id pauser_;
  std::atomic<bool> closed_ = false;
};

}  // namespace nearside::gpu
