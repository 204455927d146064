// Importing and exporting Arrow arrays.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/backend/backend.hpp"
#include "gpu/buffers/transfer.hpp"
#include "nearside/arrow_abi.h"

namespace nearside::c_api {

/// An array's buffers, from its format string. The first is a validity bitmap, except for the null type.
struct ArrowLayout {
  enum class Form { null, bits, values, bytes, list, fixed_list, fields };
  Form form;
  int64_t width = 0;  ///< Bytes of a value or an offset, or elements of a fixed-size list.

  /// Throws unsupported, naming the column.
  static ArrowLayout of(std::string_view format, std::string_view column);
  int64_t buffer_count() const {
    if (form == Form::null) return 0;
    if (form == Form::fields || form == Form::fixed_list) return 1;
    return form == Form::bytes ? 3 : 2;
  }
};

/// A range of the elements of a validated array.
struct ArrowSlice {
  /// `start` does not include the array's own offset.
  ArrowSlice(const ArrowSchema* of, const ArrowArray* in, int64_t start, std::optional<int64_t> count);

  /// The matching range of a child of a struct or a fixed-size list.
  ArrowSlice child(int64_t number) const {
    return {schema->children[number], array->children[number], first * layout.width, length * layout.width};
  }
  /// The address of byte `offset` in buffer `number`. Throws if the buffer is null, unless `bytes` is 0.
  const std::byte* buffer(int number, int64_t offset, int64_t bytes) const {
    if (bytes == 0) return nullptr;
    require(array->buffers[number] != nullptr, "buffer ", number, " of column \"", name, "\" is NULL");
    return static_cast<const std::byte*>(array->buffers[number]) + offset;
  }
  bool may_have_nulls() const {
    return layout.buffer_count() > 0 && array->null_count != 0 && array->buffers[0] != nullptr;
  }

  const ArrowSchema* schema;
  const ArrowArray* array;
  std::string_view name;
  ArrowLayout layout;
  int64_t first;  ///< The index of the first element in the buffers.
  int64_t length;
};

/// A caller's record batch, with the means to read its memory on any device.
class ArrowBatch {
 public:
  /// `resources`, which may be null, wait for its event. `host` is a back end on the CPU, which reads CUDA memory after
  /// the work on `stream`, or else on its default streams.
  ArrowBatch(const ArrowSchema* schema, const ArrowDeviceArray* batch, std::shared_ptr<gpu::Resources> resources,
             std::shared_ptr<Backend> host, std::optional<gpu::Stream> stream);

  const ArrowSlice& rows() const { return rows_; }
  /// Whether it is managed memory, or device memory of that GPU.
  bool is_on(int device) const {
    return type_ == ARROW_DEVICE_CUDA_MANAGED || (type_ == ARROW_DEVICE_CUDA && device_ == device);
  }
  /// Its sync event, or null.
  const gpu::PointPtr& ready() const { return ready_; }
  /// Copies to the host. Every fetch waits for the sync event and for the stream.
  void fetch(void* to, const std::byte* from, size_t bytes) const;
  /// The slice's bits of a bitmap, shifted to start at bit 0.
  std::vector<uint8_t> fetch_bits(const ArrowSlice& slice, int buffer) const;

 private:
  ArrowSlice rows_;
  std::shared_ptr<Backend> host_;
  std::optional<gpu::Stream> stream_;
  ArrowDeviceType type_;
  int device_ = 0;
  gpu::PointPtr ready_;
};

/// An array with its type, at offset 0.
struct ArrowColumn {
  std::string format;
  std::string name;
  std::string metadata = {};
  int64_t flags = 0;
  int64_t length = 0;
  int64_t null_count = 0;
  std::vector<const void*> buffers = {};
  std::vector<ArrowColumn> children = {};
  std::vector<ArrowColumn> dictionary = {};  ///< One or none.
};

/// Fills both outputs or neither. Each array, also a child that is moved out, holds `memory` and `ready`.
void export_batch(const ArrowColumn& batch, const gpu::Whereabouts& where, const std::shared_ptr<const void>& memory,
                  const gpu::PointPtr& ready, ArrowSchema& schema, ArrowDeviceArray& array);

gpu::Region pack_batch(const ArrowBatch& batch, const std::shared_ptr<gpu::Resources>& resources,
                       const gpu::Whereabouts& where);
ArrowColumn unpack_batch(const gpu::Region& packed);

}  // namespace nearside::c_api
