#pragma once

#include <sys/syscall.h>

#include <chrono>
#include <csignal>

#include "calls.hpp"

namespace nearside::python {

/// Cancels a call of the main thread at Ctrl-C. It runs no Python code inside the library: the handler runs once the
/// call has returned, so it may use the index.
class CtrlC {
 public:
  using Clock = std::chrono::steady_clock;

  /// Python handles signals only on its main thread, which is the process's first.
  static bool reaches_this_thread() {
    thread_local const bool is_main = syscall(SYS_gettid) == getpid();
    return is_main;
  }

  static int poll(void* context) {
    auto& self = *static_cast<CtrlC*>(context);
    if (Clock::now() < self.next_poll_) return 0;
    with_gil([&] { self.pressed_ = PyOS_InterruptOccurred() != 0; });
    self.next_poll_ = Clock::now() + kPollInterval;
    return self.pressed_ ? 1 : 0;
  }

  /// Re-raises for the interpreter a Ctrl-C that came too late to cancel the call, since polling cleared it.
  void put_back() {
    if (std::exchange(pressed_, false)) PyErr_SetInterrupt();
  }

  /// Whether Ctrl-C was pressed. If so this runs the handler, and throws what that raises.
  bool run_handler() {
    if (!std::exchange(pressed_, false)) return false;
    // Raising the signal again would make an event loop hear of it twice.
    const nb::object handler = nb::module_::import_("signal").attr("getsignal")(SIGINT);
    auto* frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    if (PyCallable_Check(handler.ptr()) != 0) handler(SIGINT, nb::handle(frame != nullptr ? frame : Py_None));
    return true;
  }

 private:
  /// Taking the GIL from a busy thread can take 5 ms. A call that is shorter than this never takes it.
  static constexpr std::chrono::milliseconds kPollInterval{50};

  Clock::time_point next_poll_ = Clock::now() + kPollInterval;
  bool pressed_ = false;
};

/// The options of one call, with the Python objects that they point to.
struct Options {
  /// Runs a function whose last parameter is the options. An exception of the progress callback cancels it, as does
  /// Ctrl-C. If the handler of that raises nothing, the call starts again, as Python's own system calls do.
  template <typename Function, typename... Arguments>
  void run(Function function, Arguments... arguments) {
    std::vector<const nearside_filter*> lent;
    lent.reserve(filters.size());
    for (const nb::object& filter : filters) lent.push_back(lend(filter));
    auto options = sized<nearside_call_options>();
    options.element = element;
    options.use_stream = stream.has_value() ? 1 : 0;
    options.stream = at(stream.value_or(0));
    options.row_stride = row_stride;
    options.timeout_ns = timeout_ns;
    options.params = lend(parameters);
    options.filters = lent.empty() ? nullptr : lent.data();
    options.filter_count = lent.size();
    options.rerank_factor = k_factor;
    options.progress = progress.is_none() ? nullptr : report;
    options.progress_context = this;
    CtrlC ctrl_c;
    options.interrupt = CtrlC::reaches_this_thread() ? CtrlC::poll : nullptr;
    options.interrupt_context = &ctrl_c;
    const auto start = timeout_ns > 0 ? CtrlC::Clock::now() : CtrlC::Clock::time_point();
    for (;;) {
      int status = 0;
      without_gil([&] { status = function(arguments..., &options); });
      if (status != NEARSIDE_CANCELLED || raised) {
        ctrl_c.put_back();
      } else if (ctrl_c.run_handler()) {
        const int64_t left = timeout_ns - std::chrono::nanoseconds(CtrlC::Clock::now() - start).count();
        if (timeout_ns > 0) options.timeout_ns = left > 0 ? left : -1;
        continue;
      }
      if (raised) std::rethrow_exception(std::exchange(raised, nullptr));
      if (status != 0) raise_last_error();
      return;
    }
  }

  int element = NEARSIDE_ELEMENT_F32;
  std::optional<Address> stream;
  size_t row_stride = 0;
  int64_t timeout_ns = 0;
  double k_factor = 0;
  nb::object parameters = nb::none();
  std::vector<nb::object> filters;
  nb::object progress = nb::none();
  std::exception_ptr raised;

 private:
  static Lent lend(const nb::object& handle) { return handle.is_none() ? nullptr : nb::cast<const Handle*>(handle); }

  static int report(void* context, const char* stage, int64_t done, int64_t total) {
    auto& self = *static_cast<Options*>(context);
    with_gil([&] {
      try {
        self.progress(stage, done, total);
      } catch (const std::exception&) {
        self.raised = std::current_exception();
      }
    });
    return self.raised ? 1 : 0;
  }
};

}  // namespace nearside::python
