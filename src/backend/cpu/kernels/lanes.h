// Sixteen lanes, in as many registers as an instruction set needs for them. The kernels are written
// once over these types, with each operation exact or correctly rounded lane by lane, which is why
// their bits cannot differ between instruction sets.
//
// An instruction set (see isa/) is a struct with register types F (float), I (int32) and U (uint32)
// and the few operations that the compiler's vector types lack. It is declared in an unnamed
// namespace, so the linker can never take one file's code for another's. For the same reason the
// kernels call nothing from the standard library that could be left out of line.
#pragma once

#include <cstdint>

#include "backend/cpu/layout.h"

#define HEADRACE_INLINE [[gnu::always_inline]] inline
#define HEADRACE_UNROLL _Pragma("GCC unroll 16")

namespace headrace::backend::cpu {

template <class Isa>
inline constexpr int kWidth = sizeof(typename Isa::F) / sizeof(float);

template <class Isa>
inline constexpr int kRegisters = kLanes / kWidth<Isa>;

// Returns the lanes whose register i is the expression.
#define HEADRACE_LANEWISE(Result, ...)                                   \
  Result result;                                                         \
  HEADRACE_UNROLL                                                        \
  for (int i = 0; i < kRegisters<Isa>; ++i) result.r[i] = (__VA_ARGS__); \
  return result

template <class Register>
HEADRACE_INLINE Register load_register(const void* from, int index) {
  Register value;
  __builtin_memcpy(&value, static_cast<const char*>(from) + index * sizeof value, sizeof value);
  return value;
}

template <class Register>
HEADRACE_INLINE void store_register(Register value, void* to, int index) {
  __builtin_memcpy(static_cast<char*>(to) + index * sizeof value, &value, sizeof value);
}

using SixteenBytes = std::uint8_t __attribute__((vector_size(16)));

using FourWords = std::uint32_t __attribute__((vector_size(16)));

// Entries of a table, whose indices lie a word apart. Gather instructions are no faster than
// these loads, and with some microcode far slower.
template <class Index>
HEADRACE_INLINE FourWords gather_four(const std::uint32_t* table, const std::byte* indices) {
  FourWords entries{table[load_register<Index>(indices, 0)]};
  HEADRACE_UNROLL
  for (int i = 1; i < 4; ++i) entries[i] = table[load_register<Index>(indices + 4 * i, 0)];
  return entries;
}

template <class Isa>
struct Words {
  typename Isa::U r[kRegisters<Isa>];

  HEADRACE_INLINE static Words all(std::uint32_t value) {
    HEADRACE_LANEWISE(Words, typename Isa::U{} + value);
  }
  HEADRACE_INLINE static Words load(const void* from) {
    HEADRACE_LANEWISE(Words, load_register<typename Isa::U>(from, i));
  }
  HEADRACE_INLINE static Words broadcast(const void* word) {
    return all(load_register<std::uint32_t>(word, 0));
  }
  // From 16 signed bytes.
  HEADRACE_INLINE static Words load_i8(const std::byte* from) {
    HEADRACE_LANEWISE(Words, Isa::load_i8(from + i * kWidth<Isa>));
  }
  // From 16 unsigned 16-bit values.
  HEADRACE_INLINE static Words load_u16(const std::byte* from) {
    HEADRACE_LANEWISE(Words, Isa::load_u16(from + 2 * i * kWidth<Isa>));
  }
  // Entries of a table. The indices lie a word apart.
  template <class Index>
  HEADRACE_INLINE static Words gather(const std::uint32_t* table, const std::byte* indices) {
    HEADRACE_LANEWISE(Words, Isa::template gather<Index>(table, indices + 4 * i * kWidth<Isa>));
  }
  HEADRACE_INLINE void store(void* to) const {
    HEADRACE_UNROLL
    for (int i = 0; i < kRegisters<Isa>; ++i) store_register(r[i], to, i);
  }
  HEADRACE_INLINE void store_i8(std::int8_t* to) const {
    HEADRACE_UNROLL
    for (int i = 0; i < kRegisters<Isa>; ++i) Isa::store_i8(r[i], to + i * kWidth<Isa>);
  }

