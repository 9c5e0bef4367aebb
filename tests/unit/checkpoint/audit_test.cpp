#include "checkpoint/audit.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "checkpoint/audit_contents.h"
#include "checkpoint/audit_tally.h"
#include "quant/codecs.h"
#include "tiny.h"

namespace headrace::checkpoint {
namespace {

using ::testing::HasSubstr;

Findings find_nans(const Checkpoint& model, const AuditOptions& options) {
  Findings findings = audit_values(model, "tiny", options);
  std::erase_if(findings,
                [](const Finding& finding) { return finding.fault != Fault::nan_weights; });
  return findings;
}

void put_nan(TinyTensor& tensor, std::size_t index) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  std::memcpy(&tensor.bytes[index * sizeof nan], &nan, sizeof nan);
}

TEST(Audit, AnyOneWeightOfAnyMatrixIsFound) {
  std::mt19937 random(3);
  TinyGguf tiny("qwen35moe");
  EXPECT_TRUE(find_nans(tiny.open(), {}).empty());
  for (auto& [name, tensor] : tiny.tensors) {
    if (tensor.shape.size() < 2 || name.ends_with("conv1d.weight")) continue;
    const TinyTensor sound = tensor;
    // Most of this embedding is padding.
    put_nan(tensor, name.starts_with("token_embd") ? 0 : random() % (tensor.bytes.size() / 4));
    const Findings findings = find_nans(tiny.open(), {.most_weights = kEveryWeight, .threads = 2});
    ASSERT_EQ(findings.size(), 1U) << name;
    EXPECT_THAT(findings[0].message, HasSubstr(name));
    tensor = sound;
  }
}

TEST(Audit, ASampleReachesBothEndsOfATensorAndSkipsMostOfIt) {
  constexpr std::size_t kWeights = 3 * 64 * 32;
  for (const std::size_t index : {std::size_t{0}, kWeights / 2, kWeights - 1}) {
    TinyGguf tiny("qwen35moe");
    put_nan(tiny.tensors.at("blk.1.ffn_down_exps.weight"), index);
    EXPECT_EQ(find_nans(tiny.open(), {.most_weights = 1}).empty(), index == kWeights / 2);
  }
}

// The tally reads scales alone, so decoding every weight is an independent check.
TEST(Audit, ATallyIsFiniteWhenTheWeightsAre) {
  std::mt19937 random(5);
  quant::RowReader reader;
  for (const quant::Codec& codec :
       {quant::plain(quant::Scalar::f16), quant::q4_0(), quant::q4_k(), quant::q6_k()}) {
    int damaged = 0;
    for (int round = 0; round < 300; ++round) {
      Matrix matrix{
          .codec = codec, .rows = 1, .columns = std::max(codec.encoding.span, 32), .planes = {}};
      std::vector<std::byte> bytes(matrix.row_bytes(0));
      for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
      matrix.planes[0].source = std::make_shared<MemorySource>(std::move(bytes));
      const bool finite = std::ranges::all_of(quant::dequantise(matrix),
                                              [](float weight) { return std::isfinite(weight); });
      ASSERT_EQ(take_tally(matrix, reader).finite, finite) << codec.name;
      damaged += finite ? 0 : 1;
    }
    EXPECT_GT(damaged, 0) << codec.name;
  }
}

TEST(Audit, ATokenWithoutARow) {
  TinyHf tiny("llama");
  EXPECT_TRUE(tiny.open().warnings.empty());
  tiny.files["added_tokens.json"] = R"({"<pad>": 300})";
  EXPECT_EQ(tiny.open().warnings.at(0).fault, Fault::token_without_row);
}

TEST(Audit, NoDamageToAHeaderGivesMoreThanAnError) {
  const TinyGguf tiny("qwen35moe");
  const std::string sound = tiny.bytes();
  const std::size_t header_bytes = sound.find("token_embd.weight") + 49;
  std::mt19937 random(11);
  int audited = 0;
  for (int round = 0; round < 300; ++round) {
    std::string bytes = sound;
    bytes[random() % header_bytes] = static_cast<char>(round % 2 == 0 ? random() : 0xff);
    const auto path = tiny.home.write("tiny.gguf", bytes);
    const Inventory inventory = take_inventory(path);
    std::optional<Checkpoint> model;
    try {
      model = open_quietly(path);
      audit_values(*model, "tiny", {});
      ++audited;
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), HasSubstr("tiny.gguf"));
    }
    std::uint64_t listed = 0;
    for (const Share& share : list_contents(inventory, model ? &*model : nullptr))
      listed += share.bytes;
    ASSERT_LE(listed, bytes.size());
  }
  EXPECT_GT(audited, 0);
}

TEST(Audit, AnIndexCannotLeadOutOfTheFolder) {
  for (const char* name : {"../x", "/x", "a/../../x", R"(..\u0000/x)"}) {
    TinyHf tiny("llama");
    tiny.files["model.safetensors.index.json"] =
        fmt::format(R"({{"weight_map": {{"a": "{}"}}}})", name);
    expect_refused(tiny, {"inside its folder"});
    EXPECT_TRUE(take_inventory(tiny.home.path()).files.empty());
  }
}

}  // namespace
}  // namespace headrace::checkpoint
