// From an index back to its description and its settings: the reverse of the factory.
#pragma once

#include <optional>
#include <string>

#include "core/serving/engine.hpp"

namespace nearside {

/// Takes a snapshot. Throws unsupported if a part of it has no name.
std::string description_of(const Engine& engine);

/// By its name in Faiss, from the outermost layer that has it. It needs no lock.
std::optional<double> setting_of(const Engine& engine, std::string_view name);

}  // namespace nearside