  HEADRACE_INLINE Words operator+(Words b) const { HEADRACE_LANEWISE(Words, r[i] + b.r[i]); }
  HEADRACE_INLINE Words operator-(Words b) const { HEADRACE_LANEWISE(Words, r[i] - b.r[i]); }
  HEADRACE_INLINE Words operator|(Words b) const { HEADRACE_LANEWISE(Words, r[i] | b.r[i]); }
  HEADRACE_INLINE Words operator^(Words b) const { HEADRACE_LANEWISE(Words, r[i] ^ b.r[i]); }
  HEADRACE_INLINE Words operator^(std::uint32_t m) const { HEADRACE_LANEWISE(Words, r[i] ^ m); }
  HEADRACE_INLINE Words operator&(std::uint32_t m) const { HEADRACE_LANEWISE(Words, r[i] & m); }
  HEADRACE_INLINE Words operator<<(int bits) const { HEADRACE_LANEWISE(Words, r[i] << bits); }
  HEADRACE_INLINE Words operator>>(int bits) const { HEADRACE_LANEWISE(Words, r[i] >> bits); }

  // The bits under `mask << from`, moved to lie under `mask << to`.
  HEADRACE_INLINE Words moved(int from, int to, std::uint32_t mask) const {
    return (from >= to ? *this >> (from - to) : *this << (to - from)) & (mask << to);
  }
  // Replaces each byte, which is below 16, with the table's.
  HEADRACE_INLINE Words look_up(SixteenBytes table) const {
    HEADRACE_LANEWISE(Words, Isa::look_up(table, r[i]));
  }
};

template <class Isa>
struct Floats {
  using F = typename Isa::F;
  F r[kRegisters<Isa>];

  HEADRACE_INLINE static Floats all(float value) { HEADRACE_LANEWISE(Floats, value - F{}); }
  HEADRACE_INLINE static Floats load(const void* from) {
    HEADRACE_LANEWISE(Floats, load_register<F>(from, i));
  }
  // Lanes from `count` on hold `fill`.
  HEADRACE_INLINE static Floats load(const float* from, int count, float fill = 0) {
    if (count >= kLanes) [[likely]] {
      return load(from);
    }
    float padded[kLanes];
    for (int i = 0; i < kLanes; ++i) padded[i] = i < count ? from[i] : fill;
    return load(padded);
  }
  HEADRACE_INLINE static Floats load_f16(const std::byte* from) {
    HEADRACE_LANEWISE(Floats, Isa::load_f16(from + 2 * i * kWidth<Isa>));
  }
  // A 256th of each value, since that is what its fields mean in an F16. A NaN reads as 480.
  HEADRACE_INLINE static Floats load_e4m3(const std::byte* from) {
    HEADRACE_LANEWISE(Floats, Isa::load_e4m3(from, i));
  }
  // Run number `index` of kLanes scalars. The least E8M0, 2^-127, reads as 0.
  HEADRACE_INLINE static Floats load_scalars(quant::Scalar type, const std::byte* from, int index) {
    using enum quant::Scalar;
    if (type == f16) return load_f16(from + 2 * kLanes * index);
    if (type == bf16) return from_bits(Words<Isa>::load_u16(from + 2 * kLanes * index) << 16);
    if (type == f32) return load(from + 4 * kLanes * index);
    if (type == e4m3) return load_e4m3(from + kLanes * index) * all(256);
    return from_bits(Words<Isa>::load_i8(from + kLanes * index).moved(0, 23, 0xff));
  }
  HEADRACE_INLINE static Floats from_bits(Words<Isa> words) {
    HEADRACE_LANEWISE(Floats, __builtin_bit_cast(F, words.r[i]));
  }
  HEADRACE_INLINE static Floats from_signed(Words<Isa> words) {
    HEADRACE_LANEWISE(Floats,
                      __builtin_convertvector(__builtin_bit_cast(typename Isa::I, words.r[i]), F));
  }

