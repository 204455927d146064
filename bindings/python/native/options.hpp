#pragma once

#include "calls.hpp"

namespace nearside::python {

/// The options of one call, with the Python objects that they point to.
struct Options {
  /// Runs a function whose last parameter is the options. An exception of the progress callback cancels it.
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
    int status = 0;
    without_gil([&] { status = function(arguments..., &options); });
    if (raised) std::rethrow_exception(std::exchange(raised, nullptr));
    if (status != 0) raise_last_error();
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
