#include "core/factory.hpp"

#include <string>
#include <utility>

namespace nearside {
namespace {

constexpr size_t kMostQuoted = 200;

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Takes `name` and its comma from either end.
bool take_wrapper(std::string_view& text, const std::string& name) {
  if (take_prefix(text, name + ",")) return true;
  if (!text.ends_with("," + name)) return false;
  text.remove_suffix(name.size() + 1);
  return true;
}

}  // namespace

Recipe parse_description(std::string_view description) {
  Recipe recipe;
  std::string_view rest = description;
  if (take_wrapper(rest, "IDMap2")) {
    recipe.id_map = IdMap::Variant::searchable;
  } else if (take_wrapper(rest, "IDMap")) {
    recipe.id_map = IdMap::Variant::plain;
  }
  if (take_prefix(rest, "L2norm,") || take_prefix(rest, "L2Norm,")) recipe.flat = Flat::Variant::unit_length;
  if (rest != "Flat") {
    fail(Status::unsupported, "description \"", description.substr(0, kMostQuoted),
         R"(" is not supported; use "Flat" or "L2norm,Flat", alone or after "IDMap," or "IDMap2,")");
  }
  return recipe;
}

std::shared_ptr<Index> make_index(const Recipe& recipe, std::shared_ptr<Backend> backend, int dim, Metric metric) {
  auto index = std::make_shared<Index>(std::make_unique<Flat>(std::move(backend), dim, metric, recipe.flat));
  if (!recipe.id_map) return index;
  return std::make_shared<Index>(std::make_unique<IdMap>(index, *recipe.id_map));
}

}  // namespace nearside
