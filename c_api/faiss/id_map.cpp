#include "core/indexes/id_map.hpp"
#include "c_api/support/arguments.hpp"
#include "faiss/c_api/MetaIndexes_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

constexpr IdMap::Variant kMap = IdMap::Variant::plain;
constexpr IdMap::Variant kMap2 = IdMap::Variant::searchable;

/// An IDMap2 is also an IDMap.
bool is_a(IdMap::Variant variant, const FaissIndex* index) {
  const auto* map = engine_as<IdMap>(index);
  return map != nullptr && (variant == kMap || map->variant() == kMap2);
}

IndexHandle& unwrap_map(IdMap::Variant variant, const FaissIndex* index) {
  auto& handle = unwrap<IndexHandle>(index, "index");
  require(is_a(variant, index), "index is not an ", variant == kMap ? "IDMap" : "IDMap2");
  return handle;
}

int new_map(IdMap::Variant variant, FaissIndex** p_index, FaissIndex* index) {
  return construct(p_index, "p_index", [&] {
    auto& inner = unwrap<IndexHandle>(index, "index");
    auto wrapper = std::make_shared<Index>(std::make_unique<IdMap>(inner.index, variant));
    return new IndexHandle(std::move(wrapper), inner);
  });
}

int own_fields_of(IdMap::Variant variant, const FaissIndex* index) {
  return guarded_value([&] { return unwrap_map(variant, index).owns_inner ? 1 : 0; });
}

void set_own_fields(IdMap::Variant variant, FaissIndex* index, int own_fields) {
  guarded([&] { unwrap_map(variant, index).owns_inner = own_fields != 0; });
}

FaissIndex* sub_index(IdMap::Variant variant, FaissIndex* index) {
  return guarded_value([&] { return wrap<FaissIndex>(unwrap_map(variant, index).inner); });
}

void lend_ids(IdMap::Variant variant, FaissIndex* index, idx_t** p_id_map, size_t* p_size) {
  lend_array(p_id_map, "p_id_map", p_size, [&] {
    Index& self = *unwrap_map(variant, index).index;
    // The array has gaps until it is compacted, and a removal by another thread may open more.
    for (std::optional<std::span<idx_t>> ids;;) {
      self.compact();
      self.read([&](const Engine& engine) {
        if (engine.ids().keys().dead() == 0) ids = static_cast<const IdMap&>(engine).lend_ids();
      });
      if (ids) return *ids;
    }
  });
}

}  // namespace

int faiss_IndexIDMap_new(FaissIndexIDMap** p_index, FaissIndex* index) { return new_map(kMap, p_index, index); }
int faiss_IndexIDMap2_new(FaissIndexIDMap2** p_index, FaissIndex* index) { return new_map(kMap2, p_index, index); }

FaissIndexIDMap* faiss_IndexIDMap_cast(FaissIndex* index) { return is_a(kMap, index) ? index : nullptr; }
FaissIndexIDMap2* faiss_IndexIDMap2_cast(FaissIndex* index) { return is_a(kMap2, index) ? index : nullptr; }

int faiss_IndexIDMap_own_fields(const FaissIndexIDMap* index) { return own_fields_of(kMap, index); }
int faiss_IndexIDMap2_own_fields(const FaissIndexIDMap2* index) { return own_fields_of(kMap2, index); }

void faiss_IndexIDMap_set_own_fields(FaissIndexIDMap* index, int own_fields) {
  set_own_fields(kMap, index, own_fields);
}

void faiss_IndexIDMap2_set_own_fields(FaissIndexIDMap2* index, int own_fields) {
  set_own_fields(kMap2, index, own_fields);
}

FaissIndex* faiss_IndexIDMap_sub_index(FaissIndexIDMap* index) { return sub_index(kMap, index); }
FaissIndex* faiss_IndexIDMap2_sub_index(FaissIndexIDMap2* index) { return sub_index(kMap2, index); }

void faiss_IndexIDMap_id_map(FaissIndexIDMap* index, idx_t** p_id_map, size_t* p_size) {
  lend_ids(kMap, index, p_id_map, p_size);
}

void faiss_IndexIDMap2_id_map(FaissIndexIDMap2* index, idx_t** p_id_map, size_t* p_size) {
  lend_ids(kMap2, index, p_id_map, p_size);
}

int faiss_IndexIDMap2_construct_rev_map(FaissIndexIDMap2* index) {
  return guarded(
      [&] { unwrap_map(kMap2, index).index->write([](Engine& engine) { static_cast<IdMap&>(engine).reload_ids(); }); });
}
