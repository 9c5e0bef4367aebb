#include "backend/cpu/kv_cache.h"

namespace headrace::backend::cpu {

KvCache::KvCache(const Context& context)
    : layers_(context.layers(checkpoint::Mixer::attention) + (context.capacity.draft_head ? 1 : 0)),
      heads_(context.architecture.attention.kv_heads),
      key_codec_(make_kv_codec(context.capacity.kv.keys, KvSide::keys,
                               context.architecture.attention.head_size, context.kernels)),
      value_codec_(make_kv_codec(context.capacity.kv.values, KvSide::values,
                                 context.architecture.attention.head_size, context.kernels)),
      key_bytes_(key_codec_->bytes()),
      place_bytes_(key_bytes_ + value_codec_->bytes()) {}

void KvCache::allocate(int pages) { memory_ = Pages(pages * page_bytes()); }

std::byte* KvCache::keys(const Place& place) const {
  return page(place.page).data() + place_bytes_ * (place.layer * heads_ + place.head);
}

}  // namespace headrace::backend::cpu
