// Calls with options, prepared filters, and submitted searches.
#include "nearside/search.h"

#include "c_api/support/arguments.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

/// A submitted search's result. Shared with the reporting thread, which may wake waiters after the handle is freed.
struct Outcome {
  Event finished;
  nearside_status status = NEARSIDE_OK;
  Message message{};
};

/// The index whose submitted search this thread is reporting, if any.
thread_local const std::weak_ptr<const Index>* reporting_index = nullptr;

struct RequestHandle : HandleOf<Kind::request> {
  /// Throws where the search could never finish, since this thread holds the index or is the one that would run it.
  void wait() const {
    if (outcome->finished.is_set()) return;
    const bool own_thread =
        reporting_index != nullptr && !index.owner_before(*reporting_index) && !reporting_index->owner_before(index);
    require(!own_thread, "a search's callback cannot wait for or free an unfinished request of the same index");
    LeafCallback::refuse();
    if (const std::shared_ptr<const Index> searched = index.lock()) searched->refuse_reentry();
    outcome->finished.wait();
  }

  std::weak_ptr<const Index> index;
  std::shared_ptr<Outcome> outcome = std::make_shared<Outcome>();
};

Outcome& unwrap_outcome(const nearside_request* request) { return *unwrap<RequestHandle>(request, "request").outcome; }

/// Calls report(status, message) on the index's thread.
template <typename Report>
void submit(const FaissIndex* index, idx_t n, const void* x, idx_t k, float* distances, idx_t* labels,
            const nearside_call_options* given, const Report& report) {
  const Index& self = unwrap_index(index);
  const Options options(given);
  const Search search = options.search(self, n, x, k, distances, labels);
  self.submit(search, options.selection(n), [report](const std::exception_ptr& failure) {
    Message message{};  // A copy, since a callback's own calls may replace the thread's.
    const nearside_status status = failure ? guarded_status([&] { std::rethrow_exception(failure); }) : NEARSIDE_OK;
    if (failure) message = last_message();
    report(status, message);
  });
}

}  // namespace

nearside_status nearside_index_add(FaissIndex* index, idx_t n, const void* x, const idx_t* ids,
                                   const nearside_call_options* options) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    const Options given(options);
    const Rows rows = given.rows_to_store(self, n, x);
    self.add(rows, ids != nullptr ? checked_array(ids, n, "ids") : nullptr, given.call());
  });
}

nearside_status nearside_index_upsert(FaissIndex* index, idx_t n, const void* x, const idx_t* ids,
                                      const nearside_call_options* options) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    const Options given(options);
    const Rows rows = given.rows_to_store(self, n, x);
    self.upsert(rows, checked_array(ids, n, "ids"), given.call());
  });
}

nearside_status nearside_index_search(const FaissIndex* index, idx_t n, const void* x, idx_t k, float* distances,
                                      idx_t* labels, const nearside_call_options* options) {
  return guarded_status([&] {
    const Index& self = unwrap_index(index);
    const Options given(options);
    const Search search = given.search(self, n, x, k, distances, labels);
    self.search(search, given.selection(n));
  });
}

nearside_status nearside_index_range_search(const FaissIndex* index, idx_t n, const void* x, float radius,
                                            FaissRangeSearchResult* result, const nearside_call_options* options) {
  return guarded_status([&] { range_search(unwrap_index(index), n, x, radius, result, Options(options)); });
}

nearside_status nearside_filter_new(nearside_filter** p_filter, const FaissIndex* index,
                                    const FaissIDSelector* selector) {
  return construct_status(p_filter, "p_filter", [&] {
    return new_holder<FilterHandle>(unwrap_index(index).prepare(*unwrap_selector(selector, "selector")));
  });
}

void nearside_filter_free(nearside_filter* filter) { destroy<FilterHandle>(filter, "filter"); }

nearside_status nearside_index_submit(const FaissIndex* index, idx_t n, const void* x, idx_t k, float* distances,
                                      idx_t* labels, const nearside_call_options* options,
                                      nearside_request** p_request) {
  return construct_status(p_request, "p_request", [&] {
    auto request = std::make_unique<RequestHandle>();
    request->index = unwrap_index(index).weak_from_this();
    submit(index, n, x, k, distances, labels, options,
           [outcome = request->outcome](nearside_status status, const Message& message) {
             outcome->status = status;
             outcome->message = message;
             outcome->finished.set();
           });
    return request.release();
  });
}

nearside_status nearside_index_submit_with_callback(const FaissIndex* index, idx_t n, const void* x, idx_t k,
                                                    float* distances, idx_t* labels,
                                                    const nearside_call_options* options,
                                                    nearside_search_callback callback, void* context) {
  return guarded_status([&] {
    require(callback != nullptr, "callback is NULL");
    const std::weak_ptr<const Index> searched = unwrap_index(index).weak_from_this();
    submit(index, n, x, k, distances, labels, options, [=](nearside_status status, const Message& message) {
      reporting_index = &searched;
      guarded([&] { callback(context, status, message.data()); });  // A C++ callback could throw.
      reporting_index = nullptr;
    });
  });
}

nearside_status nearside_request_poll(const nearside_request* request, int* p_finished) {
  return guarded_status([&] { pointee(p_finished, "p_finished") = unwrap_outcome(request).finished.is_set() ? 1 : 0; });
}

nearside_status nearside_request_wait(const nearside_request* request) {
  return guarded_status([&] {
    unwrap<RequestHandle>(request, "request").wait();
    const Outcome& outcome = unwrap_outcome(request);
    if (outcome.status != NEARSIDE_OK) fail(static_cast<Status>(outcome.status), outcome.message.data());
  });
}

void nearside_request_free(nearside_request* request) {
  const auto* handle = try_unwrap<RequestHandle>(request);
  if (handle != nullptr && guarded_status([&] { handle->wait(); }) != NEARSIDE_OK) return;
  destroy<RequestHandle>(request, "request");
}
