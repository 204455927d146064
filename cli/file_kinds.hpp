// Recognises file types that are mistaken for an array file.
#pragma once

#include <string>

#include "cli/input_file.hpp"

namespace nearside::cli {

/// The file's type by its magic bytes, with advice for the user. Empty if the type is unknown.
std::string kind_of(const InputFile& file);

}  // namespace nearside::cli
