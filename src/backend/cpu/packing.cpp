#include "backend/cpu/packing.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <utility>

#include "backend/cpu/lattice_blocks.h"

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

template <class Byte>
struct BlockPlace {
  Byte* words;
  Byte* steps;
};

template <class Byte>
BlockPlace<Byte> place_block(const SpanLayout& layout, Byte* span, int block) {
  return {span + layout.words + block * layout.block_bytes,
          span + layout.scale_steps + block * layout.block_step_bytes};
}

// Deals out the scales, biases and steps, span by span.
class Headers {
 public:
  Headers(const Encoding& encoding, const PanelRows& rows)
      : encoding_(encoding),
        layout_(span_layout(encoding)),
        scales_(rows, &RowParts::scales),
        biases_(rows, &RowParts::biases),
        scale_steps_(rows, &RowParts::scale_steps),
        bias_steps_(rows, &RowParts::bias_steps) {}

  void put(std::byte* out) {
    put_floats(scales_, out);
    if (encoding_.affine) put_floats(biases_, out + layout_.biases);
    if (encoding_.subgroup == 0 || encoding_.lattice != nullptr) return;
    const int count = encoding_.span / encoding_.subgroup;
    if (encoding_.nibble_steps) return put_nibbles(count, out + layout_.scale_steps);
    scale_steps_.deal<1>(count, out + layout_.scale_steps);
    if (encoding_.affine) bias_steps_.deal<1>(count, out + layout_.bias_steps);
  }

 private:
  void put_floats(Lanes& floats, std::byte* out) const {
    const int bytes = quant::bytes_of(encoding_.scalar);
    const bool pair = encoding_.span < kBlock;
    if (bytes == 4) return pair ? floats.deal<4>(2, out) : floats.deal<4>(1, out);
    if (bytes == 2) return pair ? floats.deal<2>(2, out) : floats.deal<2>(1, out);
    return pair ? floats.deal<1>(2, out) : floats.deal<1>(1, out);
  }

  void put_nibbles(int count, std::byte* out) {
    constexpr int kMostNibbles = 16;
    std::array<std::int8_t, kMostNibbles * kLanes> biases;
    for (; count > 0; count -= kMostNibbles, out += biases.size()) {
      const int now = std::min(count, kMostNibbles);
      scale_steps_.deal<1>(now, out);
      bias_steps_.deal<1>(now, reinterpret_cast<std::byte*>(biases.data()));
      for (int at = 0; at < now * kLanes; at += kLanes) {
        for (int i = at; i < at + kLanes; ++i) out[i] |= static_cast<std::byte>(-16 * biases[i]);
      }
    }
  }

  Encoding encoding_;
  SpanLayout layout_;
  Lanes scales_;
  Lanes biases_;
  Lanes scale_steps_;
  Lanes bias_steps_;
};

// Calls put_block(first column, place) for each block.
template <class PutBlock>
void pack_spans(const Panels& panels, const PanelRows& rows, std::byte* out, PutBlock put_block) {
  const SpanLayout layout = span_layout(panels.encoding);
  Headers headers(panels.encoding, rows);
  for (int column = 0; column < panels.columns; out += layout.bytes) {
    headers.put(out);
    for (int block = 0; block < layout.blocks; ++block, column += kBlock) {
      put_block(column, place_block(layout, out, block));
    }
  }
}

template <int Bits>
void pack_quantised(const Panels& panels, const PanelRows& rows, std::byte* out) {
  const Lanes codes(rows, &RowParts::codes);
  pack_spans(panels, rows, out, [&](int column, BlockPlace<std::byte> to) {
    pack_block<Bits>(codes, column, to.words);
  });
}

void pack_fp8(const Panels& panels, const PanelRows& rows, std::byte* out) {
  Lanes codes(rows, &RowParts::codes);
  pack_spans(panels, rows, out,
             [&](int /*column*/, BlockPlace<std::byte> to) { codes.deal<1>(kBlock, to.words); });
}

void pack_lattice(const Panels& panels, const PanelRows& rows, std::byte* out) {
  const LatticeBlocks blocks(panels.encoding);
  pack_spans(panels, rows, out, [&](int column, BlockPlace<std::byte> to) {
    blocks.pack(rows, column, to.words, to.steps);
  });
}

using PackPanel = void (*)(const Panels&, const PanelRows&, std::byte* out);

PackPanel packer_for(const Encoding& encoding) {
  constexpr std::array<PackPanel, 9> kByWidth{
      pack_plain,        nullptr,           pack_quantised<2>, pack_quantised<3>, pack_quantised<4>,
      pack_quantised<5>, pack_quantised<6>, nullptr,           pack_quantised<8>};
  if (encoding.lattice != nullptr) return pack_lattice;
  return encoding.fp8 ? pack_fp8 : kByWidth.at(encoding.bits);
}

