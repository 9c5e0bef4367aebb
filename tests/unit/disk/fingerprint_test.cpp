#include <gtest/gtest.h>

#include <functional>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "model/weights.h"
#include "support/random_model.h"

namespace headrace::backend {
namespace {

struct Setting {
  testing::RandomModel model = testing::quantised_mixture();
  Capacity capacity{.rows = 8, .logit_rows = 1, .sequences = 1};
  std::string instruction_set;
  int threads = 1;
  int kv_pages = 1;

  Setting() { model.tensors.draft_head.reset(); }
};

std::string fingerprint(const std::function<void(Setting&)>& change) {
  Setting setting;
  change(setting);
  const auto backend =
      cpu::make_backend(setting.model.architecture, setting.capacity,
                        cpu::find_kernels(setting.instruction_set), setting.threads);
  model::declare_weights(setting.model.architecture, setting.model.tensors, *backend);
  backend->load(setting.kv_pages, [](std::uint64_t) {});
  return backend->fingerprint();
}

void flip_last_bit(quant::EncodedMatrix& matrix) {
  quant::EncodedMatrix::Plane& plane = matrix.planes[0];
  std::vector<std::byte> bytes(matrix.rows * matrix.row_bytes(0));
  plane.source->read(plane.offset, bytes);
  bytes.back() ^= std::byte{1};
  plane = {std::make_shared<MemorySource>(std::move(bytes))};
}

TEST(Fingerprint, IgnoresWhatMovesNoBit) {
  EXPECT_EQ(fingerprint([](Setting&) {}), fingerprint([](Setting& setting) {
              setting.capacity = {.rows = 64, .logit_rows = 9, .sequences = 3, .tentative_rows = 4};
              setting.instruction_set = "reference";
              setting.threads = 3;
              setting.kv_pages = 5;
            }));
}

TEST(Fingerprint, TellsApartWhatDoes) {
  const std::vector<std::function<void(Setting&)>> changes{
      [](Setting&) {},
      [](Setting& setting) { flip_last_bit(setting.model.tensors.embedding); },
      [](Setting& setting) { setting.model.tensors.layers[0].ffn_norm.back() += 1e-6F; },
      [](Setting& setting) { setting.model.architecture.norm_epsilon *= 2; },
      [](Setting& setting) { setting.model.architecture.rope.factor += 1; },
      [](Setting& setting) { setting.model.architecture.delta.tiled_heads ^= true; },
      [](Setting& setting) { setting.model.architecture.experts_used -= 1; },
      [](Setting& setting) { setting.capacity.draft_head = true; },
      [](Setting& setting) { setting.capacity.kv.keys = KvType::q8_0; },
      [](Setting& setting) { setting.capacity.kv.values = KvType::q8_0; },
  };
  std::set<std::string> seen;
  for (const auto& change : changes) {
    EXPECT_TRUE(seen.insert(fingerprint(change)).second) << "change " << seen.size();
  }
}

}  // namespace
}  // namespace headrace::backend
