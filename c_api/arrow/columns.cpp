#include "c_api/arrow/columns.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "c_api/support/guard.hpp"
#include "core/backend/caller_arrays.hpp"

namespace nearside::c_api {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 48;  // So that no size in bytes overflows.

/// Parses a size in a format string; -1 if Arrow does not allow it.
int64_t size_in(std::string_view text) {
  int32_t value = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? value : -1;
}

/// The bytes in a value of a fixed-width format; 0 for any other.
int64_t value_bytes(std::string_view format) {
  constexpr std::array<std::pair<std::string_view, int>, 5> kWidths{{{" c C ", 1},
                                                                     {" s S e ", 2},
                                                                     {" i I f tdD tts ttm tiM ", 4},
                                                                     {" l L g tdm ttu ttn tDs tDm tDu tDn tiD ", 8},
                                                                     {" tin ", 16}}};
  for (const auto& [names, bytes] : kWidths) {
    if (format.find(' ') == format.npos && names.find(join(" ", format, " ")) != names.npos) return bytes;
  }
  if (format.starts_with("ts")) return 8;
  if (!format.starts_with("d:")) return 0;
  return format.find(',') == format.rfind(',') ? 16 : size_in(format.substr(format.rfind(',') + 1)) / 8;
}

/// What an exported ArrowSchema or ArrowArray owns.
template <typename Struct>
struct Exported {
  ~Exported() {
    for (Struct& each : below) {
      if (each.release != nullptr) each.release(&each);
    }
  }
  ArrowColumn column;
  std::vector<Struct> below;  ///< The children, then the dictionary.
  std::vector<Struct*> children;
  std::shared_ptr<const void> memory;
  gpu::PointPtr ready;
};

template <typename Struct>
Struct export_column(const ArrowColumn& column, const std::shared_ptr<const void>& memory, const gpu::PointPtr& ready) {
  auto own = std::make_unique<Exported<Struct>>();
  own->column = {column.format, column.name, column.metadata, 0, 0, 0, column.buffers};
  own->column.buffers.reserve(1);  // Consumers refuse a null list, even an empty one.
  own->memory = memory;
  own->ready = ready;
  own->below.reserve(column.children.size() + 1);
  for (const ArrowColumn& child : column.children) {
    own->children.push_back(&own->below.emplace_back(export_column<Struct>(child, memory, ready)));
  }
  Struct out{};
  if (!column.dictionary.empty()) {
    out.dictionary = &own->below.emplace_back(export_column<Struct>(column.dictionary[0], memory, ready));
  }
  out.n_children = std::ssize(own->children);
  out.children = own->children.data();
  if constexpr (std::is_same_v<Struct, ArrowSchema>) {
    out.format = own->column.format.c_str();
    out.name = own->column.name.c_str();
    out.metadata = column.metadata.empty() ? nullptr : own->column.metadata.data();
    out.flags = column.flags;
  } else {
    out.length = column.length;
    out.null_count = column.null_count;
    out.n_buffers = std::ssize(column.buffers);
    out.buffers = own->column.buffers.data();
  }
  out.release = [](Struct* self) {
    delete static_cast<Exported<Struct>*>(self->private_data);
    self->release = nullptr;
  };
  out.private_data = own.release();
  return out;
}

}  // namespace

ArrowLayout ArrowLayout::of(std::string_view format, std::string_view column) {
  if (format == "n") return {Form::null};
  if (format == "b") return {Form::bits};
  if (format == "u" || format == "z") return {Form::bytes, 4};
  if (format == "U" || format == "Z") return {Form::bytes, 8};
  if (format == "+l" || format == "+m") return {Form::list, 4};
  if (format == "+L") return {Form::list, 8};
  if (format == "+s") return {Form::fields, 1};
  if (format.starts_with("+w:") && size_in(format.substr(3)) >= 0) return {Form::fixed_list, size_in(format.substr(3))};
  if (format.starts_with("w:") && size_in(format.substr(2)) >= 0) return {Form::values, size_in(format.substr(2))};
  if (const int64_t bytes = value_bytes(format); bytes > 0) return {Form::values, bytes};
  fail(Status::unsupported, "column \"", column, "\" has the format \"", format, "\", which is not supported");
}

