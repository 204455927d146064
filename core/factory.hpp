// Descriptions of indexes, such as "IDMap2,L2norm,Flat".
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "core/flat.hpp"
#include "core/id_map.hpp"
#include "core/index.hpp"

namespace nearside {

struct Recipe {
  Flat::Variant flat = Flat::Variant::plain;
  std::optional<IdMap::Variant> id_map;
};

/// Throws unsupported for a description that it does not know.
Recipe parse_description(std::string_view description);

std::shared_ptr<Index> make_index(const Recipe& recipe, std::shared_ptr<Backend> backend, int dim, Metric metric);

}  // namespace nearside
