#include "backend/cpu/kv_cache.h"

#include <algorithm>
#include <array>

namespace headrace::backend::cpu {

using Half = std::uint16_t;

KvCache::KvCache(const Context& context)
    : kernels_(context.kernels),
      layers_(context.layers(checkpoint::Mixer::attention) + (context.capacity.draft_head ? 1 : 0)),
      heads_(context.architecture.attention.kv_heads),
      head_size_(context.architecture.attention.head_size),
      half_bytes_(sizeof(Half) * kPageTokens * round_up(head_size_, kLanes)) {}

void KvCache::allocate(int pages) { memory_ = Pages(pages * page_bytes()); }

std::byte* KvCache::start(const Place& place) const {
  return memory_.data() + place.page * page_bytes() +
         2 * half_bytes_ * (place.layer * heads_ + place.head);
}

void KvCache::store(const Place& place, int slot, const float* key, const float* value) const {
  auto* keys = reinterpret_cast<Half*>(start(place));
  auto* values = reinterpret_cast<Half*>(start(place) + half_bytes_);
  Half* key_lane = keys + slot / kLanes * kLanes * head_size_ + slot % kLanes;
  for (int first = 0; first < head_size_; first += kLanes) {
    const int count = std::min(kLanes, head_size_ - first);
    kernels_.to_f16(value + first, count, values + first * kPageTokens + slot * kLanes);
    std::array<Half, kLanes> halves;
    kernels_.to_f16(key + first, count, halves.data());
    for (int i = 0; i < count; ++i) key_lane[(first + i) * kLanes] = halves[i];
  }
}

Panels KvCache::keys(const Place& place, int tokens) const {
  return {.data = start(place),
          .panel_bytes = sizeof(Half) * kLanes * head_size_,
          .count = divide_up(tokens, kLanes),
          .columns = head_size_,
          .encoding = kEncoding};
}

Panels KvCache::values(const Place& place, int tokens) const {
  return {.data = start(place) + half_bytes_,
          .panel_bytes = sizeof(Half) * kLanes * kPageTokens,
          .count = divide_up(head_size_, kLanes),
          .columns = tokens,
          .encoding = kEncoding};
}

}  // namespace headrace::backend::cpu
