#include "c_api/support/handles.hpp"

#include <numeric>

#include "core/groups/group.hpp"
#include "core/indexes/ivf.hpp"

namespace nearside::c_api {

IndexHandle::IndexHandle(std::shared_ptr<Index> whole) : index(std::move(whole)) {
  const auto* ivf = dynamic_cast<const Ivf*>(&index->engine());
  if (std::shared_ptr<Index> wrapped = ivf != nullptr ? ivf->quantizer() : index->engine().inner()) {
    inner = new IndexHandle(std::move(wrapped));
    owns_inner = true;
  } else if (const auto* group = dynamic_cast<const Group*>(&index->engine())) {
    std::vector<std::unique_ptr<IndexHandle>> made;
    for (const auto& member : group->members()) made.push_back(std::make_unique<IndexHandle>(member));
    members.reserve(made.size());
    for (auto& member : made) members.push_back(member.release());
    owns_inner = !members.empty();
  }
}

BinaryHandle::BinaryHandle(std::shared_ptr<Index> whole) : index(std::move(whole)) {
  if (const auto* ivf = dynamic_cast<const Ivf*>(&index->engine())) quantizer = new BinaryHandle(ivf->quantizer());
}

void RangeResultHandle::fill(RangeHits hits) {
  // Go and Rust make slices of these, which may be empty but not null.
  hits.labels.reserve(1);
  hits.distances.reserve(1);
  hits.counts.resize(queries + 1);
  limits.resize(queries + 1);
  std::exclusive_scan(hits.counts.begin(), hits.counts.end(), limits.begin(), size_t{0});
  labels = std::move(hits.labels);
  distances = std::move(hits.distances);
  filled = true;
}

}  // namespace nearside::c_api
