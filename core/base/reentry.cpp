#include "core/base/reentry.hpp"

#include <utility>

#include "core/base/error.hpp"

namespace nearside {
namespace {

struct ThreadMarks {
  const InUse* innermost = nullptr;
  const char* leaf_callback = nullptr;
};

thread_local ThreadMarks thread_marks;

}  // namespace

InUse::InUse(const void* key) : key_(key), outer_(thread_marks.innermost) {
  LeafCallback::refuse();
  if (outer_ != nullptr) refuse(key);
  thread_marks.innermost = this;
}

InUse::~InUse() { thread_marks.innermost = outer_; }

void InUse::refuse(const void* key) {
  for (const InUse* mark = thread_marks.innermost; mark != nullptr; mark = mark->outer_) {
    require(mark->key_ != key,
            "a callback cannot use an index that the call which runs it is using; use the index after that call "
            "has returned");
  }
}

bool InUse::nested() noexcept { return thread_marks.innermost != nullptr && thread_marks.innermost->outer_ != nullptr; }

const InUse* InUse::innermost() noexcept { return thread_marks.innermost; }

void InUse::inherit(const InUse* marks) noexcept { thread_marks.innermost = marks; }

LeafCallback::LeafCallback(const char* kind) noexcept : outer_(std::exchange(thread_marks.leaf_callback, kind)) {}

LeafCallback::~LeafCallback() { thread_marks.leaf_callback = outer_; }

void LeafCallback::refuse() {
  if (const char* kind = thread_marks.leaf_callback) {
    fail(Status::invalid_argument, kind, " callback cannot use an index or a resources object");
  }
}

}  // namespace nearside
