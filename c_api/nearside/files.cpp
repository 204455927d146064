#include "nearside/files.h"

#include "c_api/support/arguments.hpp"
#include "c_api/support/handles.hpp"
#include "c_api/support/placement.hpp"
#include "core/durable/named_files.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

using ReaderHandle = Holder<Kind::reader, size_t (*)(void*, size_t, size_t)>;
using WriterHandle = Holder<Kind::writer, size_t (*)(const void*, size_t, size_t)>;

/// An Input that repeats `read` after a short count, as a pipe or a socket needs.
template <typename Read>
Input input_by(Read read, const CallOptions& options) {
  const auto fill = [read](std::span<std::byte> bytes) {
    size_t done = 0;
    while (done < bytes.size()) {
      const auto got = static_cast<int64_t>(read(&bytes[done], bytes.size() - done));
      if (got == 0) break;
      if (got < 0 || static_cast<size_t>(got) > bytes.size() - done)
        fail(Status::io, "the read callback returned ", got, " for ", bytes.size() - done, " bytes");
      done += got;
    }
    return done;
  };
  return {fill, std::nullopt, options};
}

/// Takes the flags of Faiss's C++ and Python too, whose values for mapping differ from its C header's.
std::shared_ptr<Index> index_from(const char* fname, Holds holds, int io_flags) {
  constexpr int kOnDiskSameDir = 4;
  constexpr int kMapLists = 0x646F'0008;
  constexpr int kMapFlatCodes = 1 << 9;
  const LoadFlags flags{(io_flags & (FAISS_IO_FLAG_MMAP | kMapFlatCodes)) != 0 || (io_flags & kMapLists) == kMapLists,
                        (io_flags & FAISS_IO_FLAG_READ_ONLY) != 0, (io_flags & kOnDiskSameDir) != 0};
  return load_index(&pointee(fname, "fname"), default_backend(), holds, {}, flags);
}

std::shared_ptr<Index> index_from(FILE* f, Holds holds, int /*io_flags*/) {
  return load_index(&pointee(f, "f"), default_backend(), holds);
}

std::shared_ptr<Index> index_from(FaissIOReader* io_reader, Holds holds, int /*io_flags*/) {
  const auto read = unwrap<ReaderHandle>(io_reader, "io_reader").value;
  Input input = input_by([read](void* bytes, size_t size) { return read(bytes, 1, size); }, {});
  return read_index(input, default_backend(), holds);
}

void write_to(const char* fname, const Index& index, Holds holds, const CallOptions& options = {}) {
  save_index(index, &pointee(fname, "the file's name"), holds, options);
}

void write_to(FILE* f, const Index& index, Holds holds) {
  Output::to_stream(&pointee(f, "f"), {}, [&](Output& output) { write_index(output, index, holds); });
}

void write_to(FaissIOWriter* io_writer, const Index& index, Holds holds) {
  const auto write = unwrap<WriterHandle>(io_writer, "io_writer").value;
  const auto put = [write](std::span<const std::byte> bytes) {
    const size_t taken = write(bytes.data(), 1, bytes.size());
    if (taken != bytes.size()) fail(Status::io, "the write callback took ", taken, " of ", bytes.size(), " bytes");
  };
  Output output(put, {});
  write_index(output, index, holds);
}

template <typename From, typename Opaque>
int read_from(From from, int io_flags, Opaque** p_out) {
  constexpr bool kBinary = std::is_same_v<Opaque, FaissIndexBinary>;
  return construct(p_out, "p_out", [&] {
    return new std::conditional_t<kBinary, BinaryHandle, IndexHandle>(
        index_from(from, kBinary ? Holds::bits : Holds::floats, io_flags));
  });
}

template <typename Read>
nearside_status read_placed(FaissIndex** p_index, int device, FaissGpuResourcesProvider* resources,
                            const nearside_call_options* options, Read read) {
  return guarded_status([&] {
    FaissIndex*& out = pointee(p_index, "p_index");
    const Options given(options);
    given.call().check_deadline();
    out = new_index_handle(placed_on(device, read(make_backend(device, resources), given.long_call())));
  });
}

}  // namespace

int faiss_CustomIOReader_new(FaissCustomIOReader** p_out, size_t (*callback)(void* ptr, size_t size, size_t nitems)) {
  return construct(p_out, "p_out", [&] {
    require(callback != nullptr, "callback is NULL");
    return new ReaderHandle(std::in_place, callback);
  });
}

int faiss_CustomIOWriter_new(FaissCustomIOWriter** p_out,
                             size_t (*callback)(const void* ptr, size_t size, size_t nitems)) {
  return construct(p_out, "p_out", [&] {
    require(callback != nullptr, "callback is NULL");
    return new WriterHandle(std::in_place, callback);
  });
}