  HEADRACE_INLINE Words<Isa> bits() const {
    HEADRACE_LANEWISE(Words<Isa>, __builtin_bit_cast(typename Isa::U, r[i]));
  }
  HEADRACE_INLINE void store(float* to) const {
    HEADRACE_UNROLL
    for (int i = 0; i < kRegisters<Isa>; ++i) store_register(r[i], to, i);
  }
  HEADRACE_INLINE void store(float* to, int count) const {
    if (count >= kLanes) [[likely]] {
      store(to);
      return;
    }
    float padded[kLanes];
    store(padded);
    for (int i = 0; i < count; ++i) to[i] = padded[i];
  }
  HEADRACE_INLINE void store_f16(std::uint16_t* to) const {
    HEADRACE_UNROLL
    for (int i = 0; i < kRegisters<Isa>; ++i) Isa::store_f16(r[i], to + i * kWidth<Isa>);
  }

  HEADRACE_INLINE Floats operator+(Floats b) const { HEADRACE_LANEWISE(Floats, r[i] + b.r[i]); }
  HEADRACE_INLINE Floats operator-(Floats b) const { HEADRACE_LANEWISE(Floats, r[i] - b.r[i]); }
  HEADRACE_INLINE Floats operator*(Floats b) const { HEADRACE_LANEWISE(Floats, r[i] * b.r[i]); }
  HEADRACE_INLINE Floats operator/(Floats b) const { HEADRACE_LANEWISE(Floats, r[i] / b.r[i]); }
  HEADRACE_INLINE Floats operator-() const { HEADRACE_LANEWISE(Floats, -r[i]); }
  HEADRACE_INLINE Floats abs() const { return from_bits(bits() & 0x7fffffffU); }
  // A NaN in these lanes stays; one in the bound is passed over.
  HEADRACE_INLINE Floats at_least(Floats bound) const {
    HEADRACE_LANEWISE(Floats, bound.r[i] > r[i] ? bound.r[i] : r[i]);
  }
  HEADRACE_INLINE Floats at_most(Floats bound) const {
    HEADRACE_LANEWISE(Floats, bound.r[i] < r[i] ? bound.r[i] : r[i]);
  }
  HEADRACE_INLINE Floats zero_where_below(Floats x, float bound) const {
    HEADRACE_LANEWISE(Floats, x.r[i] < bound ? F{} : r[i]);
  }
};

// a * b + c, rounded once.
template <class Isa>
HEADRACE_INLINE Floats<Isa> fma(Floats<Isa> a, Floats<Isa> b, Floats<Isa> c) {
  HEADRACE_LANEWISE(Floats<Isa>, Isa::fma(a.r[i], b.r[i], c.r[i]));
}

using FourFloats = float __attribute__((vector_size(16)));
using FourInts = std::int32_t __attribute__((vector_size(16)));

// Lane j of the result combines lanes j and j + 8, then j + 4 and j + 12, and then those two.
template <class Four, class Lanes, class Combine>
HEADRACE_INLINE Four fold_to_four(const Lanes& lanes, Combine combine) {
  return combine(combine(load_register<Four>(&lanes, 0), load_register<Four>(&lanes, 2)),
                 combine(load_register<Four>(&lanes, 1), load_register<Four>(&lanes, 3)));
}

template <class Isa, class Combine>
HEADRACE_INLINE float fold(Floats<Isa> lanes, Combine combine) {
  const auto four = fold_to_four<FourFloats>(lanes, combine);
  return combine(combine(four[0], four[2]), combine(four[1], four[3]));
}

template <class Isa>
HEADRACE_INLINE float sum_lanes(Floats<Isa> lanes) {
  return fold(lanes, [](auto a, auto b) { return a + b; });
}

template <class Isa>
HEADRACE_INLINE float max_lanes(Floats<Isa> lanes) {
  return fold(lanes, [](auto a, auto b) { return a > b ? a : b; });
}

template <class Isa>
HEADRACE_INLINE int smaller(int a, int b) {
  return a < b ? a : b;
}

}  // namespace headrace::backend::cpu
