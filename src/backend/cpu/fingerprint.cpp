// Structs are taken apart by structured bindings, so that a field that is added to one does not
// compile until it is added here.
#include "backend/cpu/fingerprint.h"

#include <bit>
#include <string_view>

#include "backend/cpu/cpu_backend.h"

namespace headrace::backend::cpu {
namespace {

void add(Hasher& hasher, const checkpoint::Rope& rope) {
  const auto& [dimensions, theta, adjacent_pairs, sections, scaling, factor, original_context,
               beta_fast, beta_slow, truncate, attention_factor, low_frequency_factor,
               high_frequency_factor, divisors] = rope;
  hasher.add(dimensions, theta, adjacent_pairs, sections, scaling, factor, original_context,
             beta_fast, beta_slow, truncate, attention_factor, low_frequency_factor,
             high_frequency_factor, divisors);
}

void add(Hasher& hasher, const checkpoint::Architecture& architecture) {
  const auto& [family, vocabulary, hidden, context, norm_epsilon, layers, attention, rope, delta,
               ffn, shared_ffn, experts, experts_used] = architecture;
  hasher.add(family, vocabulary, hidden, context, norm_epsilon, layers, ffn, shared_ffn, experts,
             experts_used);
  const auto& [query_heads, kv_heads, head_size, gated] = attention;
  hasher.add(query_heads, kv_heads, head_size, gated);
  const auto& [key_heads, value_heads, key_size, value_size, conv_width, tiled_heads] = delta;
  hasher.add(key_heads, value_heads, key_size, value_size, conv_width, tiled_heads);
  add(hasher, rope);
}

void add(Hasher& hasher, const quant::InputTransform& transform) {
  const auto& [order, gains, group, rounds, pairs, turns, stored_bytes] = transform;
  hasher.add(order, gains, group, rounds, pairs, std::as_bytes(std::span(turns)));
}

}  // namespace

// The codec's name stands for its tables.
void WeightDigest::declare(const quant::EncodedMatrix& matrix) {
  const quant::Encoding& encoding = matrix.codec.encoding;
  declared_.add(matrix.rows, matrix.columns, matrix.codec.name, encoding.bits, encoding.scalar,
                encoding.affine, encoding.span, encoding.subgroup, encoding.zero_points,
                matrix.tensor_scale.has_value(), matrix.transform != nullptr);
  if (matrix.tensor_scale) {
    const auto [multiplier, divisor] = *matrix.tensor_scale;
    declared_.add(multiplier, divisor);
  }
  if (matrix.transform) add(declared_, *matrix.transform);
}

void WeightDigest::add_piece(std::uint64_t offset, std::span<const std::byte> packed) {
  const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(hash_bytes(packed, offset));
  sum_[0] += halves[0];
  sum_[1] += halves[1];
}

Digest WeightDigest::digest() const {
  return Hasher(declared_).add(sum_[0].load(), sum_[1].load()).digest();
}

std::string fingerprint_of(const checkpoint::Architecture& architecture, const KvTypes& kv,
                           const Footprint& footprint, const WeightDigest& weights) {
  const auto [keys, values] = kv;
  Hasher hasher;
  hasher.add(std::string_view("cpu"), kArithmeticVersion, name_of(keys), name_of(values),
             kPageTokens, footprint.kv_page, footprint.snapshot, weights.digest());
  add(hasher, architecture);
  return to_hex(hasher.digest());
}

}  // namespace headrace::backend::cpu
