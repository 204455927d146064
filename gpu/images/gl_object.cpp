#include "gpu/images/gl_object.hpp"

namespace nearside::gpu {
namespace {

void require_gl_context(Graphics& graphics) {
  require(graphics.has_gl_context(), "no OpenGL context is current on this thread");
}

void check_source(const GlSource& source) {
  require(source.name != 0, "options.name is 0; it must name an OpenGL object");
  const uint32_t target = source.target;
  const bool has_levels = target == kGlTexture2d || target == kGlTexture3d || target == kGlTexture2dArray;
  if (source.kind == GlKind::texture) {
    require(
        has_levels || target == kGlTextureRectangle || source.is_cube_face(), "options.target is ", target,
        "; it must be GL_TEXTURE_2D, GL_TEXTURE_RECTANGLE, GL_TEXTURE_3D, GL_TEXTURE_2D_ARRAY or a cube map's face");
  } else {
    require(target == 0, "options.target is set; it is for textures");
  }
  require(has_levels || source.levels == 1, "options.levels is ", source.levels,
          "; only a 2D, 3D or array texture can share more than 1");
}

std::string describe_layout(const TexelLayout& layout) {
  constexpr std::array kNames{"unsigned", "signed", "floating-point"};
  return join(layout.channels, " ", kNames[static_cast<size_t>(layout.kind)], " channels of ", 8 * layout.channel_bytes,
              " bits");
}

}  // namespace

int current_gl_device(Resources& resources) {
  resources.facts(0);
  require_gl_context(resources.runtime().interop().graphics());
  return resources.runtime().interop().graphics().gl_device();
}

/// The objects of one call, checked and locked.
class GlObject::Group {
 public:
  Group(std::span<GlObject* const> objects, bool acquired) : first_(*objects.front()) {
    refuse_forked_child();
    std::vector<GlObject*> sorted(objects.begin(), objects.end());
    std::ranges::sort(sorted, std::less<>());
    require(std::ranges::adjacent_find(sorted) == sorted.end(), "objects has one object twice");
    for (GlObject* object : sorted) locks_.emplace_back(object->mutex_);
    for (size_t i = 0; i < objects.size(); ++i) {
      const GlObject& object = *objects[i];
      require(object.resources_ == first_.resources_ && object.device_ == first_.device_, "objects[", i,
              "] has other resources or another device than objects[0]");
      require(object.acquired_ == acquired, "objects[", i, acquired ? "] is not acquired" : "] is already acquired");
      handles.push_back(object.handle_);
    }
    require_gl_context(*first_.graphics_);
  }

  PointPtr run(const Order& order, const std::function<void(Runtime&, Stream)>& work) const {
    return operate(first_.resources_, {nullptr, {MemoryKind::device, first_.device_}}, order, {}, work);
  }
  /// For clean-up, once no work is queued on the objects.
  void unmap_quietly() noexcept {
    const DeviceScope scope(first_.resources_->runtime(), first_.device_, std::nothrow);
    quietly([&] { first_.graphics_->unmap_gl(handles, nullptr); });
  }

  std::vector<void*> handles;

 private:
  GlObject& first_;
  std::vector<std::unique_lock<std::mutex>> locks_;
};

GlObject::GlObject(std::shared_ptr<Resources> resources, int device, const GlSource& source, const ImageFormat& format)
    : resources_(std::move(resources)), device_(device), source_(source), format_(format) {
  check_source(source);
  charge_ = Charge(resources_->accounts(), Pool::host, Purpose::buffers, sizeof(GlObject));
  within(*resources_, device, [&](Runtime& runtime) {
    graphics_ = &runtime.interop().graphics();
    require_gl_context(*graphics_);
    handle_ = graphics_->register_gl(source);
  });
}

GlObject::~GlObject() {
  if (in_forked_child()) return;
  if (acquired_) view_.memory.owner->gate->close();
  retire_view();
  if (!graphics_->has_gl_context()) return;  // The driver would call into OpenGL, which is undefined without one.
  const DeviceScope scope(resources_->runtime(), device_, std::nothrow);
  if (acquired_) quietly([&] { graphics_->unmap_gl({&handle_, 1}, nullptr); });
  graphics_->unregister_gl(handle_);
}

void GlObject::retire_view() noexcept {
  if (view_.memory.owner) view_.memory.owner->uses.wait_quietly();
  if (view_.image) view_.image->destroy_objects();
  view_ = {};
}

GlObject::View GlObject::make_view(Runtime& runtime) const {
  Graphics& graphics = runtime.interop().graphics();
  const auto bytes = source_.kind == GlKind::buffer ? graphics.mapped_buffer(handle_) : std::span<std::byte>();
  View view{
      Allocation::wrap(resources_, bytes.data(), bytes.size(), {MemoryKind::device, device_, {}, source_.read_only}),
      nullptr};
  view.memory.owner->exportable = false;
  view.memory.owner->gate = std::make_unique<Gate>(
      Status::invalid_argument, "the memory was released to OpenGL; acquire its object, and ask that for it again");
  if (source_.kind == GlKind::buffer) return view;
  const MappedImage mapped = graphics.mapped_image(handle_, source_);
  if (mapped.layout != format_.layout()) {
    fail(Status::invalid_argument, "OpenGL's object ", source_.name, " has ", describe_layout(mapped.layout),
         ", but was registered with a format of ", describe_layout(format_.layout()));
  }
  view.image = std::make_shared<Image>(view.memory, mapped.array, format_, mapped.shape);
  return view;
}

PointPtr GlObject::acquire(std::span<GlObject* const> objects, const Order& order) {
  Group group(objects, false);
  for (GlObject* object : objects) object->retire_view();
  std::vector<View> views;
  bool mapped = false;
  PointPtr end;
  try {
    end = group.run(order, [&](Runtime& runtime, Stream stream) {
      runtime.interop().graphics().map_gl(group.handles, stream);
      mapped = true;
      for (const GlObject* object : objects) views.push_back(object->make_view(runtime));
    });
  } catch (const std::exception&) {
    if (mapped) group.unmap_quietly();
    throw;
  }
  for (size_t i = 0; i < objects.size(); ++i) {
    views[i].memory.owner->gate->opened = end;
    objects[i]->view_ = std::move(views[i]);
    objects[i]->acquired_ = true;
  }
  return end;
}

PointPtr GlObject::release(std::span<GlObject* const> objects, Order order) {
  Group group(objects, true);
  try {
    for (const GlObject* object : objects) {
      Allocation& memory = *object->view_.memory.owner;
      memory.gate->close();
      if (memory.gate->opened) order.after.push_back(memory.gate->opened);
      for (const PointPtr& use : memory.uses.ends()) order.after.push_back(use);
    }
    return group.run(order, [&](Runtime& runtime, Stream stream) {
      runtime.interop().graphics().unmap_gl(group.handles, stream);
      for (GlObject* object : objects) object->acquired_ = false;
    });
  } catch (const std::exception&) {
    for (const GlObject* object : objects) {
      if (object->acquired_) object->view_.memory.owner->gate->reopen();
    }
    throw;
  }
}

Region GlObject::buffer() {
  require(source_.kind == GlKind::buffer, "object is a texture or a renderbuffer, which gives an image");
  const std::lock_guard lock(mutex_);
  require(acquired_, "object is not acquired");
  return view_.memory;
}

std::shared_ptr<Image> GlObject::image() {
  require(source_.kind != GlKind::buffer, "object is a buffer, which gives a buffer");
  const std::lock_guard lock(mutex_);
  require(acquired_, "object is not acquired");
  return view_.image;
}

}  // namespace nearside::gpu
