// A child forked after a GPU was used inherits CUDA's state and our locks, but not the threads behind them. It may
// touch neither, so there every use is refused and every free is skipped.
#pragma once

namespace nearside::gpu {

/// Marks this process, and so its later children, as having used a GPU.
void note_gpu_use() noexcept;
bool in_forked_child() noexcept;
/// Throws no_device in such a child.
void refuse_forked_child();

}  // namespace nearside::gpu