ArrowSlice::ArrowSlice(const ArrowSchema* of, const ArrowArray* in, int64_t start, std::optional<int64_t> count)
    : schema(of), array(in) {
  require(schema != nullptr && schema->release != nullptr && schema->format != nullptr,
          "schema, or a part of it, is NULL or released");
  require(array != nullptr && array->release != nullptr, "batch, or a part of it, is NULL or released");
  name = schema->name != nullptr ? schema->name : "";
  layout = ArrowLayout::of(schema->format, name);
  const int64_t most = kMaxElements / std::max<int64_t>(layout.width, 1);
  require(array->length >= 0 && array->offset >= 0 && array->length <= most && array->offset <= most, "column \"", name,
          "\" has length ", array->length, " and offset ", array->offset, "; each must be from 0 to ", most);
  first = array->offset + std::min(start, most);
  length = count.value_or(array->length);
  require(start >= 0 && length >= 0 && start <= array->length - length, "column \"", name, "\" has length ",
          array->length, ", but its parent needs ", length, " from ", start);
  using Form = ArrowLayout::Form;
  const int64_t buffers = layout.buffer_count();
  require(buffers == 0 || (array->n_buffers == buffers && array->buffers != nullptr), "column \"", name, "\" has ",
          array->n_buffers, " buffers; its type has ", buffers);
  const int64_t children =
      layout.form == Form::fields ? schema->n_children : layout.form == Form::list || layout.form == Form::fixed_list;
  require(children >= 0 && schema->n_children == children && array->n_children == children &&
              (children == 0 || (schema->children != nullptr && array->children != nullptr)),
          "column \"", name, "\" has ", array->n_children, " children; its type has ", children);
}

ArrowBatch::ArrowBatch(const ArrowSchema* schema, const ArrowDeviceArray* batch,
                       std::shared_ptr<gpu::Resources> resources, std::shared_ptr<Backend> host,
                       std::optional<gpu::Stream> stream)
    : rows_(schema, &pointee(batch, "batch").array, 0, {}),
      host_(std::move(host)),
      stream_(stream),
      type_(batch->device_type) {
  require(rows_.layout.form == ArrowLayout::Form::fields, "schema has the format \"", schema->format,
          "\"; a batch has \"+s\"");
  if (type_ == ARROW_DEVICE_CPU) return;
  if (type_ != ARROW_DEVICE_CUDA && type_ != ARROW_DEVICE_CUDA_MANAGED && type_ != ARROW_DEVICE_CUDA_HOST) {
    fail(Status::unsupported, "batch.device_type is ", type_, "; it must be the CPU (1) or CUDA (2, 3 or 13)");
  }
  device_ = static_cast<int>(std::clamp<int64_t>(batch->device_id, 0, INT32_MAX));
  if (batch->sync_event == nullptr) return;
  if (!resources) resources = std::make_shared<gpu::Resources>();
  ready_ = std::make_shared<gpu::Point>(std::move(resources), device_, *static_cast<gpu::Event*>(batch->sync_event));
}

void ArrowBatch::fetch(void* to, const std::byte* from, size_t bytes) const {
  if (bytes == 0) return;
  if (ready_) ready_->wait();
  CallerArrays arrays(*host_, {.stream = stream_, .deadline = {}});
  const std::byte* readable = arrays.input(from, static_cast<int64_t>(bytes));
  arrays.run([&](const CallOptions& /*options*/) { std::memcpy(to, readable, bytes); });
}

std::vector<uint8_t> ArrowBatch::fetch_bits(const ArrowSlice& slice, int buffer) const {
  if (slice.length == 0) return {};
  const int64_t shift = slice.first % 8;
  const int64_t bytes = ceil_div(shift + slice.length, 8);
  std::vector<uint8_t> bits(bytes + 1);
  fetch(bits.data(), slice.buffer(buffer, slice.first / 8, bytes), bytes);
  for (int64_t i = 0; i < bytes; ++i) bits[i] = static_cast<uint8_t>((bits[i] | bits[i + 1] << 8) >> shift);
  bits.resize(ceil_div(slice.length, 8));
  if (slice.length % 8 != 0) bits.back() &= (1 << slice.length % 8) - 1;
  return bits;
}

void export_batch(const ArrowColumn& batch, const gpu::Whereabouts& where, const std::shared_ptr<const void>& memory,
                  const gpu::PointPtr& ready, ArrowSchema& schema, ArrowDeviceArray& array) {
  constexpr std::array kTypes{ARROW_DEVICE_CUDA, ARROW_DEVICE_CUDA_HOST, ARROW_DEVICE_CUDA_MANAGED, ARROW_DEVICE_CPU};
  auto type = export_column<ArrowSchema>(batch, nullptr, nullptr);
  std::unique_ptr<ArrowSchema, void (*)(ArrowSchema*)> undo(&type, type.release);
  void* event = ready ? const_cast<gpu::Event*>(&ready->event()) : nullptr;
  array = {export_column<ArrowArray>(batch, memory, ready),
           where.device,
           kTypes[static_cast<size_t>(where.kind)],
           event,
           {}};
  schema = *undo.release();
}

}  // namespace nearside::c_api
