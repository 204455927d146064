#include "nearside/durable.h"

#include "c_api/support/arguments.hpp"
#include "c_api/support/handles.hpp"
#include "c_api/support/placement.hpp"
#include "core/durable/named_files.hpp"
#include "core/indexes/factory.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

/// With a `description`, make(backend, dim) gives the empty index that it stands for.
template <typename Make>
std::shared_ptr<Index> open_placed(const char* path, Holds holds, int d, const char* description, int device,
                                   FaissGpuResourcesProvider* resources, const nearside_call_options* options,
                                   Make make) {
  const Options given(options);
  given.call().check_deadline();
  OpenRequest request;
  request.path = &pointee(path, "path");
  request.holds = holds;
  request.dim = d == 0 && description == nullptr ? 0 : checked_dim(d);
  request.backend = make_backend(device, resources);
  request.options = given.long_call();
  request.check = [device](const std::shared_ptr<Index>& index) { placed_on(device, index); };
  if (description != nullptr) {
    request.model = placed_on(device, make(request.backend, request.dim));
  }
  return open_durable(request);
}

void write_checkpoint(const Index& index, const nearside_call_options* options) {
  const Options given(options);
  const InUse mark = index.mark_in_use();
  journal_of(index).checkpoint(given.long_call(), /*retake=*/false);
}

}  // namespace

nearside_status nearside_index_open_durable(FaissIndex** p_index, const char* path, int d, const char* description,
                                            FaissMetricType metric, int device, FaissGpuResourcesProvider* resources,
                                            const nearside_call_options* options) {
  const auto make = [&](const std::shared_ptr<Backend>& backend, int dim) {
    return make_index(parse_description(description, dim), backend, checked_metric(metric));
  };
  return guarded_status([&] {
    FaissIndex*& out = pointee(p_index, "p_index");
    out = new_index_handle(open_placed(path, Holds::floats, d, description, device, resources, options, make));
  });
}

nearside_status nearside_binary_index_open_durable(FaissIndexBinary** p_index, const char* path, int d,
                                                   const char* description, int device,
                                                   FaissGpuResourcesProvider* resources,
                                                   const nearside_call_options* options) {
  const auto make = [&](const std::shared_ptr<Backend>& backend, int dim) {
    return make_binary_index(description, backend, dim);
  };
  return guarded_status([&] {
    FaissIndexBinary*& out = pointee(p_index, "p_index");
    out = wrap<FaissIndexBinary>(
        new BinaryHandle(open_placed(path, Holds::bits, d, description, device, resources, options, make)));
  });
}

nearside_status nearside_index_checkpoint(FaissIndex* index, const nearside_call_options* options) {
  return guarded_status([&] { write_checkpoint(unwrap_index(index), options); });
}

nearside_status nearside_index_set_log_limit(FaissIndex* index, size_t bytes) {
  return guarded_status([&] { journal_of(unwrap_index(index)).set_log_limit(bytes); });
}

nearside_status nearside_index_close(FaissIndex* index) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    self.refuse_reentry();
    self.close_journal();
  });
}
