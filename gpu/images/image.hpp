#pragma once

#include <map>

#include "gpu/buffers/transfer.hpp"
#include "gpu/runtime/graphics.hpp"

namespace nearside::gpu {

/// A box of texels in one level. An extent of all zeros means the rest of the level.
struct ImageBox {
  size_t level = 0;
  Xyz origin{};
  Xyz extent{};
};

/// How a box lies in ordinary rows. 0 means dense.
struct Pitches {
  size_t row = 0;
  size_t slice = 0;
};

/// A way to read any image, which is counted in the host budget.
class Sampler {
 public:
  /// Refuses what the texture units cannot do.
  Sampler(const Resources& resources, const Sampling& sampling);
  const Sampling& sampling() const { return sampling_; }

 private:
  Sampling sampling_;
  Charge charge_;
};

/// Texels in a CUDA array or over a buffer. Thread-safe. It may be destroyed wherever an Allocation may.
class Image {
 public:
  static std::shared_ptr<Image> make(const std::shared_ptr<Resources>& resources, int device, const ImageFormat& format,
                                     const ImageShape& shape);
  static std::shared_ptr<Image> over(const Region& buffer, const ImageFormat& format, const ImageShape& shape,
                                     size_t row_pitch);

  /// `memory` keeps the array alive. With no array it holds the rows.
  Image(Region memory, ArrayHandle array, const ImageFormat& format, const ImageShape& shape, size_t row_pitch = 0);
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image() { destroy_objects(); }

  /// What operations are ordered by. It has no bytes unless the image lies over a buffer.
  const Region& memory() const { return memory_; }
  const ImageFormat& format() const { return format_; }
  const ImageShape& shape() const { return shape_; }
  /// 0 for an array.
  size_t row_pitch() const { return row_pitch_; }
  size_t bytes() const;

  /// The box with its extent filled in. Refuses one that is not inside; `name` is the caller's for it.
  ImageBox checked(ImageBox box, const char* name) const;
  /// The box must be checked.
  Texels texels(const ImageBox& box) const;

  /// Each is made at its first use, and its address is fixed for the life of the image.
  const uint64_t& texture(const Sampling& sampling);
  const uint64_t& surface(size_t level);
  /// Waits for the queued work, and destroys those objects. Nothing may use the image afterwards.
  void destroy_objects() noexcept;

  struct Mapping {
    ImageBox box;
    Pitches pitches;
    bool writes;
    Region host;
  };
  std::mutex mappings_mutex;
  std::list<Mapping> mappings;

 private:
  template <typename Key, typename Create>
  const uint64_t& find_or_create(std::map<Key, uint64_t>& objects, const Key& key, const Create& create);

  Region memory_;
  ArrayHandle array_;
  std::vector<void*> levels_;
  ImageFormat format_;
  ImageShape shape_;
  size_t row_pitch_;

  std::mutex mutex_;
  Graphics* graphics_ = nullptr;  ///< Set while there are objects to destroy.
  std::map<Sampling, uint64_t> textures_;
  std::map<size_t, uint64_t> surfaces_;
};

}  // namespace nearside::gpu
