#include "backend/cpu/weight_store.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <numeric>

#include "backend/cpu/packing.h"
#include "base/error.h"

namespace headrace::backend::cpu {
namespace {

// Read and repacked at once: small enough to stay in the second-level cache between the two.
constexpr std::size_t kPieceBytes = std::size_t{256} << 10;
// A piece of a transposed matrix takes a little from every stored row, so it must be larger.
constexpr std::size_t kTransposedPieceBytes = std::size_t{4} << 20;

std::size_t allocation_bytes(const Panels& panels) {
  constexpr std::size_t kCacheLine = 64;
  return (panels.count * panels.panel_bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
}

// Disks, and spinning ones above all, are fastest when read from start to end.
std::vector<std::size_t> in_file_order(const std::vector<quant::EncodedMatrix>& sources) {
  std::vector<std::size_t> order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::size_t a, std::size_t b) {
    const auto& first = sources[a].planes[0];
    const auto& second = sources[b].planes[0];
    return first.source == second.source ? first.offset < second.offset
                                         : first.source < second.source;
  });
  return order;
}

}  // namespace

MatrixId WeightStore::add(const quant::EncodedMatrix& source) {
  const Matrix matrix{panels_for(source), source.rows,
                      kernels_.find_multiply(source.codec.encoding)};
  if (matrix.multiply == nullptr) fail("the CPU has no kernel for {} weights", source.codec.name);
  bytes_ += allocation_bytes(matrix.panels);
  digest_.declare(source);
  sources_.push_back(source);
  matrices_.push_back(matrix);
  matrices_.back().tensor_scale = source.tensor_scale.value_or(quant::TensorScale{});
  matrices_.back().transform = source.transform;
  if (source.transform && transforms_.insert(source.transform.get()).second) {
    transform_bytes_ += source.transform->bytes();
  }
  return static_cast<MatrixId>(matrices_.size() - 1);
}

MatrixId WeightStore::add_blank(MatrixId like, int rows) {
  quant::EncodedMatrix blank = sources_[static_cast<std::size_t>(like)];
  blank.rows = rows;
  const MatrixId id = add(blank);
  sources_.back().rows = 0;  // There is nothing to read.
  return id;
}

void WeightStore::copy_row(MatrixId from, int from_row, MatrixId to, int to_row) {
  std::byte* const start = memory_.data() + ((*this)[to].panels.data - memory_.data());
  cpu::copy_row((*this)[from].panels, from_row, start, to_row);
}

VectorId WeightStore::add(std::span<const float> values) {
  digest_.declare(values);
  vectors_.emplace_back(values.begin(), values.end());
  return static_cast<VectorId>(vectors_.size() - 1);
}

void WeightStore::load(ThreadPool& pool, const Backend::Progress& progress) {
  struct Piece {
    std::size_t matrix;
    int first_row;
    int rows;
    std::byte* out;
  };
  memory_ = Pages(bytes_);
  // In the order of their declaration, which makes each expert one block.
  std::vector<std::byte*> starts;
  for (std::byte* free = memory_.data(); Matrix & matrix : matrices_) {
    starts.push_back(free);
    matrix.panels.data = free;
    free += allocation_bytes(matrix.panels);
  }

  std::vector<Piece> pieces;
  std::uint64_t total = 0;
  for (const std::size_t index : in_file_order(sources_)) {
    total += sources_[index].stored_bytes();
    const Matrix& matrix = matrices_[index];
    const std::size_t panel_bytes = matrix.panels.panel_bytes;
    const std::size_t piece_bytes = sources_[index].by_column ? kTransposedPieceBytes : kPieceBytes;
    const int rows = kLanes * std::max(1, static_cast<int>(piece_bytes / panel_bytes));
    for (int first = 0; first < sources_[index].rows; first += rows) {
      pieces.push_back({index, first, std::min(rows, matrix.rows - first),
                        starts[index] + first / kLanes * panel_bytes});
    }
  }

  // A thread takes a run of pieces, so that two seldom wait for the same huge page to be cleared.
  constexpr int kRun = 32;
  const int count = static_cast<int>(pieces.size());
  std::vector<quant::RowReader> readers(pool.size());
  std::atomic<std::uint64_t> done = 0;
  pool.run(divide_up(count, kRun), [&](int run, int thread) {
    for (int index = run * kRun; index < std::min(count, (run + 1) * kRun); ++index) {
      const Piece& piece = pieces[index];
      const quant::EncodedMatrix source = sources_[piece.matrix].slice(piece.first_row, piece.rows);
      pack(source, readers[thread], piece.out);
      const Panels packed = panels_for(source);
      digest_.add_piece(piece.out - memory_.data(), {piece.out, packed.count * packed.panel_bytes});
      done += source.stored_bytes();
    }
    if (const std::uint64_t now = done; thread == 0 && now < total) progress(now);
  });
  progress(total);
  sources_ = {};
}

}  // namespace headrace::backend::cpu
