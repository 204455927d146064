// Decides how a search of stored codes runs. Host arithmetic alone: no choice here can change a result.
#pragma once

#include <optional>

#include "gpu/codes/code_search.hpp"
#include "gpu/device/card.hpp"
#include "gpu/select/staging.hpp"

namespace nearside::gpu {

/// None if tensor cores cannot read such codes as they are.
std::optional<CodeElement> element_of(const CodeFormat& format);

struct CodePlan {
  CodeElement element = CodeElement::f16;
  bool screened = false;  ///< If not, a batch is one query.
  uint32_t first_batch = 1;
  uint32_t batch = 1;
  uint32_t slices = 1;  ///< Blocks that rank or scan for one query.
};

/// None if the search of inverted lists is the better way, or if no good plan fits `room` bytes.
std::optional<CodePlan> plan_codes(const SearchShape& shape, CodeElement element, const Card& card, size_t room);

/// The scratch of one search.
struct CodeWorkspace {
  /// With a null `block`, only `bytes` means anything.
  CodeWorkspace(const SearchShape& shape, const CodePlan& plan, std::byte* block);

  size_t bytes = 0;
  Staging staging;
  CodeSearch search;  ///< Its sizes and scratch.
};

}  // namespace nearside::gpu
