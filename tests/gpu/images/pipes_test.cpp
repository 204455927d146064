// Pipes, from the host and from kernels. Over the fake, host threads run the kernels' header.
#include <deque>
#include <numeric>

#include "tests/gpu/images/fixture.hpp"

namespace nearside::gpu {
namespace {

class Pipes : public WithGraphics {
 protected:
  ScopedPipe make_pipe(size_t packet_bytes, size_t capacity) {
    ScopedPipe pipe;
    EXPECT_OK(nearside_pipe_new(pipe, resources, 0, packet_bytes, capacity));
    return pipe;
  }
  static nearside_argument argument_for(nearside_pipe* pipe) {
    nearside_argument argument{};
    EXPECT_OK(nearside_pipe_argument(pipe, &argument));
    return argument;
  }
  static size_t count_in(nearside_pipe* pipe) {
    size_t count = 0;
    EXPECT_OK(nearside_pipe_count(pipe, nullptr, &count));
    return count;
  }
  template <typename Packet>
  static size_t push(nearside_pipe* pipe, const std::vector<Packet>& packets) {
    size_t count = 0;
    EXPECT_OK(nearside_pipe_write(pipe, packets.data(), packets.size(), nullptr, &count));
    return count;
  }
  template <typename Packet = uint32_t>
  static std::vector<Packet> pop(nearside_pipe* pipe, size_t most) {
    std::vector<Packet> packets(most);
    EXPECT_OK(nearside_pipe_read(pipe, packets.data(), most, nullptr, &most));
    packets.resize(most);
    return packets;
  }

