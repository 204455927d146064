// Arrays and streams of a caller with CUDA code of its own.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <future>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {

inline void cuda(cudaError_t code, Here here = Here()) {
  if (code != cudaSuccess) throw std::runtime_error(std::to_string(here.line) + ": " + cudaGetErrorString(code));
}

enum class Place { host, device, pinned, managed };

/// A copy of some values in one kind of memory.
template <typename T>
class Array {
 public:
  Array(Place place, const std::vector<T>& values) : place_(place), count_(values.size()) {
    void* memory = nullptr;
    if (place == Place::host) memory = std::malloc(bytes());
    if (place == Place::device) cuda(cudaMalloc(&memory, bytes()));
    if (place == Place::pinned) cuda(cudaMallocHost(&memory, bytes()));
    if (place == Place::managed) cuda(cudaMallocManaged(&memory, bytes()));
    data_ = static_cast<T*>(memory);
    cuda(cudaMemcpy(data_, values.data(), bytes(), cudaMemcpyDefault));
    cuda(cudaDeviceSynchronize());
  }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() {
    if (place_ == Place::host) {
      std::free(data_);
    } else {
      (place_ == Place::pinned ? cudaFreeHost : cudaFree)(data_);
    }
  }

  operator T*() const { return data_; }
  size_t bytes() const { return count_ * sizeof(T); }

  /// Host memory is read at once, and other memory in the order of `stream`.
  std::vector<T> read(cudaStream_t stream) const {
    if (place_ == Place::host || place_ == Place::pinned) return {data_, data_ + count_};
    std::vector<T> values(count_);
    cuda(cudaMemcpyAsync(values.data(), data_, bytes(), cudaMemcpyDefault, stream));
    cuda(cudaStreamSynchronize(stream));
    return values;
  }

 private:
  Place place_;
  size_t count_;
  T* data_ = nullptr;
};

struct Outputs {
  Outputs(Place for_distances, Place for_labels, int64_t queries, int64_t each)
      : k(each), distances(for_distances, blank(queries, k).distances), labels(for_labels, blank(queries, k).labels) {}

  Found read(cudaStream_t stream) const {
    Found found;
    found.k = k;
    found.distances = distances.read(stream);
    found.labels = labels.read(stream);
    return found;
  }

  int64_t k;
  Array<float> distances;
  Array<idx_t> labels;
};

inline void destroy_stream(cudaStream_t stream) {
  if (stream != nullptr) cudaStreamDestroy(stream);
}
using Stream = Owned<CUstream_st, destroy_stream>;

inline Stream new_stream() {
  Stream made;
  cuda(cudaStreamCreateWithFlags(made.out(), cudaStreamNonBlocking));
  return made;
}

inline Options on_stream(cudaStream_t stream) {
  Options options;
  options.use_stream = 1;
  options.stream = stream;
  return options;
}

/// Stands for a slow kernel: holds a stream up until open(). It gives way by itself if the host waits for the stream.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) : stream_(stream) {
    const auto hold = [](void* self) {
      auto& gate = *static_cast<Gate*>(self);
      gate.gave_way_ = gate.opened_.get_future().wait_for(std::chrono::seconds(3)) == std::future_status::timeout;
    };
    cuda(cudaLaunchHostFunc(stream, hold, this));
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { cudaStreamSynchronize(stream_); }

  /// Whether it was still shut.
  bool open() {
    opened_.set_value();
    return !gave_way_;
  }

 private:
  cudaStream_t stream_;
  std::promise<void> opened_;
  std::atomic<bool> gave_way_ = false;
};

class OnCuda : public OnTrained {
 protected:
  cudaStream_t default_stream() const {
    FaissGpuResources* lent = nullptr;
    must(faiss_GpuResourcesProvider_getResources(resources, &lent));
    cudaStream_t stream = nullptr;
    must(faiss_GpuResources_getDefaultStream(lent, 0, &stream));
    return stream;
  }
};

}  // namespace nearside::abi
