// Stands in for the compiler's header, so that the AVX-512 kernels' own source runs on a CPU with
// only AVX2. Each instruction that they use is done on the two halves of its registers.
#pragma once

#include_next <immintrin.h>

namespace stand_in {

template <class Half>
struct Pair {
  Half low, high;
};

using Ints = Pair<__m256i>;
using Floats = Pair<__m256>;

#define STAND_IN [[gnu::noinline]] static inline
#define SPLIT(type, value) __builtin_bit_cast(type, value)
#define JOIN(type, half, ...) __builtin_bit_cast(type, (Pair<half>{__VA_ARGS__}))
#define ON_HALVES(name)                                                                  \
  STAND_IN __m512i name(__m512i a, __m512i b) {                                          \
    return JOIN(__m512i, __m256i, _mm256_##name(SPLIT(Ints, a).low, SPLIT(Ints, b).low), \
                _mm256_##name(SPLIT(Ints, a).high, SPLIT(Ints, b).high));                \
  }

ON_HALVES(add_epi16)
ON_HALVES(madd_epi16)
ON_HALVES(maddubs_epi16)
ON_HALVES(mullo_epi16)
ON_HALVES(shuffle_epi8)

using Bytes = signed char __attribute__((vector_size(64)));
using Shorts = short __attribute__((vector_size(64)));
using Longs = int __attribute__((vector_size(64)));
using FewBytes = signed char __attribute__((vector_size(16)));
using FewShorts = unsigned short __attribute__((vector_size(32)));

STAND_IN __m512i set1_epi16(short value) { return SPLIT(__m512i, Shorts{} + value); }

STAND_IN __m512i broadcast_i32x4(__m128i a) {
  return JOIN(__m512i, __m256i, _mm256_broadcastsi128_si256(a), _mm256_broadcastsi128_si256(a));
}

STAND_IN __m512i abs_epi8(__m512i a) {
  return JOIN(__m512i, __m256i, _mm256_abs_epi8(SPLIT(Ints, a).low),
              _mm256_abs_epi8(SPLIT(Ints, a).high));
}

STAND_IN __mmask64 movepi8_mask(__m512i a) {
  const __mmask64 high = static_cast<unsigned>(_mm256_movemask_epi8(SPLIT(Ints, a).high));
  return high << 32 | static_cast<unsigned>(_mm256_movemask_epi8(SPLIT(Ints, a).low));
}

STAND_IN __m512i mask_sub_epi8(__m512i source, __mmask64 mask, __m512i a, __m512i b) {
  const Bytes difference = SPLIT(Bytes, a) - SPLIT(Bytes, b);
  Bytes result = SPLIT(Bytes, source);
  for (int i = 0; i < 64; ++i) {
    if ((mask >> i & 1) != 0) result[i] = difference[i];
  }
  return SPLIT(__m512i, result);
}

// Even bytes and odd bytes, each widened to 16 bits, so that nothing can saturate.
STAND_IN __m256i dpbusd_half(__m256i sums, __m256i a, __m256i b) {
  const __m256i even = _mm256_madd_epi16(_mm256_and_si256(a, _mm256_set1_epi16(0xff)),
                                         _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8));
  const __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(a, 8), _mm256_srai_epi16(b, 8));
  return _mm256_add_epi32(sums, _mm256_add_epi32(even, odd));
}

STAND_IN __m512i dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
  return JOIN(__m512i, __m256i,
              dpbusd_half(SPLIT(Ints, sums).low, SPLIT(Ints, a).low, SPLIT(Ints, b).low),
              dpbusd_half(SPLIT(Ints, sums).high, SPLIT(Ints, a).high, SPLIT(Ints, b).high));
}

STAND_IN __m512i dpwssd_epi32(__m512i sums, __m512i a, __m512i b) {
  return SPLIT(__m512i, SPLIT(Longs, sums) + SPLIT(Longs, madd_epi16(a, b)));
}

STAND_IN __m512 fmadd_ps(__m512 a, __m512 b, __m512 c) {
  return JOIN(__m512, __m256,
              _mm256_fmadd_ps(SPLIT(Floats, a).low, SPLIT(Floats, b).low, SPLIT(Floats, c).low),
              _mm256_fmadd_ps(SPLIT(Floats, a).high, SPLIT(Floats, b).high, SPLIT(Floats, c).high));
}

STAND_IN __m512i castsi256_si512(__m256i a) { return JOIN(__m512i, __m256i, a, a); }

STAND_IN __m512i inserti64x4(__m512i a, __m256i b, int half) {
  return JOIN(__m512i, __m256i, half == 0 ? b : SPLIT(Ints, a).low,
              half == 1 ? b : SPLIT(Ints, a).high);
}

STAND_IN __m512i cvtepi8_epi32(__m128i a) {
  return SPLIT(__m512i, __builtin_convertvector(SPLIT(FewBytes, a), Longs));
}

STAND_IN __m512i cvtepu16_epi32(__m256i a) {
  return SPLIT(__m512i, __builtin_convertvector(SPLIT(FewShorts, a), Longs));
}

STAND_IN __m128i cvtepi32_epi8(__m512i a) {
  return SPLIT(__m128i, __builtin_convertvector(SPLIT(Longs, a), FewBytes));
}

STAND_IN __m512 cvtph_ps(__m256i a) {
  return JOIN(__m512, __m256, _mm256_cvtph_ps(_mm256_extracti128_si256(a, 0)),
              _mm256_cvtph_ps(_mm256_extracti128_si256(a, 1)));
}

template <int Rounding>
STAND_IN __m256i cvtps_ph(__m512 a) {
  return _mm256_set_m128i(_mm256_cvtps_ph(SPLIT(Floats, a).high, Rounding),
                          _mm256_cvtps_ph(SPLIT(Floats, a).low, Rounding));
}

}  // namespace stand_in

#undef _mm512_cvtps_ph
#undef _mm512_inserti64x4
#define _mm512_abs_epi8 stand_in::abs_epi8
#define _mm512_add_epi16 stand_in::add_epi16
#define _mm512_broadcast_i32x4 stand_in::broadcast_i32x4
#define _mm512_castsi256_si512 stand_in::castsi256_si512
#define _mm512_cvtepi32_epi8 stand_in::cvtepi32_epi8
#define _mm512_cvtepi8_epi32 stand_in::cvtepi8_epi32
#define _mm512_cvtepu16_epi32 stand_in::cvtepu16_epi32
#define _mm512_cvtph_ps stand_in::cvtph_ps
#define _mm512_cvtps_ph(a, rounding) stand_in::cvtps_ph<rounding>(a)
#define _mm512_dpbusd_epi32 stand_in::dpbusd_epi32
#define _mm512_dpwssd_epi32 stand_in::dpwssd_epi32
#define _mm512_fmadd_ps stand_in::fmadd_ps
#define _mm512_inserti64x4 stand_in::inserti64x4
#define _mm512_madd_epi16 stand_in::madd_epi16
#define _mm512_maddubs_epi16 stand_in::maddubs_epi16
#define _mm512_mask_sub_epi8 stand_in::mask_sub_epi8
#define _mm512_movepi8_mask stand_in::movepi8_mask
#define _mm512_mullo_epi16 stand_in::mullo_epi16
#define _mm512_set1_epi16 stand_in::set1_epi16
#define _mm512_setzero_si512() (__m512i{})
#define _mm512_shuffle_epi8 stand_in::shuffle_epi8
