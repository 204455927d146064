// Indexes and transforms in the file format of Faiss 1.15, which docs/faiss.md outlines.
#pragma once

#include <memory>

#include "core/files/input.hpp"
#include "core/files/output.hpp"
#include "core/quantize/transform.hpp"
#include "core/serving/index.hpp"

namespace nearside {

/// How deep records may lie: a layer for each transform that was prepended, and some for other wrappers.
inline constexpr int kMaxNesting = kMaxTransforms + 16;

/// The `search_type` of a PQ record whose searches apply its Hamming threshold.
inline constexpr int32_t kPolysemousSearch = 4;

/// Binary indexes have records of their own.
enum class Holds { floats, bits };

/// Rows go to the back end as they arrive. A kind that only the CPU has goes to its host.
std::shared_ptr<Index> read_index(Input& input, const std::shared_ptr<Backend>& backend, Holds holds);
/// Searches go on meanwhile, and changes wait.
void write_index(Output& output, const Index& index, Holds holds, const Deadline& deadline = {});

Transform read_transform(Input& input);
/// Passes over the record of a transform that is not used, whatever its dimensions.
void skip_transform(Input& input);
void write_transform(Output& output, const Transform& transform);

/// Refuses a record whose tag is not one of those that `wanted` may have, and says what it is if it can.
[[noreturn]] void refuse_tag(const Input& input, const std::string& tag, const char* wanted);

}  // namespace nearside
