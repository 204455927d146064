#pragma once

#include "core/indexes/ivf.hpp"

namespace nearside {

/// A predicate for the rows that faiss_IndexIVF_copy_subset_to() copies. The index must be trained.
Ivf::Wanted subset_of(const Ivf& ivf, int type, int64_t a1, int64_t a2);

}  // namespace nearside