  /// Each thread writes `each` numbers, reading whenever the pipe is full, and then reads until it is empty.
  void expect_each_packet_once(uint32_t capacity, uint32_t blocks, uint32_t threads, uint32_t each) {
    interop.custom = [=](void** arguments) {
      return [=, pipe = *static_cast<Pipe*>(arguments[0]), seen = *static_cast<unsigned**>(arguments[2])] {
        in_threads(static_cast<int>(blocks * threads), [&](unsigned thread) {
          const auto take = [&] {
            std::array<unsigned, 3> packet{};
            if (pipe_read(pipe, packet) != PipeResult::ok) return false;
            atomicAdd(&seen[packet[0]], packet[1] == ~packet[0] && packet[2] == 3 * packet[0] ? 1U : 100U);
            return true;
          };
          for (unsigned i = thread * each; i < (thread + 1) * each; ++i) {
            while (pipe_write(pipe, std::array{i, ~i, 3 * i}) == PipeResult::full) {
              if (!take()) std::this_thread::yield();
            }
          }
          while (take()) {
          }
        });
      };
    };
    const ScopedKernel kernel = custom_kernel(R"(#include <nearside/pipe.cuh>
      using namespace nearside;
      __device__ bool take(const Pipe& pipe, unsigned* seen) {
        uint3 packet;
        if (pipe_read(pipe, packet) != PipeResult::ok) return false;
        atomicAdd(&seen[packet.x], packet.y == ~packet.x && packet.z == 3 * packet.x ? 1 : 100);
        return true;
      }
      extern "C" __global__ void custom(Pipe pipe, unsigned each, unsigned* seen) {
        const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
        for (unsigned i = thread * each; i < (thread + 1) * each; ++i) {
          while (pipe_write(pipe, make_uint3(i, ~i, 3 * i)) == PipeResult::full) take(pipe, seen);
        }
        while (take(pipe, seen)) {}
      })");
    const ScopedPipe pipe = make_pipe(12, capacity);
    const size_t packets = size_t{blocks} * threads * each;
    const ScopedBuffer seen = holding(Bytes(4 * packets));
    ASSERT_OK(launch(kernel, blocks, threads, {argument_for(pipe), by_value(each), {seen, nullptr, 0}}));
    std::vector<uint32_t> counts = as_values<uint32_t>(contents(seen));
    for (const auto& left : pop<std::array<uint32_t, 3>>(pipe, capacity)) ++counts.at(left[0]);
    EXPECT_EQ(std::ranges::count(counts, 1), packets);
  }
};

TEST_P(Pipes, PassAMillionPacketsEachExactlyOnce) {
  if (GetParam()) return expect_each_packet_once(10'000, 1024, 128, 8);
  expect_each_packet_once(1'000, 4, 1, 1 << 18);
}

TEST_P(Pipes, PassPacketsThroughFewerSlotsThanThreads) {
  for (const uint32_t capacity : {1, 3})
    expect_each_packet_once(capacity, 4, GetParam() ? 64 : 2, GetParam() ? 4 : 100);
}

// Thread i writes i or reads, and notes the result and the packet.
constexpr const char* kOnceSource = R"(#include <nearside/pipe.cuh>
  extern "C" __global__ void custom(nearside::Pipe pipe, int step, uint2* notes) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    uint2& note = notes[i];
    note.y = i;
    if (step == 0) note.x = (unsigned)nearside::pipe_write(pipe, note.y);
    if (step == 1) note.x = (unsigned)nearside::pipe_read(pipe, note.y);
    if (step == 2) note.x = (unsigned)nearside::pipe_write_bytes(pipe, &note.y);
    if (step == 3) note.x = (unsigned)nearside::pipe_read_bytes(pipe, &note.y);
    if (step == 4) note.x = (unsigned)nearside::pipe_write(pipe, note);
  })";

TEST_P(Pipes, ReportFullAndEmptyAndShareTheirPacketsWithTheHost) {
  static constexpr unsigned kThreads = 512;
  using Note = std::pair<PipeResult, unsigned>;
  interop.custom = [](void** arguments) {
    return [pipe = *static_cast<Pipe*>(arguments[0]), step = *static_cast<int*>(arguments[1]),
            notes = *static_cast<Note**>(arguments[2])] {
      for (unsigned i = 0; i < kThreads; ++i) {
        auto& [result, packet] = notes[i];
        packet = i;
        if (step == 0) result = pipe_write(pipe, packet);
        if (step == 1) result = pipe_read(pipe, packet);
        if (step == 2) result = pipe_write_bytes(pipe, &packet);
        if (step == 3) result = pipe_read_bytes(pipe, &packet);
        if (step == 4) result = pipe_write(pipe, uint64_t{packet});
      }
    };
  };
  const ScopedKernel kernel = custom_kernel(kOnceSource);
  const ScopedPipe pipe = make_pipe(4, 100);
  const ScopedBuffer notes = make(kThreads * sizeof(Note));
  const nearside_order order = queued_on(rig->callers_stream());
  const auto start = [&](int step) {
    EXPECT_OK(launch(kernel, 8, kThreads / 8, {argument_for(pipe), by_value(step), {notes, nullptr, 0}}, &order));
  };
  const auto moved = [&](PipeResult otherwise) {
    std::vector<uint32_t> packets;
    for (const auto& [result, packet] : as_values<std::array<uint32_t, 2>>(contents(notes, &order))) {
      if (result == 0) packets.push_back(packet);
      EXPECT_TRUE(result == 0 || result == static_cast<uint32_t>(otherwise)) << result;
    }
    return packets;
  };
  std::vector<uint32_t> numbers(70);
  std::iota(numbers.begin(), numbers.end(), 1000);
  for (const int step : {0, 2}) {
    start(step);
    const std::vector<uint32_t> read = pop(pipe, 200);  // It waits for the launch.
    EXPECT_EQ(read.size(), 100);
    EXPECT_THAT(moved(PipeResult::full), testing::UnorderedElementsAreArray(read));
    EXPECT_EQ(push(pipe, numbers), 70);
    start(step + 1);
    EXPECT_THAT(moved(PipeResult::empty), testing::UnorderedElementsAreArray(numbers));
  }
  start(4);
  EXPECT_THAT(moved(PipeResult::wrong_size), testing::IsEmpty());
  EXPECT_EQ(count_in(pipe), 0);
}

TEST_P(Pipes, KeepTheirOrderAroundTheRing) {
  const ScopedPipe pipe = make_pipe(4, 7);
  auto is = sized<nearside_pipe_facts>();
  ASSERT_OK(nearside_pipe_describe(pipe, &is));
  EXPECT_EQ(std::tuple(is.packet_bytes, is.capacity, is.device), std::tuple(4, 7, 0));
  std::minstd_rand random(1);
  std::deque<uint32_t> model;
  for (int round = 0; round < 60; ++round) {
    std::vector<uint32_t> packets(random() % 9);
    for (uint32_t& packet : packets) packet = random();
    const size_t written = push(pipe, packets);
    ASSERT_EQ(written, std::min(packets.size(), 7 - model.size()));
    model.insert(model.end(), packets.data(), packets.data() + written);
    ASSERT_EQ(count_in(pipe), model.size());
    const size_t most = random() % 9;
    const std::vector<uint32_t> read = pop(pipe, most);
    ASSERT_EQ(read.size(), std::min(most, model.size()));
    for (const uint32_t packet : read) {
      ASSERT_EQ(packet, model.front());
      model.pop_front();
    }
  }
  EXPECT_REFUSED(nearside_pipe_new(ScopedPipe(), resources, 0, 0, 1), INVALID_ARGUMENT, "packet_bytes is 0");
  EXPECT_REFUSED(nearside_pipe_new(ScopedPipe(), resources, 0, 4, SIZE_MAX), INVALID_ARGUMENT, "capacity");
  EXPECT_REFUSED(nearside_pipe_new(ScopedPipe(), resources, 0, 1 << 20, 1 << 30), OUT_OF_MEMORY, "more than");
}

TEST_P(Pipes, ServeSeveralHostThreads) {
  const ScopedPipe pipe = make_pipe(4, 5);
  std::array<std::atomic<int>, 4 * 30> seen{};
  in_threads(4, [&](uint32_t thread) {
    for (uint32_t i = 0; i < 30; ++i) {
      EXPECT_EQ(push(pipe, std::vector{30 * thread + i}), 1);
      for (const uint32_t packet : pop(pipe, 1)) ++seen.at(packet);
    }
  });
  for (const std::atomic<int>& times : seen) EXPECT_EQ(times, 1);
}

struct Labelled {
  std::array<float, 3> vector;
  idx_t id;
};

TEST_P(Pipes, DrainIntoAnIndexAndASearch) {
  const int rows = GetParam() ? 100'000 : 100;
  std::vector<Labelled> packets(rows);
  for (int i = 0; i < rows; ++i) packets[i] = {{static_cast<float>(i), 1, 2}, 5 * idx_t{i}};
  for (const int device : {int{NEARSIDE_DEVICE_CPU}, 0}) {
    if (device == 0 && !GetParam()) continue;
    const ScopedPipe pipe = make_pipe(sizeof(Labelled), rows + 2);
    ScopedIndex index;
    ScopedIndex plain;
    ScopedIndex wider;
    size_t count = 0;
    ASSERT_OK(nearside_index_new(index, 3, "IDMap,Flat", METRIC_L2, device, resources));
    ASSERT_OK(nearside_index_new(plain, 3, "Flat", METRIC_L2, device, resources));
    ASSERT_OK(nearside_index_new(wider, 5, "Flat", METRIC_L2, device, resources));
    ASSERT_OK(nearside_pipe_add(pipe, index, SIZE_MAX, nullptr, &count));
    EXPECT_EQ(count, 0);
    push(pipe, packets);
    EXPECT_REFUSED(nearside_pipe_add(pipe, wider, 1, nullptr, &count), INVALID_ARGUMENT, "takes 20, or with an id 32");
    EXPECT_NE(nearside_pipe_add(pipe, plain, 1, nullptr, &count), NEARSIDE_OK);
    ASSERT_OK(nearside_pipe_add(pipe, index, 10, nullptr, &count));
    ASSERT_OK(nearside_pipe_add(pipe, index, SIZE_MAX, nullptr, &count));
    EXPECT_EQ(count, rows - 10);
    EXPECT_EQ(faiss_Index_ntotal(index), rows);

    push<Labelled>(pipe, {{{3, 1, 2}, -7}, {{99, 1, 4}, 8}, {{0, 1, 2}, 9}});  // These wrap around.
    std::array<float, 4> distances{};
    std::array<idx_t, 4> labels{};
    std::array<idx_t, 4> ids{};
    ASSERT_OK(nearside_pipe_search(pipe, index, 4, 1, distances.data(), labels.data(), ids.data(), nullptr, &count));
    EXPECT_EQ(count, 3);
    EXPECT_THAT(distances, testing::ElementsAre(0, 4, 0, 0));
    EXPECT_THAT(labels, testing::ElementsAre(15, 495, 0, 0));
    EXPECT_THAT(ids, testing::ElementsAre(-7, 8, 9, 0));
    EXPECT_EQ(count_in(pipe), 0);

    const ScopedPipe of_bytes = make_pipe(3, 4);
    auto options = sized<nearside_call_options>();
    options.element = NEARSIDE_ELEMENT_U8;
    push<std::array<uint8_t, 3>>(of_bytes, {{1, 2, 3}, {4, 5, 6}});
    EXPECT_REFUSED(nearside_pipe_search(of_bytes, plain, 1, 1, nullptr, labels.data(), ids.data(), &options, &count),
                   INVALID_ARGUMENT, "have no id");
    ASSERT_OK(nearside_pipe_add(of_bytes, plain, 4, &options, &count));
    ASSERT_EQ(faiss_Index_reconstruct(plain, 1, distances.data()), 0);
    EXPECT_THAT(distances, testing::ElementsAre(4, 5, 6, 0));
  }
}

TEST_P(Pipes, LoseNothingWhenACallFails) {
  fail_each_call([&] { return nearside_pipe_new(ScopedPipe(), resources, 0, 4, 3) != NEARSIDE_OK; },
                 [&](bool) { EXPECT_EQ(live(Pool::device), 0); });
  const ScopedPipe pipe = make_pipe(4, 3);
  const std::vector<uint32_t> packets{1, 2};
  size_t count = 0;
  fail_each_call([&] { return nearside_pipe_write(pipe, packets.data(), 2, nullptr, &count) != NEARSIDE_OK; },
                 [&](bool failed) { EXPECT_EQ(pop(pipe, 3), failed ? std::vector<uint32_t>() : packets); });
  std::vector<uint32_t> read(2);
  push(pipe, packets);
  fail_each_call([&] { return nearside_pipe_read(pipe, read.data(), 2, nullptr, &count) != NEARSIDE_OK; },
                 [&](bool failed) {
                   EXPECT_EQ(failed ? pop(pipe, 3) : std::exchange(read, {0, 0}), packets);
                   EXPECT_EQ(push(pipe, packets), 2);
                 });

  const ScopedPipe vectors = make_pipe(sizeof(Labelled), 3);
  ScopedIndex index;
  ASSERT_OK(nearside_index_new(index, 3, "IDMap,Flat", METRIC_L2, GetParam() ? 0 : NEARSIDE_DEVICE_CPU, resources));
  push(vectors, std::vector<Labelled>(2));
  fail_each_call([&] { return nearside_pipe_add(vectors, index, 3, nullptr, &count) != NEARSIDE_OK; },
                 [&](bool failed) {
                   EXPECT_EQ(faiss_Index_ntotal(index), failed ? 0 : 2);
                   EXPECT_EQ(pop<Labelled>(vectors, 3).size(), failed ? 2 : 0);
                   EXPECT_EQ(faiss_Index_reset(index), 0);
                   push(vectors, std::vector<Labelled>(2));
                 });
}

INSTANTIATE_TEST_SUITE_P(On, Pipes, testing::Bool(), runtime_name);

}  // namespace
}  // namespace nearside::gpu
