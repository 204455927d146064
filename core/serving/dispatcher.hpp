#pragma once

#include <sys/types.h>

#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "core/backend/backend.hpp"
#include "core/serving/filter.hpp"

namespace nearside {

class Index;

/// Told once how a submitted search ended: null, or its failure. It must not throw.
using Completion = std::function<void(const std::exception_ptr&)>;

/// Runs one index's submitted searches, merging the small ones, on a thread that starts with the first of them.
///
/// A search shares ownership of its index, and lets go before it reports. So a dispatcher is destroyed only when
/// nothing is queued, though perhaps on its own thread, which is why that thread is never joined.
class Dispatcher {
 public:
  ~Dispatcher();

  /// Throws busy if `queue_limit` searches are waiting. `done` is called if and only if this returns.
  void submit(std::shared_ptr<const Index> index, const Search& call, Selection selection, Completion done,
              size_t queue_limit);

 private:
  class Queue;
  std::shared_ptr<Queue> running_queue();

  std::mutex mutex_;
  std::shared_ptr<Queue> queue_;
  pid_t process_ = 0;  ///< The one that has the queue's thread; the child of a fork has not.
};

}  // namespace nearside
