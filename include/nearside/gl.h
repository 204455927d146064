/*
 * Sharing OpenGL's buffers, textures and renderbuffers, with no copy. The library does not link to OpenGL. To register,
 * acquire, release or free an object, its EGL or GLX context must be current on the calling thread; with none the call
 * gets NEARSIDE_INVALID_ARGUMENT. A failed call leaves its outputs as they were.
 */
#ifndef NEARSIDE_GL_H
#define NEARSIDE_GL_H

#include <stddef.h>
#include <stdint.h>

#include "images.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Stores the GPU that runs the calling thread's OpenGL context. One that is not CUDA's gets NEARSIDE_NO_DEVICE. */
NEARSIDE_API nearside_status nearside_gl_current_device(FaissStandardGpuResources* resources, int* p_device);

/** A registered object. Its memory is OpenGL's, so only the handle's few bytes count, against the host budget. */
typedef struct nearside_gl_object nearside_gl_object;

enum { NEARSIDE_GL_BUFFER = 0, NEARSIDE_GL_TEXTURE = 1, NEARSIDE_GL_RENDERBUFFER = 2 };

/**
 * Zero is the default of every field but `size` and `name`. Later versions add fields at the end; one that this library
 * does not know must be zero.
 */
typedef struct nearside_gl_options {
  size_t size;   /**< sizeof(nearside_gl_options). */
  int32_t kind;  /**< A NEARSIDE_GL_* value. */
  uint32_t name; /**< OpenGL's name of the object, which already has its storage. */

  /**
   * For a texture: GL_TEXTURE_2D, which 0 means too, GL_TEXTURE_RECTANGLE, GL_TEXTURE_3D, GL_TEXTURE_2D_ARRAY, or a
   * face such as GL_TEXTURE_CUBE_MAP_POSITIVE_X.
   */
  uint32_t target;
  int32_t levels; /**< How many of a texture's mip levels to share, where 0 counts as 1. A face shares one. */

  /**
   * That of a texture or renderbuffer, since CUDA cannot tell GL_RGBA8 from GL_RGBA8UI. It is checked against the
   * storage when the object is acquired.
   */
  nearside_image_format format;
  int32_t device;    /**< The GPU of the OpenGL context. */
  int32_t read_only; /**< Nonzero refuses the operations that would write. */
} nearside_gl_options;

/** Free the handle before OpenGL deletes the object or gives it new storage. */
NEARSIDE_API nearside_status nearside_gl_register(nearside_gl_object** p_object, FaissStandardGpuResources* resources,
                                                  const nearside_gl_options* options);

/**
 * Waits for the work on the object, releases it if it is acquired, and unregisters it. With no OpenGL context current,
 * CUDA's registration stays until the process ends. It accepts NULL.
 */
NEARSIDE_API void nearside_gl_free(nearside_gl_object* object);

/** Stores what the object was registered with, and whether it is acquired. Either output may be NULL. */
NEARSIDE_API nearside_status nearside_gl_describe(const nearside_gl_object* object, nearside_gl_options* options,
                                                  int* p_acquired);

/**
 * Takes `count` distinct objects of one resources object and GPU from OpenGL, all or none. The operation follows the
 * OpenGL commands issued so far, and this library's operations on the objects follow it, on any stream. OpenGL must not
 * touch them until they are released.
 */
NEARSIDE_API nearside_status nearside_gl_acquire(nearside_gl_object* const* objects, size_t count,
                                                 const nearside_order* order);

/**
 * Gives objects back, after the operations and launches that were given their buffers or images. Later OpenGL commands
 * follow it. Work that was given a bare address, such as a search, is the caller's to order.
 */
NEARSIDE_API nearside_status nearside_gl_release(nearside_gl_object* const* objects, size_t count,
                                                 const nearside_order* order);

/**
 * Makes a buffer of an acquired buffer object. Once that is released, every use of this buffer, and of what was made
 * from it, gets NEARSIDE_INVALID_ARGUMENT: each acquisition may have another address. It must still be freed.
 */
NEARSIDE_API nearside_status nearside_gl_buffer(nearside_buffer** p_buffer, const nearside_gl_object* object);

/** Makes an image of an acquired texture or renderbuffer, likewise. Row 0 is OpenGL's bottom row. */
NEARSIDE_API nearside_status nearside_gl_image(nearside_image** p_image, const nearside_gl_object* object);

#ifdef __cplusplus
}
#endif

#endif
