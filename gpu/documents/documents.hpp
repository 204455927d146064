#pragma once

#include "core/backend/documents.hpp"
#include "gpu/device/gpu.hpp"

namespace nearside::gpu {

std::unique_ptr<DocumentOperations> make_document_operations(Gpu& gpu);

}  // namespace nearside::gpu
