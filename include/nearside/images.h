/*
 * Images and samplers, for the texture units. An image counts against the device budget of its resources, under
 * NEARSIDE_PURPOSE_BUFFERS, and keeps them alive. Any thread may call, handles may be freed in any order, and a failed
 * call leaves its outputs as they were. A region that does not lie within its image is refused before any byte moves.
 */
#ifndef NEARSIDE_IMAGES_H
#define NEARSIDE_IMAGES_H

#include <stddef.h>
#include <stdint.h>

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The channels of a texel, in their order in memory. */
enum {
  NEARSIDE_ORDER_RGBA = 0,
  NEARSIDE_ORDER_R = 1,
  NEARSIDE_ORDER_RG = 2,
  NEARSIDE_ORDER_SRGBA = 3 /**< UNORM8 only. A sampler turns its colours into linear ones. */
};

/** The type of each channel. A sampler gives UNORM as floats from 0 to 1, SNORM from -1 to 1, and FLOAT16 as floats. */
enum {
  NEARSIDE_CHANNEL_UNORM8 = 0,
  NEARSIDE_CHANNEL_UNORM16 = 1,
  NEARSIDE_CHANNEL_SNORM8 = 2,
  NEARSIDE_CHANNEL_SNORM16 = 3,
  NEARSIDE_CHANNEL_UINT8 = 4,
  NEARSIDE_CHANNEL_UINT16 = 5,
  NEARSIDE_CHANNEL_UINT32 = 6,
  NEARSIDE_CHANNEL_INT8 = 7,
  NEARSIDE_CHANNEL_INT16 = 8,
  NEARSIDE_CHANNEL_INT32 = 9,
  NEARSIDE_CHANNEL_FLOAT16 = 10,
  NEARSIDE_CHANNEL_FLOAT32 = 11
};

typedef struct nearside_image_format {
  int32_t order; /**< A NEARSIDE_ORDER_* value. */
  int32_t type;  /**< A NEARSIDE_CHANNEL_* value. */
} nearside_image_format;

/** Lends the formats that `device` supports, for the life of the process. Each serves every kind of image. */
NEARSIDE_API nearside_status nearside_image_formats(FaissStandardGpuResources* resources, int device,
                                                    const nearside_image_format** p_formats, size_t* p_count);

/** Stores the bytes of one texel. It needs no GPU. */
NEARSIDE_API nearside_status nearside_image_item_size(const nearside_image_format* format, size_t* p_bytes);

typedef struct nearside_image nearside_image;

/**
 * Zero is the default of every field but `size` and `width`. Later versions add fields at the end; one that this
 * library does not know must be zero.
 */
typedef struct nearside_image_options {
  size_t size; /**< sizeof(nearside_image_options). */
  nearside_image_format format;
  int32_t device;
  int32_t levels; /**< Mip levels, where 0 counts as 1. Each halves the width, height and depth, down to 1. */
  size_t width;
  size_t height;    /**< 0 for a 1D image. */
  size_t depth;     /**< 0 unless the image is 3D. */
  size_t layers;    /**< Nonzero makes that many 1D or 2D layers. */
  size_t row_pitch; /**< For nearside_image_wrap(): the bytes from one row to the next. 0 means dense. */
} nearside_image_options;

/**
 * Allocates an image, which is not cleared. The budget counts its texels on all levels, and not CUDA's padding. The
 * memory never comes from the caller's allocator.
 */
NEARSIDE_API nearside_status nearside_image_new(nearside_image** p_image, FaissStandardGpuResources* resources,
                                                const nearside_image_options* options);

/**
 * Makes a 1D or 2D image of one level over the start of a device buffer, which it keeps alive; `options->device` is
 * ignored. The address and the row pitch must have the device's alignments for textures, which are 512 and 32 bytes on
 * current cards. Kernels read a 1D one with tex1Dfetch() and the default sampler, and write either through the buffer.
 */
NEARSIDE_API nearside_status nearside_image_wrap(nearside_image** p_image, const nearside_buffer* buffer,
                                                 const nearside_image_options* options);

/** Waits for the operations and launches that are queued on the image, and frees it. It accepts NULL. */
NEARSIDE_API void nearside_image_free(nearside_image* image);

/** The fields that nearside_image_options has too mean the same. */
typedef struct nearside_image_facts {
  size_t size; /**< sizeof(nearside_image_facts). */
  nearside_image_format format;
  int32_t device;
  int32_t levels;
  size_t width;
  size_t height;
  size_t depth;
  size_t layers;
  size_t row_pitch; /**< 0 unless the image lies over a buffer. */
  size_t item_bytes;
  size_t bytes; /**< Of the texels on all levels. */
  int32_t read_only;
} nearside_image_facts;

NEARSIDE_API nearside_status nearside_image_describe(const nearside_image* image, nearside_image_facts* facts);

/**
 * A box of texels, and its layout in the memory that it is copied to or from. Zero is the default of every field but
 * `size`, and NULL in place of the struct means all of level 0, laid out densely.
 */
typedef struct nearside_image_region {
  size_t size; /**< sizeof(nearside_image_region). */
  size_t level;
  size_t origin[3];   /**< In x, y and z. The layers of an image are its z, and a missing axis has length 1. */
  size_t extent[3];   /**< Each is at least 1, or else all are 0 for the rest of the level. */
  size_t row_pitch;   /**< The bytes from one row to the next. 0 means dense. */
  size_t slice_pitch; /**< The bytes from one z to the next. 0 means `row_pitch` times the rows. */
} nearside_image_region;

