// Indexes and transforms in the file format of Faiss 1.15, which docs/faiss.md outlines.
#pragma once

#include <memory>

#include "core/io/input.hpp"
#include "core/io/mapping.hpp"
#include "core/io/output.hpp"
#include "core/quantize/transform.hpp"
#include "core/serving/index.hpp"

namespace nearside {

/// The deepest nesting of records: a layer for each transform that was prepended, and some for other wrappers.
inline constexpr int kMaxNesting = kMaxTransforms + 16;

/// The `search_type` of a PQ record whose searches apply its Hamming threshold.
inline constexpr int32_t kPolysemousSearch = 4;

/// Whether a file holds a float or a binary index, which have different records.
enum class Holds { floats, bits };

/// The file that an Input reads, if it is loaded by its name.
struct Origin {
  Path path;
  bool lists_beside = false;  ///< Whether a separate file of lists is in its folder, whatever its name says.
  std::shared_ptr<const Mapping> mapping;  ///< If set, the rows of Flat and IVF indexes stay there. Only for the CPU.
  bool read_only = false;                  ///< Whether an index with mapped rows refuses to change them.
  bool maps_rerank = false;  ///< Whether the rows that re-rank stay in the mapping, and no others. For any device.
  bool has_trailer = false;  ///< Whether the mapping ends with one, and so was written by this library.
};

/// Rows go to the back end as they arrive. A CPU-only index goes to backend->host().
std::shared_ptr<Index> read_index(Input& input, const std::shared_ptr<Backend>& backend, Holds holds,
                                  const Origin& origin = {});
/// Writes the index as of its last change, with no dead rows. It neither waits for a change nor delays one.
void write_index(Output& output, const Index& index, Holds holds);
void write_index(Output& output, const Engine& snapshot, Holds holds);

Transform read_transform(Input& input);
/// Passes over the record of a transform that is not used, whatever its dimensions.
void skip_transform(Input& input);
void write_transform(Output& output, const Transform& transform);

/// Throws for a fourcc `tag` that is not valid for `wanted`, naming the record or file type if it is known.
[[noreturn]] void refuse_tag(const Input& input, const std::string& tag, const char* wanted);

}  // namespace nearside
