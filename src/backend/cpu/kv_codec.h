// How one head's keys, or its values, lie in a page, and attention's product with them. There is a
// codec for F16, and one for all quantised types.
#pragma once

#include <cstddef>
#include <memory>

#include "backend/cpu/kernels.h"
#include "backend/cpu/kv_kernels.h"
#include "backend/kv_format.h"

namespace headrace::backend::cpu {

class KvCodec {
 public:
  virtual ~KvCodec() = default;

  // Of one head in one page.
  virtual std::size_t bytes() const = 0;

  // What is stored depends on `head` alone. Slots in one aligned run of kBlock may share bytes, so
  // no two threads may store into a run at once.
  virtual void store(const float* head, int slot, std::byte* data) const = 0;

  // For keys: from queries to scores. For values: from weights to their sum.
  virtual void multiply(const KvProduct& product) const = 0;

  // For keys. Unless it is 0, multiply() takes queries that prepare() has put into so many floats.
  virtual int prepared_width() const { return 0; }
  virtual void prepare(const float* /*query*/, float* /*prepared*/) const {}

  // For values. A sum is this wide, and finish() turns it into a head in place.
  virtual int sum_width() const = 0;
  virtual void finish(float* /*sum*/) const {}
};

std::unique_ptr<KvCodec> make_kv_codec(KvType type, KvSide side, int head_size,
                                       const Kernels& kernels);

}  // namespace headrace::backend::cpu
