// How the module calls the C ABI: without the GIL, on owned handles, with failures raised as exceptions.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>
#include <nearside/nearside.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace nearside::python {

namespace nb = nanobind;

using Address = uintptr_t;

template <typename T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// Python ends a daemon thread that wants the GIL at exit by unwinding it, which would abort in a noexcept frame.
template <typename Take>
void take_gil_or_park(Take take) noexcept {
  try {
    take();
  } catch (...) {
    for (;;) pause();
  }
}

template <typename Work>
void without_gil(Work work) noexcept {
  PyThreadState* thread = PyEval_SaveThread();
  work();
  take_gil_or_park([&] { PyEval_RestoreThread(thread); });
}

/// Runs `work` with the GIL, from any thread. Does nothing once the interpreter has finalised.
template <typename Work>
void with_gil(Work work) noexcept {
  if (Py_IsInitialized() == 0) return;
  PyGILState_STATE state{};
  take_gil_or_park([&] { state = PyGILState_Ensure(); });
  take_gil_or_park(work);  // Python code gives the GIL up and takes it again.
  PyGILState_Release(state);
}

/// A reference that any thread may drop, with or without the GIL.
inline std::shared_ptr<void> keep(nb::object owner) {
  return {owner.release().ptr(), [](PyObject* kept) { with_gil([&] { Py_DECREF(kept); }); }};
}

/// Raises the thread's last error.
[[noreturn]] void raise_last_error();

/// Runs a faiss_* or nearside_* function that returns 0 for success.
template <typename Function, typename... Arguments>
void call(Function function, Arguments... arguments) {
  int status = 0;
  without_gil([&] { status = function(arguments...); });
  if (status != 0) raise_last_error();
}

/// Owns a handle of any kind; the library checks the kind. Only Python's last reference frees it, so no call can race
/// with that.
class Handle {
 public:
  using Free = void (*)(void*);

  Handle(void* pointer, Free free) : pointer_(pointer), free_(free) {}
  Handle(Handle&& other) noexcept : pointer_(std::exchange(other.pointer_, nullptr)), free_(other.free_) {}
  ~Handle() {
    if (pointer_ != nullptr) without_gil([&] { free_(pointer_); });
  }

  template <typename T>
  operator T*() const {
    return static_cast<T*>(pointer_);
  }

 private:
  void* pointer_;
  Free free_;
};

/// A handle as the argument of a C function, which may be null.
struct Lent {
  Lent(const Handle* given) : handle(given) {}

  template <typename T>
  operator T*() const {
    return handle != nullptr ? static_cast<T*>(*handle) : nullptr;
  }

  const Handle* handle;
};

template <auto free, typename T>
Handle own(T* pointer) {
  return {pointer, [](void* owned) { free(static_cast<T*>(owned)); }};
}

/// Calls a function whose first parameter receives a handle.
template <auto free, typename T, typename... Parameters, typename... Arguments>
Handle make(int (*function)(T**, Parameters...), Arguments... arguments) {
  T* made = nullptr;
  call(function, &made, arguments...);
  return own<free>(made);
}

/// Calls a function whose last parameter receives a value.
template <typename T, typename Function, typename... Arguments>
T fetch(Function function, Arguments... arguments) {
  T value{};
  call(function, arguments..., &value);
  return value;
}

/// A struct of the ABI that starts with its own size.
template <typename T>
T sized() {
  T value{};
  value.size = sizeof value;
  return value;
}

void bind_indexes(nb::module_& module);
void bind_memory(nb::module_& module);

}  // namespace nearside::python
