#pragma once

#include "core/indexes/ivf.hpp"

namespace nearside {

/// The rows of a trained index that faiss_IndexIVF_copy_subset_to() takes for these arguments.
Ivf::Wanted subset_of(const Ivf& ivf, int type, int64_t a1, int64_t a2);

}  // namespace nearside
