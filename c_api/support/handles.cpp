#include "c_api/support/handles.hpp"

#include <algorithm>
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

IndexHandle::~IndexHandle() {
  // A submitted search may keep the index for longer. A wrapper that was refused still has its inner handle's.
  if (index && (inner == nullptr || inner->index != index)) index->close_journal();
  if (!owns_inner) return;
  delete inner;
  for (const IndexHandle* member : members) delete member;
  for (const TransformHandle* transform : transforms) delete transform;
}

BinaryHandle::BinaryHandle(std::shared_ptr<Index> whole) : index(std::move(whole)) {
  if (const Ivf* ivf = layer_of<Ivf>(*index)) quantizer = new BinaryHandle(ivf->quantizer());
}

BinaryHandle::~BinaryHandle() {
  if (owns_quantizer) delete quantizer;
}

ParametersHandle::ParametersHandle(const FaissIDSelector* sel)
    : given(sel), selector(sel != nullptr ? unwrap_selector(sel, "sel") : nullptr) {}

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