// One row's parts of one block, taken back out of a panel.
class BlockParts {
 public:
  explicit BlockParts(const Encoding& encoding)
      : encoding_(encoding), layout_(span_layout(encoding)), plan_(bit_plan(encoding.bits)) {}

  RowParts read(const std::byte* span, int block, int lane) {
    const RowParts parts{.codes = codes_.data(),
                         .scales = scales_.data(),
                         .biases = biases_.data(),
                         .scale_steps = scale_steps_.data(),
                         .bias_steps = bias_steps_.data(),
                         .points = points_.data(),
                         .flags = flags_.data()};
    const int bytes = quant::bytes_of(encoding_.scalar);
    for (int i = 0; i * encoding_.span < kBlock; ++i) {
      const std::byte* const scale = span + (i * kLanes + lane) * bytes;
      std::memcpy(&scales_[i * bytes], scale, bytes);
      if (encoding_.affine) std::memcpy(&biases_[i * bytes], scale + layout_.biases, bytes);
    }
    const BlockPlace from = place_block(layout_, span, block);
    if (encoding_.lattice != nullptr) {
      LatticeBlocks(encoding_).unpack(from.words, from.steps, lane, parts);
    } else {
      read_codes(from.words, lane);
      if (encoding_.subgroup != 0) read_steps(from.steps + lane);
    }
    return parts;
  }

 private:
  void read_codes(const std::byte* words, int lane) {
    for (int column = 0; column < kBlock; ++column) {
      int code = 0;
      for (const BitPiece& piece : plan_.pieces[column / 4]) {
        const int at = encoding_.fp8 ? column * kLanes + lane
                                     : piece.word * kWordBytes + 4 * lane + column % 4;
        code |= (static_cast<int>(words[at]) >> piece.from & ((1 << piece.width) - 1)) << piece.to;
      }
      codes_[column] = static_cast<std::uint8_t>(code);
    }
  }

  void read_steps(const std::byte* steps) {
    for (int group = 0; group < kBlock / encoding_.subgroup; ++group, steps += kLanes) {
      const int scale = static_cast<int>(*steps);
      const int bias = static_cast<int>(steps[layout_.bias_steps - layout_.scale_steps]);
      scale_steps_[group] = static_cast<std::int8_t>(encoding_.nibble_steps ? scale & 15 : scale);
      bias_steps_[group] = static_cast<std::int8_t>(encoding_.nibble_steps ? -(bias >> 4) : bias);
    }
  }

  Encoding encoding_;
  SpanLayout layout_;
  BitPlan plan_;
  std::array<std::uint8_t, kBlock> codes_{};
  std::array<std::byte, 2 * sizeof(float)> scales_{};
  std::array<std::byte, 2 * sizeof(float)> biases_{};
  std::array<std::int8_t, 2> scale_steps_{};
  std::array<std::int8_t, 2> bias_steps_{};
  std::array<std::byte, kQuads * sizeof(std::uint16_t)> points_{};
  std::array<std::uint8_t, kOctets> flags_{};
};

}  // namespace

Panels panels_for(const quant::EncodedMatrix& matrix) {
  const Encoding& encoding = matrix.codec.encoding;
  const std::size_t spans = matrix.columns / std::max(encoding.span, kBlock);
  const std::size_t bytes = encoding.plain() ? std::size_t{kLanes} * round_up(matrix.columns, 2) *
                                                   quant::bytes_of(encoding.scalar)
                                             : spans * span_layout(encoding).bytes;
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
    packer_for(panels.encoding)(panels, rows, out);
  }
}

void unpack_row(const Panels& panels, quant::TensorScale tensor_scale, int row, float* out) {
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
  const SpanLayout layout = span_layout(encoding);
  BlockParts parts(encoding);
  Encoding of_a_block = encoding;
  of_a_block.span = std::min(encoding.span, kBlock);
  for (int block = 0; block < panels.columns / kBlock; ++block, out += kBlock) {
    const std::byte* span = panel + std::ptrdiff_t{block / layout.blocks} * layout.bytes;
    quant::dequantise_row(of_a_block, parts.read(span, block % layout.blocks, lane), tensor_scale,
                          {out, kBlock});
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
  const auto copy_values = [&](int value_bytes, std::size_t bytes) {
    if (value_bytes == 1) return copy(std::uint8_t{}, bytes);
    value_bytes == 2 ? copy(std::uint16_t{}, bytes) : copy(std::uint32_t{}, bytes);
  };
  if (encoding.plain())
    return copy_values(encoding.scalar == Scalar::f16 ? 2 : 4, from.panel_bytes);
  const SpanLayout layout = span_layout(encoding);
  for (int column = 0; column < from.columns; column += layout.blocks * kBlock) {
    copy_values(quant::bytes_of(encoding.scalar), layout.scale_steps);
    copy_values(1, layout.words - layout.scale_steps);
    copy_values(encoding.fp8 ? 1 : 4, layout.bytes - layout.words);
  }
}

}  // namespace headrace::backend::cpu
