// Keys and values in pages. A page holds, for each layer and head, the keys and then the values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "backend/cpu/context.h"
#include "backend/cpu/kv_codec.h"
#include "base/memory.h"

namespace headrace::backend::cpu {

class KvCache {
 public:
  // One head's share of one page.
  struct Place {
    int page;
    int layer;
    int head;
  };

  explicit KvCache(const Context& context);

  std::uint64_t page_bytes() const { return place_bytes_ * layers_ * heads_; }
  void allocate(int pages);
  std::span<std::byte> page(int index) const {
    return {memory_.data() + index * page_bytes(), page_bytes()};
  }

  const KvCodec& key_codec() const { return *key_codec_; }
  const KvCodec& value_codec() const { return *value_codec_; }

  std::byte* keys(const Place& place) const;
  std::byte* values(const Place& place) const { return keys(place) + key_bytes_; }

 private:
  int layers_;
  int heads_;
  std::unique_ptr<KvCodec> key_codec_;
  std::unique_ptr<KvCodec> value_codec_;
  std::size_t key_bytes_;
  std::size_t place_bytes_;
  Pages memory_;
};

}  // namespace headrace::backend::cpu
