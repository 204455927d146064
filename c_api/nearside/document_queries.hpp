#pragma once

#include "c_api/support/arguments.hpp"
#include "core/documents/document_search.hpp"
#include "nearside/documents.h"

namespace nearside::c_api {

/// A caller's queries, checked, as a search with no outputs.
documents::DocumentSearch document_search(const Index& index, const nearside_document_queries* queries, idx_t k,
                                          const Options& options);

}  // namespace nearside::c_api
