#include "backend/cpu/packing.h"

#include <array>
#include <cassert>
#include <cstdint>
#include <cstring>

namespace headrace::backend::cpu {
namespace {

using quant::Encoding;
using quant::RowParts;
using quant::Scalar;

// Of a plain weight in its panel, in values.
std::size_t plain_index(Scalar type, int lane, std::size_t column) {
  if (type == Scalar::bf16) return (column / 2 * kLanes + lane) * 2 + column % 2;
  return column * kLanes + lane;
}

// Deals `bytes` of a row out to one lane of a panel, `Unit` bytes at a time.
template <std::size_t Unit>
void deal(const void* row, std::size_t bytes, int lane, std::byte* panel) {
  const auto* from = static_cast<const std::byte*>(row);
  std::byte* to = panel + lane * Unit;
  for (; bytes >= Unit; bytes -= Unit, from += Unit, to += kLanes * Unit) {
    std::memcpy(to, from, Unit);
  }
  if (Unit > 2 && bytes > 0) std::memcpy(to, from, bytes);
}

void pack_plain(const Panels& panels, const RowParts& row, int lane, std::byte* panel) {
  const Scalar type = panels.encoding.scalar;
  const auto bytes = static_cast<std::size_t>(panels.columns) * quant::bytes_of(type);
  (type == Scalar::f16 ? deal<2> : deal<4>)(row.scales, bytes, lane, panel);
}

template <int Bits>
void pack_block(const std::uint8_t* codes, int lane, std::byte* out) {
  static constexpr BitPlan kPlan = bit_plan(Bits);
  std::array<std::uint32_t, Bits> words{};
#pragma GCC unroll 8
  for (int quad = 0; quad < kQuads; ++quad) {
    std::uint32_t four = 0;
    std::memcpy(&four, codes + 4 * quad, sizeof four);
#pragma GCC unroll 3
    for (const BitPiece& piece : kPlan.pieces[quad]) {
      const bool whole = piece.width == Bits;
      words[piece.word] |= (whole ? four : four >> piece.to & byte_mask(piece.width, 0))
                           << piece.from;
    }
  }
#pragma GCC unroll 8
  for (int word = 0; word < Bits; ++word) {
    std::memcpy(out + word * kWordBytes + 4 * lane, &words[word], 4);
  }
}

template <int Bits>
void pack_quantised(const Panels& panels, const RowParts& parts, int lane, std::byte* panel) {
  // Copies, because the compiler must assume that a store of bytes changes the originals.
  const Encoding encoding = panels.encoding;
  RowParts row = parts;
  const SpanLayout layout = span_layout(encoding);
  const int scalar_bytes = quant::bytes_of(encoding.scalar);
  const int steps = encoding.subgroup == 0 ? 0 : encoding.span / encoding.subgroup;
  const auto put_floats = [&](std::byte*& scalar, std::int8_t*& step, int at, int steps_at) {
    if (scalar_bytes == 4) {
      deal<4>(scalar, 4, lane, panel + at);
    } else {
      deal<2>(scalar, 2, lane, panel + at);
    }
    deal<1>(step, steps, lane, panel + steps_at);
    scalar += scalar_bytes;
    step += steps;
  };
  for (int spans = panels.columns / encoding.span; spans > 0; --spans, panel += layout.bytes) {
    put_floats(row.scales, row.scale_steps, 0, layout.scale_steps);
    if (encoding.affine) put_floats(row.biases, row.bias_steps, layout.biases, layout.bias_steps);
    for (int at = layout.words; at < layout.bytes; at += Bits * kWordBytes, row.codes += kBlock) {
      pack_block<Bits>(row.codes, lane, panel + at);
    }
  }
}

using PackRow = void (*)(const Panels&, const RowParts&, int lane, std::byte* panel);

// By the width of a code.
constexpr std::array<PackRow, 9> kPackRow{pack_plain,        nullptr,           pack_quantised<2>,
                                          pack_quantised<3>, pack_quantised<4>, pack_quantised<5>,
                                          pack_quantised<6>, nullptr,           pack_quantised<8>};

int unpack_code(const BitPlan& plan, const std::byte* words, int lane, int column) {
  int code = 0;
  for (const BitPiece& piece : plan.pieces[column / 4]) {
    const int byte = static_cast<int>(words[piece.word * kWordBytes + 4 * lane + column % 4]);
    code |= (byte >> piece.from & ((1 << piece.width) - 1)) << piece.to;
  }
  return code;
}

void unpack_span(const Encoding& encoding, const BitPlan& plan, const std::byte* span, int lane,
                 float* out) {
  const SpanLayout layout = span_layout(encoding);
  const int zero = encoding.affine ? 0 : 1 << (encoding.bits - 1);
  const int group = encoding.subgroup == 0 ? encoding.span : encoding.subgroup;
  for (int first = 0; first < encoding.span; first += group) {
    const auto stepped = [&](int at, int steps_at) {
      const float value = quant::load_scalar(encoding.scalar, span + at, lane);
      if (encoding.subgroup == 0) return value;
      return value * static_cast<std::int8_t>(span[steps_at + first / group * kLanes + lane]);
    };
    const float scale = stepped(0, layout.scale_steps);
    const float bias = encoding.affine ? stepped(layout.biases, layout.bias_steps) : 0;
    for (int column = first; column < first + group; ++column) {
      const std::byte* words = span + layout.words + column / kBlock * encoding.bits * kWordBytes;
      const int code = unpack_code(plan, words, lane, column % kBlock);
      out[column] = scale * static_cast<float>(code - zero) + bias;
    }
  }
}

}  // namespace

Panels panels_for(const quant::EncodedMatrix& matrix) {
  const Encoding& encoding = matrix.codec.encoding;
  const std::size_t bytes =
      encoding.plain()
          ? std::size_t{kLanes} * round_up(matrix.columns, 2) * quant::bytes_of(encoding.scalar)
          : std::size_t{1} * matrix.spans() * span_layout(encoding).bytes;
  return {.panel_bytes = bytes,
          .count = divide_up(matrix.rows, kLanes),
          .columns = matrix.columns,
          .encoding = encoding};
}

void pack(const quant::EncodedMatrix& matrix, quant::RowReader& reader, std::byte* out) {
  const Panels panels = panels_for(matrix);
  const auto pack_row = kPackRow.at(panels.encoding.bits);
  reader.read(matrix);
  for (int row = 0; row < matrix.rows; ++row) {
    pack_row(panels, reader.split(row), row % kLanes, out + row / kLanes * panels.panel_bytes);
  }
}

void unpack_row(const Panels& panels, int row, float* out) {
  assert(row >= 0 && row < panels.count * kLanes);
  const Encoding& encoding = panels.encoding;
  const std::byte* panel = panels.data + row / kLanes * panels.panel_bytes;
  const int lane = row % kLanes;
  if (encoding.plain()) {
    for (int column = 0; column < panels.columns; ++column) {
      const std::size_t index = plain_index(encoding.scalar, lane, column);
      out[column] = quant::load_scalar(encoding.scalar, panel, index);
    }
    return;
  }
  const BitPlan plan = bit_plan(encoding.bits);
  for (int first = 0; first < panels.columns; first += encoding.span) {
    unpack_span(encoding, plan, panel, lane, out + first);
    panel += span_layout(encoding).bytes;
  }
}

}  // namespace headrace::backend::cpu
