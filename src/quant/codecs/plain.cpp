// Floats, stored as they are.
#include <cstring>

#include "quant/codecs.h"

namespace headrace::quant {
namespace {

void split(const Encoding& encoding, const PlaneRows& row, int spans, const RowParts& out) {
  std::memcpy(out.scales, row[0], static_cast<std::size_t>(spans) * bytes_of(encoding.scalar));
}

}  // namespace

Codec plain(Scalar type) {
  constexpr std::array<std::string_view, 3> kNames = {"F32", "F16", "BF16"};
  return {.name = kNames.at(static_cast<std::size_t>(type)),
          .encoding = {.scalar = type},
          .span_bytes = {bytes_of(type)},
          .split = split};
}

}  // namespace headrace::quant
