#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

namespace nearside {

/// A counted reference to a node of a CowArray: a branch of `Link`s, each with a member `node`, or a page of `T`.
///
/// Copying or freeing a branch changes the count of each child, and each of those misses the cache. Unlike a
/// shared_ptr's, these counts can be prefetched together.
template <typename T, typename Link>
class CowNode {
 public:
  CowNode() = default;
  CowNode(const CowNode& other) noexcept : header_(other.header_) {
    if (header_ != nullptr) header_->references.fetch_add(1, std::memory_order_relaxed);
  }
  CowNode(CowNode&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
  CowNode& operator=(CowNode other) noexcept {
    std::swap(header_, other.header_);
    return *this;
  }
  ~CowNode() {
    if (header_ != nullptr && header_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }

  /// A new node with the `count` items of this one, or with zeros if this is empty. `Item` is `T` or `Link`.
  template <typename Item>
  CowNode copy(size_t count) const {
    static_assert(alignof(Item) <= alignof(Header) && std::is_nothrow_copy_constructible_v<Item>);
    CowNode made;
    made.header_ = new (::operator new(sizeof(Header) + sizeof(Item) * count))
        Header{1, static_cast<uint32_t>(count), std::is_same_v<Item, Link>};
    if (header_ == nullptr) {
      std::uninitialized_value_construct_n(made.items<Item>(), count);
    } else {
      prefetch_children();
      std::uninitialized_copy_n(items<Item>(), count, made.items<Item>());
    }
    return made;
  }

  template <typename Item>
  Item* items() const {
    return reinterpret_cast<Item*>(header_ + 1);
  }
  explicit operator bool() const { return header_ != nullptr; }
  bool operator==(const CowNode&) const = default;

 private:
  struct alignas(16) Header {
    std::atomic<uint32_t> references;
    uint32_t count;
    bool is_branch;
  };

  void prefetch_children() const {
    for (uint32_t i = 0; header_->is_branch && i < header_->count; ++i)
      __builtin_prefetch(items<Link>()[i].node.header_, /*for writing*/ 1);
  }

  [[gnu::noinline]] void destroy() noexcept {
    prefetch_children();
    if (header_->is_branch) {
      std::destroy_n(items<Link>(), header_->count);
    } else {
      std::destroy_n(items<T>(), header_->count);
    }
    ::operator delete(header_);
  }

  Header* header_ = nullptr;
};

}  // namespace nearside
