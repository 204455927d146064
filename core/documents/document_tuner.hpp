#pragma once

#include "core/documents/document_search.hpp"
#include "core/indexes/tuner.hpp"

namespace nearside::documents {

/// The least nprobe or efSearch with which a search finds the share `recall` of the best documents, or else the most.
/// Those are the best of `exact`, or if that is null by the index's own rows. The search has no outputs, and the
/// index's settings are left alone.
Tuning tune_documents(const Index& index, DocumentSearch search, double recall, const Index* exact);

}  // namespace nearside::documents
