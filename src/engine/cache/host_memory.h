#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "backend/backend.h"
#include "base/memory.h"

namespace headrace::engine {

inline std::span<std::byte> span_of(const Pages& bytes) { return {bytes.data(), bytes.size()}; }

// Makes the prefix cache's buffers, and counts them until their last owner lets go on any thread.
class HostMemory {
 public:
  explicit HostMemory(backend::Backend& backend)
      : backend_(backend), footprint_(backend.footprint()) {}

  std::uint64_t page_bytes() const { return footprint_.kv_page; }
  std::uint64_t state_bytes() const { return footprint_.snapshot; }
  std::uint64_t live_bytes() const { return *live_; }

  std::shared_ptr<const Pages> allocate(std::uint64_t bytes) const {
    const auto owner = std::make_shared<Counted>(bytes, live_);
    return {owner, &owner->pages};
  }

  std::shared_ptr<const Pages> copy_of_page(int page) const {
    auto copy = allocate(page_bytes());
    backend_.save_page(page, span_of(*copy));
    return copy;
  }

 private:
  using Count = std::shared_ptr<std::atomic<std::uint64_t>>;

  struct Counted {
    Counted(std::uint64_t bytes, Count total) : pages(bytes), live(std::move(total)) {
      *live += bytes;
    }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() { *live -= pages.size(); }

    Pages pages;
    Count live;
  };

  backend::Backend& backend_;
  backend::Footprint footprint_;
  Count live_ = std::make_shared<std::atomic<std::uint64_t>>(0);
};

}  // namespace headrace::engine
