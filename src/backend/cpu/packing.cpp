#include "backend/cpu/packing.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <utility>

namespace headrace::backend::cpu {
namespace {

using quant::Encoding;
using quant::RowParts;
using quant::Scalar;

using PanelRows = std::array<RowParts, kLanes>;
using Four = std::uint32_t __attribute__((vector_size(16)));

// Of a plain weight in its panel, in values.
std::size_t plain_index(Scalar type, int lane, std::size_t column) {
  if (type == Scalar::bf16) return (column / 2 * kLanes + lane) * 2 + column % 2;
  return column * kLanes + lane;
}

// One part of each of a panel's rows, read from start to end.
class Lanes {
 public:
  template <class Part>
  Lanes(const PanelRows& rows, Part RowParts::* part) {
    for (int lane = 0; lane < kLanes; ++lane) {
      rows_[lane] = reinterpret_cast<const std::byte*>(rows[lane].*part);
    }
  }

  // Writes each row's next `count` values, interleaved.
  template <std::size_t Bytes>
  void deal(std::size_t count, std::byte* out, std::size_t out_bytes = Bytes) {
    const std::size_t done = std::exchange(done_, done_ + count * Bytes);
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::byte* from = rows_[lane] + done;
#pragma GCC unroll 4
      for (std::size_t i = 0; i < count; ++i) {
        std::memcpy(out + (i * kLanes + lane) * out_bytes, from + i * Bytes, Bytes);
      }
    }
  }

  // Four 32-bit values from each of four rows, transposed. It does not move on.
  [[gnu::always_inline]] void peek(int first_lane, std::size_t offset, Four* out) const {
    std::array<Four, 4> in;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) std::memcpy(&in[i], rows_[first_lane + i] + offset, sizeof(Four));
    const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
    const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
    out[0] = low(low(in[0], in[2]), low(in[1], in[3]));
    out[1] = high(low(in[0], in[2]), low(in[1], in[3]));
    out[2] = low(high(in[0], in[2]), high(in[1], in[3]));
    out[3] = high(high(in[0], in[2]), high(in[1], in[3]));
  }

 private:
  std::array<const std::byte*, kLanes> rows_;
  std::size_t done_ = 0;
};

void pack_plain(const Panels& panels, const PanelRows& rows, std::byte* out) {
  // A stretch that the first-level cache holds, since each row passes over all of it.
  constexpr int kStretch = 128;
  const Scalar type = panels.encoding.scalar;
  const int units = type == Scalar::bf16 ? panels.columns / 2 : panels.columns;
  Lanes weights(rows, &RowParts::scales);
  for (int done = 0; done < units; done += kStretch) {
    const int count = std::min(kStretch, units - done);
    if (type == Scalar::f16) {
      weights.deal<2>(count, out + 2 * kLanes * done);
    } else {
      weights.deal<4>(count, out + 4 * kLanes * done);
    }
  }
  if (type == Scalar::bf16) weights.deal<2>(panels.columns % 2, out + 4 * kLanes * units, 4);
}

template <int Bits>
void pack_block(const Lanes& codes, int column, std::byte* out) {
  static constexpr BitPlan kPlan = bit_plan(Bits);
  for (int lane = 0; lane < kLanes; lane += 4) {
    std::array<Four, kQuads> quads;
    codes.peek(lane, column, &quads[0]);
    codes.peek(lane, column + kBlock / 2, &quads[kQuads / 2]);
    std::array<Four, Bits> words{};
#pragma GCC unroll 8
    for (int quad = 0; quad < kQuads; ++quad) {
#pragma GCC unroll 3
      for (const BitPiece& piece : kPlan.pieces[quad]) {
        const Four part =
            piece.width == Bits ? quads[quad] : quads[quad] >> piece.to & byte_mask(piece.width, 0);
        words[piece.word] |= part << piece.from;
      }
    }
#pragma GCC unroll 8
    for (int word = 0; word < Bits; ++word) {
      std::memcpy(out + word * kWordBytes + 4 * lane, &words[word], sizeof(Four));
    }
  }
}

template <int Bits>
void pack_quantised(const Panels& panels, const PanelRows& rows, std::byte* out) {
  const Encoding encoding = panels.encoding;
  const SpanLayout layout = span_layout(encoding);
  const int step_count = encoding.subgroup == 0 ? 0 : encoding.span / encoding.subgroup;
  const auto put_floats = [&](Lanes& floats, Lanes& steps, int floats_at, int steps_at) {
    if (encoding.scalar == Scalar::f32) {
      floats.deal<4>(1, out + floats_at);
    } else {
      floats.deal<2>(1, out + floats_at);
    }
    if (step_count > 0) steps.deal<1>(step_count, out + steps_at);
  };
  const Lanes codes(rows, &RowParts::codes);
  Lanes scales(rows, &RowParts::scales);
  Lanes biases(rows, &RowParts::biases);
  Lanes scale_steps(rows, &RowParts::scale_steps);
  Lanes bias_steps(rows, &RowParts::bias_steps);
  for (int column = 0; column < panels.columns; out += layout.bytes) {
    put_floats(scales, scale_steps, 0, layout.scale_steps);
    if (encoding.affine) put_floats(biases, bias_steps, layout.biases, layout.bias_steps);
    for (int at = layout.words; at < layout.bytes; at += Bits * kWordBytes, column += kBlock) {
      pack_block<Bits>(codes, column, out + at);
    }
  }
}

using PackPanel = void (*)(const Panels&, const PanelRows&, std::byte* out);

// By the width of a code.
constexpr std::array<PackPanel, 9> kPackPanel{
    pack_plain,        nullptr,           pack_quantised<2>, pack_quantised<3>, pack_quantised<4>,
    pack_quantised<5>, pack_quantised<6>, nullptr,           pack_quantised<8>};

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
  static_assert(quant::RowReader::kKeptRows >= kLanes);
  reader.read(matrix);
  PanelRows rows;
  for (int first = 0; first < matrix.rows; first += kLanes, out += panels.panel_bytes) {
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane] = first + lane < matrix.rows ? reader.split(first + lane) : rows[0];
    }
    kPackPanel.at(panels.encoding.bits)(panels, rows, out);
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

void copy_row(const Panels& from, int from_row, std::byte* to, int to_row) {
  const Encoding& encoding = from.encoding;
  const std::byte* in = from.data + from_row / kLanes * from.panel_bytes;
  std::byte* out = to + to_row / kLanes * from.panel_bytes;
  // Copies the row's lane of the next `bytes`, whose values are each as wide as a `Value`.
  const auto copy = [&]<class Value>(Value, std::size_t bytes) {
    for (std::size_t at = 0; at < bytes; at += kLanes * sizeof(Value)) {
      std::memcpy(out + at + to_row % kLanes * sizeof(Value),
                  in + at + from_row % kLanes * sizeof(Value), sizeof(Value));
    }
    in += bytes;
    out += bytes;
  };
  const auto copy_floats = [&](bool halves, std::size_t bytes) {
    halves ? copy(std::uint16_t{}, bytes) : copy(std::uint32_t{}, bytes);
  };
  if (encoding.plain()) return copy_floats(encoding.scalar == Scalar::f16, from.panel_bytes);
  const SpanLayout layout = span_layout(encoding);
  for (int column = 0; column < from.columns; column += encoding.span) {
    copy_floats(encoding.scalar != Scalar::f32, layout.scale_steps);
    copy(std::uint8_t{}, layout.words - layout.scale_steps);
    copy(std::uint32_t{}, layout.bytes - layout.words);
  }
}

}  // namespace headrace::backend::cpu