void faiss_CustomIOReader_free(FaissCustomIOReader* obj) { destroy<ReaderHandle>(obj, "obj"); }
void faiss_IOReader_free(FaissIOReader* obj) { destroy<ReaderHandle>(obj, "obj"); }
void faiss_CustomIOWriter_free(FaissCustomIOWriter* obj) { destroy<WriterHandle>(obj, "obj"); }
void faiss_IOWriter_free(FaissIOWriter* obj) { destroy<WriterHandle>(obj, "obj"); }

int faiss_write_index_fname(const FaissIndex* idx, const char* fname) {
  return guarded([&] { write_to(fname, unwrap_index(idx, "idx"), Holds::floats); });
}

int faiss_write_index(const FaissIndex* idx, FILE* f) {
  return guarded([&] { write_to(f, unwrap_index(idx, "idx"), Holds::floats); });
}

int faiss_write_index_custom(const FaissIndex* idx, FaissIOWriter* io_writer, int /*io_flags*/) {
  return guarded([&] { write_to(io_writer, unwrap_index(idx, "idx"), Holds::floats); });
}

int faiss_write_index_binary_fname(const FaissIndexBinary* idx, const char* fname) {
  return guarded([&] { write_to(fname, unwrap_binary(idx, "idx"), Holds::bits); });
}

int faiss_write_index_binary(const FaissIndexBinary* idx, FILE* f) {
  return guarded([&] { write_to(f, unwrap_binary(idx, "idx"), Holds::bits); });
}

int faiss_write_index_binary_custom(const FaissIndexBinary* idx, FaissIOWriter* io_writer) {
  return guarded([&] { write_to(io_writer, unwrap_binary(idx, "idx"), Holds::bits); });
}

int faiss_read_index_fname(const char* fname, int io_flags, FaissIndex** p_out) {
  return read_from(fname, io_flags, p_out);
}

int faiss_read_index(FILE* f, int io_flags, FaissIndex** p_out) { return read_from(f, io_flags, p_out); }

int faiss_read_index_custom(FaissIOReader* io_reader, int io_flags, FaissIndex** p_out) {
  return read_from(io_reader, io_flags, p_out);
}

int faiss_read_index_binary_fname(const char* fname, int io_flags, FaissIndexBinary** p_out) {
  return read_from(fname, io_flags, p_out);
}

int faiss_read_index_binary(FILE* f, int io_flags, FaissIndexBinary** p_out) { return read_from(f, io_flags, p_out); }

int faiss_read_index_binary_custom(FaissIOReader* io_reader, int io_flags, FaissIndexBinary** p_out) {
  return read_from(io_reader, io_flags, p_out);
}

int faiss_read_VectorTransform_fname(const char* fname, FaissVectorTransform** p_out) {
  return construct(p_out, "p_out", [&] {
    Input input = Input::of_file(&pointee(fname, "fname"), {});
    return new TransformHandle(read_transform(input));
  });
}

nearside_status nearside_index_save(const FaissIndex* index, const char* path, const nearside_call_options* options) {
  return guarded_status([&] { write_to(path, unwrap_index(index), Holds::floats, Options(options).long_call()); });
}

nearside_status nearside_index_load(FaissIndex** p_index, const char* path, int device,
                                    FaissGpuResourcesProvider* resources, const nearside_call_options* options) {
  return read_placed(p_index, device, resources, options,
                     [&](const std::shared_ptr<Backend>& backend, const CallOptions& call) {
                       return load_index(&pointee(path, "path"), backend, Holds::floats, call);
                     });
}

nearside_status nearside_index_load_rerank_in_file(FaissIndex** p_index, const char* path, int device,
                                                   FaissGpuResourcesProvider* resources,
                                                   const nearside_call_options* options) {
  return read_placed(p_index, device, resources, options,
                     [&](const std::shared_ptr<Backend>& backend, const CallOptions& call) {
                       return load_index(&pointee(path, "path"), backend, Holds::floats, call, {.map_rerank = true});
                     });
}

nearside_status nearside_index_write(const FaissIndex* index, nearside_write_callback write, void* context,
                                     const nearside_call_options* options) {
  return guarded_status([&] {
    require(write != nullptr, "write is NULL");
    const Options given(options);
    given.call().check_deadline();
    const auto put = [&](std::span<const std::byte> bytes) {
      if (const int code = write(context, bytes.data(), bytes.size()))
        fail(Status::io, "the write callback returned ", code);
    };
    Output output(put, given.long_call());
    write_index(output, unwrap_index(index), Holds::floats);
    output.finish();
  });
}

nearside_status nearside_index_read(FaissIndex** p_index, nearside_read_callback read, void* context, int device,
                                    FaissGpuResourcesProvider* resources, const nearside_call_options* options) {
  return read_placed(
      p_index, device, resources, options, [&](const std::shared_ptr<Backend>& backend, const CallOptions& call) {
        require(read != nullptr, "read is NULL");
        Input input = input_by([&](void* bytes, size_t size) { return read(context, bytes, size); }, call);
        return read_index(input, backend, Holds::floats);
      });
}
