#pragma once

#include "gpu/device/gpu.hpp"
#include "gpu/documents/document_kernels.hpp"

namespace nearside::gpu {

/// Sorts documents by length, longest first, and returns the marks of the tiles that their bundles fill, and a spare.
std::vector<TileMarks> plan_bundles(std::span<const uint32_t> starts, std::vector<uint32_t>& documents);

/// The int8 tiles of some documents, in bundles, coded about one centre.
class BundleScreen final : public DocumentScreen {
 public:
  /// As DocumentOperations::make_screen().
  BundleScreen(Gpu& gpu, const DocumentRows& rows, const DocumentTable& table, std::span<const uint32_t> starts,
               std::vector<uint32_t> documents, const CallOptions& options);

  /// Its tiles have codes, but no rows.
  const StoreView& store() const { return store_; }
  const Bundles& bundles() const { return bundles_; }

 private:
  std::optional<DeviceMemory> memory_;
  StoreView store_;
  Bundles bundles_;
};

}  // namespace nearside::gpu
