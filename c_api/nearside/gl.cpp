#include "nearside/gl.h"

#include "c_api/support/image_handles.hpp"
#include "gpu/images/gl_object.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

static_assert(NEARSIDE_GL_RENDERBUFFER == static_cast<int>(gpu::GlKind::renderbuffer));

using GlHandle = Holder<Kind::gl_object, gpu::GlObject>;

std::vector<gpu::GlObject*> unwrap_gl_objects(nearside_gl_object* const* objects, size_t count) {
  require(objects != nullptr, "objects is NULL");
  std::vector<gpu::GlObject*> found(checked_range(count, 1, 65'536, "count"));
  for (size_t i = 0; i < count; ++i) found[i] = &unwrap<GlHandle>(objects[i], "an entry of objects").value;
  return found;
}

}  // namespace

nearside_status nearside_gl_current_device(FaissStandardGpuResources* resources, int* p_device) {
  return guarded_status([&] { pointee(p_device, "p_device") = gpu::current_gl_device(*unwrap_resources(resources)); });
}

nearside_status nearside_gl_register(nearside_gl_object** p_object, FaissStandardGpuResources* resources,
                                     const nearside_gl_options* options) {
  return construct_status(p_object, "p_object", [&] {
    const nearside_gl_options given = read_sized(&pointee(options, "options"), "options");
    const auto kind = static_cast<gpu::GlKind>(checked_range(given.kind, 0, NEARSIDE_GL_RENDERBUFFER, "options.kind"));
    const gpu::GlSource source{
        kind, given.name, kind == gpu::GlKind::texture && given.target == 0 ? gpu::kGlTexture2d : given.target,
        static_cast<size_t>(std::max(checked_range(given.levels, 0, 32, "options.levels"), 1)), given.read_only != 0};
    return new_holder<GlHandle>(unwrap_resources(resources), given.device, source,
                                checked_format(given.format, "options.format"));
  });
}

void nearside_gl_free(nearside_gl_object* object) { destroy<GlHandle>(object, "object"); }

nearside_status nearside_gl_describe(const nearside_gl_object* object, nearside_gl_options* options, int* p_acquired) {
  return guarded_status([&] {
    const gpu::GlObject& self = unwrap<GlHandle>(object, "object").value;
    if (options != nullptr) {
      const auto& [kind, name, target, levels, read_only] = self.source();
      const size_t size = size_to_fill(options, "options");
      *options = {size,
                  static_cast<int32_t>(kind),
                  name,
                  target,
                  static_cast<int32_t>(levels),
                  public_format(self.format()),
                  self.device(),
                  read_only ? 1 : 0};
    }
    if (p_acquired != nullptr) *p_acquired = self.is_acquired() ? 1 : 0;
  });
}

nearside_status nearside_gl_acquire(nearside_gl_object* const* objects, size_t count, const nearside_order* order) {
  return guarded_status([&] {
    in_order(order,
             [&](const gpu::Order& when) { return gpu::GlObject::acquire(unwrap_gl_objects(objects, count), when); });
  });
}

nearside_status nearside_gl_release(nearside_gl_object* const* objects, size_t count, const nearside_order* order) {
  return guarded_status([&] {
    in_order(order,
             [&](const gpu::Order& when) { return gpu::GlObject::release(unwrap_gl_objects(objects, count), when); });
  });
}

nearside_status nearside_gl_buffer(nearside_buffer** p_buffer, const nearside_gl_object* object) {
  return construct_status(p_buffer, "p_buffer",
                          [&] { return new_holder<BufferHandle>(unwrap<GlHandle>(object, "object").value.buffer()); });
}

nearside_status nearside_gl_image(nearside_image** p_image, const nearside_gl_object* object) {
  return construct_status(p_image, "p_image",
                          [&] { return new_holder<ImageHandle>(unwrap<GlHandle>(object, "object").value.image()); });
}