/**
 * Copies texels from `from`, which has `bytes` and may be any memory but another GPU's. Pinned, managed or device
 * memory must stay as it is until the operation has finished. A copy of ordinary memory is always complete on return.
 */
NEARSIDE_API nearside_status nearside_image_write(nearside_image* image, const nearside_image_region* region,
                                                  const void* from, size_t bytes, const nearside_order* order);

/** Copies texels to `to`, likewise. The bytes between its rows keep their values. */
NEARSIDE_API nearside_status nearside_image_read(const nearside_image* image, const nearside_image_region* region,
                                                 void* to, size_t bytes, const nearside_order* order);

/** nearside_image_write() from `offset` in a buffer, which may be freed while the operation is queued. */
NEARSIDE_API nearside_status nearside_image_copy_from_buffer(nearside_image* image, const nearside_image_region* region,
                                                             const nearside_buffer* buffer, size_t offset,
                                                             const nearside_order* order);

/** nearside_image_read() to `offset` in a buffer, likewise. */
NEARSIDE_API nearside_status nearside_image_copy_to_buffer(const nearside_image* image,
                                                           const nearside_image_region* region, nearside_buffer* buffer,
                                                           size_t offset, const nearside_order* order);

/**
 * Copies between images of any kinds that have one format and one GPU. The extent of `to_region` is that of
 * `from_region`, or all 0 to mean the same. Regions that overlap are refused, and the pitches are not used.
 */
NEARSIDE_API nearside_status nearside_image_copy(nearside_image* to, const nearside_image_region* to_region,
                                                 const nearside_image* from, const nearside_image_region* from_region,
                                                 const nearside_order* order);

/** Sets each texel of the region to the `item_bytes` at `item`, in host memory, which are copied. */
NEARSIDE_API nearside_status nearside_image_fill(nearside_image* image, const nearside_image_region* region,
                                                 const void* item, size_t item_bytes, const nearside_order* order);

/**
 * Gives the host a copy of the region, in pinned memory within that budget and with the region's pitches. `access` is a
 * NEARSIDE_MAP_* value. It is complete on return. A mapping that is never unmapped goes with the image, and is not
 * written back.
 */
NEARSIDE_API nearside_status nearside_image_map(nearside_image* image, const nearside_image_region* region, int access,
                                                const nearside_order* order, void** p_host);

/** Ends a mapping and writes it back if it was writable. It is complete on return; if it fails the mapping stays. */
NEARSIDE_API nearside_status nearside_image_unmap(nearside_image* image, void* host, const nearside_order* order);

/** How a kernel reads an image. It serves any image, and its few bytes count against the host budget. */
typedef struct nearside_sampler nearside_sampler;

/** What lies outside an image. */
enum {
  NEARSIDE_ADDRESS_CLAMP_TO_EDGE = 0,
  NEARSIDE_ADDRESS_BORDER = 1, /**< Zeros. */
  NEARSIDE_ADDRESS_REPEAT = 2, /**< This and the next need normalised coordinates. */
  NEARSIDE_ADDRESS_MIRROR = 3
};

/** Linear filtering has weights of 8 bits, and is not for the UINT and INT types. */
enum { NEARSIDE_FILTER_NEAREST = 0, NEARSIDE_FILTER_LINEAR = 1 };

/** With NONE only level 0 is read. The others need normalised coordinates. */
enum { NEARSIDE_MIP_NONE = 0, NEARSIDE_MIP_NEAREST = 1, NEARSIDE_MIP_LINEAR = 2 };

/** Zero is the default of every field but `size`, and NULL in place of the struct means all defaults. */
typedef struct nearside_sampler_options {
  size_t size;        /**< sizeof(nearside_sampler_options). */
  int32_t normalized; /**< Nonzero makes coordinates run from 0 to 1. Otherwise texel i has its centre at i + 0.5. */
  int32_t addressing; /**< A NEARSIDE_ADDRESS_* value. */
  int32_t filter;     /**< A NEARSIDE_FILTER_* value. */
  int32_t mip_filter; /**< A NEARSIDE_MIP_* value. */
} nearside_sampler_options;

NEARSIDE_API nearside_status nearside_sampler_new(nearside_sampler** p_sampler, FaissStandardGpuResources* resources,
                                                  const nearside_sampler_options* options);

NEARSIDE_API nearside_status nearside_sampler_describe(const nearside_sampler* sampler,
                                                       nearside_sampler_options* options);

/** It accepts NULL. */
NEARSIDE_API void nearside_sampler_free(nearside_sampler* sampler);

/**
 * Makes the argument for a kernel's cudaTextureObject_t, which reads the image through the sampler; NULL means the
 * default one. It is valid until the image is freed. Its `value` points to the texture object, which kernels that the
 * caller launches itself may use too. A layered image that has mip levels, or is OpenGL's, needs normalised
 * coordinates.
 */
NEARSIDE_API nearside_status nearside_image_texture_argument(const nearside_image* image,
                                                             const nearside_sampler* sampler,
                                                             nearside_argument* p_argument);

/** Likewise for a cudaSurfaceObject_t, which writes and reads one level's texels as they are stored. */
NEARSIDE_API nearside_status nearside_image_surface_argument(nearside_image* image, size_t level,
                                                             nearside_argument* p_argument);

#ifdef __cplusplus
}
#endif

#endif
