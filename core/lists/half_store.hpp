#pragma once

#include "core/backend/backend.hpp"

namespace nearside {

/// A store whose element is float32 or float16. The second throws UnfitValue for a value that it cannot hold.
std::unique_ptr<RowStore> make_row_store(const std::shared_ptr<Backend>& backend, int dim, Metric metric,
                                         Element element);
Footprint row_store_footprint(const Backend& backend, int dim, Metric metric, Element element, int64_t rows);

}  // namespace nearside
