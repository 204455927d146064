#include "cpu/backend.hpp"

#include <algorithm>
#include <utility>

#include "cpu/base/memory.hpp"
#include "cpu/dense/dense.hpp"
#include "cpu/flat/tiles.hpp"
#include "cpu/graph/graphs.hpp"
#include "cpu/ivf/lists.hpp"

namespace nearside::cpu {
namespace {

class HostBuffer final : public Buffer {
 public:
  HostBuffer(std::shared_ptr<Accounts> accounts, Purpose purpose, size_t bytes)
      : memory_(std::move(accounts), purpose, bytes) {}

  void* data() const override { return memory_.at<std::byte>(0); }
  void write(size_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, memory_.at<std::byte>(offset));
  }

 private:
  HostMemory memory_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(std::shared_ptr<Accounts> accounts, std::shared_ptr<const CallerMemory> caller_memory)
      : Backend({kCpu, accounts, &cpu::host_math(), caller_memory.get()}),
        accounts_(std::move(accounts)),
        caller_memory_(std::move(caller_memory)),
        tiles_(make_tile_operations(*supported_kernels().front(), accounts_)),
        dense_(make_dense_operations(*supported_kernels().front())),
        lists_(make_list_operations(*supported_kernels().front(), *tiles_, *dense_, accounts_)),
        graphs_(make_graph_operations(*supported_kernels().front())) {}

  TileOperations& tiles() override { return *tiles_; }
  DenseOperations& dense() override { return *dense_; }
  ListOperations& lists() override { return *lists_; }
  GraphOperations& graphs() override { return *graphs_; }

  std::unique_ptr<Buffer> make_buffer(size_t bytes, Purpose purpose) override {
    return std::make_unique<HostBuffer>(accounts_, purpose, bytes);
  }
  std::shared_ptr<void> borrow(size_t bytes, const CallOptions& /*options*/) override {
    const auto memory = std::make_shared<HostMemory>(accounts_, Purpose::scratch, bytes);
    return {memory, memory->at<std::byte>(0)};
  }

  void require_possible(size_t bytes, Purpose purpose) const override { require_room(accounts_, purpose, bytes); }
  bool settle(bool /*wait*/) override { return true; }
  void patch(std::span<const Patch> patches) override { apply_patches(patches); }

  bool on_device(const void* /*pointer*/) const override { return false; }
  void copy(void* to, const void* from, size_t bytes, const CallOptions& /*options*/) override {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
  }

 private:
  std::shared_ptr<Accounts> accounts_;
  std::shared_ptr<const CallerMemory> caller_memory_;
  std::unique_ptr<TileOperations> tiles_;
  std::unique_ptr<DenseOperations> dense_;
  std::unique_ptr<ListOperations> lists_;
  std::unique_ptr<GraphOperations> graphs_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(std::shared_ptr<Accounts> accounts,
                                      std::shared_ptr<const CallerMemory> caller_memory) {
  return std::make_shared<CpuBackend>(std::move(accounts), std::move(caller_memory));
}

}  // namespace nearside::cpu
