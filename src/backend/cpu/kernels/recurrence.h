// The gated delta rule, token by token, so that a prompt can be cut anywhere. For each token,
//
//   delta = beta * (v - decay * (S' k));   S = fma(k, delta, decay * S);   out = S' q
//
// where S' k and S' q are chains of fused multiply-adds over the key index, in order. The next
// token's S' k is gathered in the same pass that writes S, so a token reads the state once.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/lanes.h"

namespace headrace::backend::cpu {

template <class Isa>
class DeltaRule {
 public:
  static void recur(const Recurrence& job) {
    for (int column = 0; column < job.value_size; column += kStrip) run_strip(job, column);
  }

 private:
  using F = Floats<Isa>;
  static constexpr int kParts = kStrip / kLanes;
  using Strip = F[kParts];

  static void run_strip(const Recurrence& job, int column) {
    const float* from = job.state_in + column * job.key_size;
    float* const to = job.state_out + column * job.key_size;

    Strip recalled = {};
    for (int i = 0; i < job.key_size; ++i) {
      HEADRACE_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const float* state = from + i * kStrip + part * kLanes;
        __builtin_prefetch(state + 16 * kStrip);
        recalled[part] = fma(F::all(job.keys[i]), F::load(state), recalled[part]);
      }
    }
    for (int token = 0; token + 1 < job.tokens; ++token, from = to) {
      run_token<false>(job, token, column, from, to, recalled);
    }
    run_token<true>(job, job.tokens - 1, column, from, to, recalled);
  }

  template <bool Last>
  HEADRACE_INLINE static void run_token(const Recurrence& job, int token, int column,
                                        const float* from, float* to, Strip& recalled) {
    const int size = job.key_size;
    const float* const key = job.keys + token * size;
    const float* const query = job.queries + token * size;
    const F decay = F::all(job.decays[token]);
    Strip delta;
    Strip out = {};
    HEADRACE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const F value = F::load(job.values + token * job.value_size + column + part * kLanes);
      delta[part] = F::all(job.betas[token]) * fma(-decay, recalled[part], value);
      recalled[part] = F::all(0);
    }
    for (std::ptrdiff_t i = 0; i < size; ++i) {
      const F k = F::all(key[i]);
      const F q = F::all(query[i]);
      const F next_k = F::all(Last ? 0 : key[size + i]);
      HEADRACE_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const std::ptrdiff_t at = i * kStrip + part * kLanes;
        // The memory is idle in this pass, so it fetches the next strip.
        if constexpr (Last) __builtin_prefetch(from + size * kStrip + at, 0, 2);
        const F state = fma(k, delta[part], decay * F::load(from + at));
        state.store(to + at);
        out[part] = fma(q, state, out[part]);
        if constexpr (!Last) recalled[part] = fma(next_k, state, recalled[part]);
      }
    }
    HEADRACE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      out[part].store(job.out + token * job.value_size + column + part * kLanes);
    }
  }
};

}  // namespace headrace::backend::cpu
