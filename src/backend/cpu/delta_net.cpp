#include "backend/cpu/delta_net.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/portable_math.h"

namespace headrace::backend::cpu {
namespace {

// Tokens whose queries and keys stay in cache while each strip of a head's state passes over them.
constexpr int kBurst = 32;
constexpr int kHeadsPerTask = 16;
constexpr float kLengthEpsilon = 1e-6F;

double softplus(double x) {
  return x > 20 || std::isnan(x) ? x : portable::log(1 + portable::exp(x));
}

// The tiniest decays count as 0: their products would be subnormal, which is slow on some CPUs.
float decay_of(double exponent) {
  return exponent < -48 ? 0 : static_cast<float>(portable::exp(exponent));
}

int most_tokens(const Capacity& capacity) {
  return capacity.rows + capacity.sequences * capacity.tentative_rows;
}

}  // namespace

DeltaNet::DeltaNet(const Context& context)
    : context_(context),
      shape_(context.architecture.delta),
      value_stride_(round_up(shape_.value_size, kStrip)),
      params_(context.layers(checkpoint::Mixer::delta)),
      prepared_(context.workspace.take(sizeof(float) * most_tokens(context.capacity) *
                                       (2 * shape_.keys() + shape_.value_heads * value_stride_))) {
  const Capacity& capacity = context.capacity;
  for (int i = 0; i < capacity.sequences; ++i) states_.emplace_back(context);
  runs_.reserve(capacity.sequences);
  inputs_.reserve(most_tokens(capacity));
  history_.reserve(most_tokens(capacity) + capacity.sequences * shape_.conv_width);
  for (int thread = 0; thread < context.pool.size(); ++thread) {
    scratch_.push_back({context.workspace.take(sizeof(float) * shape_.key_size * value_stride_),
                        context.workspace.take(sizeof(float) * kBurst * value_stride_)});
  }
}

float* DeltaNet::prepared(int head, int token) const {
  const std::size_t tokens = inputs_.size();
  const int key_like = 2 * shape_.key_heads;
  if (head < key_like) return prepared_.data<float>() + (head * tokens + token) * shape_.key_size;
  return prepared_.data<float>() + key_like * tokens * shape_.key_size +
         ((head - key_like) * tokens + token) * value_stride_;
}

void DeltaNet::run(const Batch& batch, const DeltaParams& params, const Buffers& buffers) {
  params_[params.state_layer] = params;
  gather(batch, params.state_layer, buffers);

  const int heads = 2 * shape_.key_heads + shape_.value_heads;
  const int parts = divide_up(heads, kHeadsPerTask);
  const int tokens = static_cast<int>(inputs_.size());
  context_.pool.run(parts * divide_up(tokens, kBurst), [&](int task, int /*thread*/) {
    const int head = task % parts * kHeadsPerTask;
    const int first = task / parts * kBurst;
    for (int token = first; token < std::min(tokens, first + kBurst); ++token) {
      convolve(params, token, head, std::min(heads, head + kHeadsPerTask));
    }
  });

  const int runs = static_cast<int>(runs_.size());
  context_.pool.run(runs * shape_.value_heads, [&](int task, int thread) {
    run_head(runs_[task / shape_.value_heads], params, task % shape_.value_heads, buffers, thread);
  });
  context_.pool.run(runs,
                    [&](int run, int /*thread*/) { remember(runs_[run], params.state_layer); });
}

void DeltaNet::save(StateId id, std::span<std::byte> into) {
  const Segment no_rows{.sequence = {id, {}}};
  const Buffer unused;
  for (int layer = 0; layer < std::ssize(params_); ++layer) {
    if (state(id).pending(layer) == 0) continue;
    run({{}, {&no_rows, 1}}, params_[layer], {unused, unused, unused, unused, unused});
  }
  state(id).save(into);
}

void DeltaNet::gather(const Batch& batch, int layer, const Buffers& buffers) {
  runs_.clear();
  inputs_.clear();
  history_.clear();
  const int earlier = shape_.conv_width - 1;
  const auto add = [&](const float* qkv, const float* a, const float* b) {
    inputs_.push_back({static_cast<int>(history_.size()) - earlier, a, b, {}});
    history_.push_back(qkv);
  };
  for (const Segment& segment : batch.segments) {
    RecurrentState& memory = state(segment.sequence.state);
    const int pending = memory.pending(layer);
    const int count = pending + segment.count;
    runs_.push_back({&memory, static_cast<int>(inputs_.size()), pending, count - segment.tentative,
                     count, segment.first});
    for (int i = 0; i < earlier; ++i) history_.push_back(memory.window(layer, i));
    for (int i = 0; i < pending; ++i) {
      const float* gates = memory.log(layer, i) + shape_.channels();
      add(memory.log(layer, i), gates, gates + shape_.value_heads);
    }
    for (int row = segment.first; row < segment.first + segment.count; ++row) {
      add(buffers.qkv[row], buffers.a[row], buffers.b[row]);
      inputs_.back().snapshot = batch.rows[row].snapshot;
    }
  }
}

void DeltaNet::convolve(const DeltaParams& params, int token, int first_head, int end_head) {
  const Kernels& kernels = context_.kernels;
  const int key_like = 2 * shape_.key_heads;
  for (int head = first_head; head < end_head; ++head) {
    const bool is_value = head >= key_like;
    const int size = is_value ? shape_.value_size : shape_.key_size;
    const int channel = is_value ? 2 * shape_.keys() + (head - key_like) * size : head * size;
    float* out = prepared(head, token);
    kernels.convolve(&history_[inputs_[token].window], context_.weights[params.conv],
                     shape_.channels(), shape_.conv_width, channel, size, out);
    if (is_value) {
      std::fill(out + size, out + value_stride_, 0.0F);
      continue;
    }
    float factor = 1 / std::sqrt(kernels.sum_squares(out, size) + kLengthEpsilon);
    if (head < shape_.key_heads) factor /= std::sqrt(static_cast<float>(size));
    kernels.scale(out, factor, nullptr, size, out);
  }
}

void DeltaNet::run_head(const Run& run, const DeltaParams& params, int head, const Buffers& buffers,
                        int thread) const {
  const WeightStore& weights = context_.weights;
  const int key_head =
      shape_.tiled_heads ? head % shape_.key_heads : head / (shape_.value_heads / shape_.key_heads);
  const int size = shape_.value_size;
  std::array<float, kBurst> decays;
  std::array<float, kBurst> betas;
  float* const lasting = run.state->matrix(params.state_layer, head);
  Recurrence job{.state_out = lasting,
                 .key_size = shape_.key_size,
                 .value_size = value_stride_,
                 .decays = decays.data(),
                 .betas = betas.data(),
                 .out = scratch_[thread].out.data<float>()};

  for (int done = 0; done < run.count; done += job.tokens) {
    const bool tentative = done >= run.lasting;
    const int first = run.first + done;
    job.tokens = std::min(kBurst, (tentative ? run.count : run.lasting) - done);
    const auto burst = std::span(inputs_).subspan(first, job.tokens);
    const auto saved = std::ranges::find_if(burst, [](auto& one) { return !one.snapshot.empty(); });
    if (saved != burst.end()) job.tokens = static_cast<int>(saved - burst.begin()) + 1;
    job.state_in = job.state_out;
    job.state_out = tentative ? scratch_[thread].matrix.data<float>() : lasting;
    job.queries = prepared(key_head, first);
    job.keys = prepared(shape_.key_heads + key_head, first);
    job.values = prepared(2 * shape_.key_heads + head, first);
    for (int i = 0; i < job.tokens; ++i) {
      const Input& input = inputs_[first + i];
      const double rate = softplus(input.a[head] + weights[params.dt_bias][head]);
      decays[i] = decay_of(weights[params.decay][head] * rate);
      betas[i] = static_cast<float>(1 / (1 + portable::exp(-input.b[head])));
    }
    context_.kernels.recur(job);
    if (saved != burst.end()) {
      std::copy_n(job.state_out, shape_.key_size * value_stride_,
                  run.state->within(saved->snapshot, lasting));
    }

    for (int i = std::max(0, run.pending - done); i < job.tokens; ++i) {
      const int row = run.first_row + done + i - run.pending;
      float* out = job.out + i * value_stride_;
      context_.normalise(out, weights[params.norm], size, out);
      context_.kernels.silu_gate(out, buffers.z[row] + head * size, size,
                                 buffers.out[row] + head * size);
    }
  }
}

// As it stands after that many of the run's tokens.
void DeltaNet::copy_window(const Run& run, int tokens, float* window) const {
  // In rising order, each part of the window is read before it is overwritten.
  const float* const* inputs = &history_[inputs_[run.first].window + tokens];
  for (int i = 0; i + 1 < shape_.conv_width; ++i) {
    std::memmove(window + i * shape_.channels(), inputs[i], sizeof(float) * shape_.channels());
  }
}

void DeltaNet::remember(const Run& run, int layer) const {
  float* const window = run.state->window(layer, 0);
  for (int i = 0; i < run.count; ++i) {
    const std::span<std::byte> snapshot = inputs_[run.first + i].snapshot;
    if (!snapshot.empty()) copy_window(run, i + 1, run.state->within(snapshot, window));
  }
  copy_window(run, run.lasting, window);
  for (int i = 0; i < run.count - run.lasting; ++i) {
    const Input& input = inputs_[run.first + run.lasting + i];
    float* log = run.state->log(layer, i);
    log = std::copy_n(history_[input.window + shape_.conv_width - 1], shape_.channels(), log);
    log = std::copy_n(input.a, shape_.value_heads, log);
    std::copy_n(input.b, shape_.value_heads, log);
  }
  run.state->absorbed(layer);
}

}  // namespace headrace::backend::cpu
