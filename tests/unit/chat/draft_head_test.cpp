#include "chat/draft_head.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace headrace::chat {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

checkpoint::Architecture shaped(int hidden, int ffn, int experts) {
  checkpoint::Architecture architecture;
  architecture.hidden = hidden;
  architecture.ffn = ffn;
  architecture.experts = experts;
  return architecture;
}

TEST(HeadSources, AShapeWithOneReleaseNeedsNoName) {
  EXPECT_THAT(head_sources(shaped(1024, 3584, 0), {"tuned"}), ElementsAre("Qwen/Qwen3.5-0.8B"));
  EXPECT_THAT(head_sources(shaped(2048, 6144, 0), {"Qwen3.6"}), ElementsAre("Qwen/Qwen3.5-2B"));
}

TEST(HeadSources, ANameChoosesAmongReleases) {
  for (const char* name : {"unsloth/Qwen3.6-35B-A3B-GGUF", "qwen3_6-3.5bpw.gguf", "QWEN-3.6"}) {
    EXPECT_THAT(head_sources(shaped(2048, 512, 256), {name, "/qwen3.5/model"}),
                ElementsAre("Qwen/Qwen3.6-35B-A3B"));
  }
  EXPECT_THAT(head_sources(shaped(5120, 17408, 0), {"model.gguf", "/Qwen3.8-27B/model.gguf"}),
              ElementsAre("Qwen/Qwen3.8-27B"));
}

TEST(HeadSources, ANameThatDoesNotTellLeavesEveryRelease) {
  for (const char* name : {"tuned-35B", "Qwen3.5-and-Qwen3.6-merged"}) {
    EXPECT_THAT(head_sources(shaped(2048, 512, 256), {name}),
                ElementsAre("Qwen/Qwen3.5-35B-A3B", "Qwen/Qwen3.6-35B-A3B"));
  }
}

TEST(HeadSources, NoHeadFitsAModelThatHasLostExperts) {
  EXPECT_THAT(head_sources(shaped(2048, 512, 192), {"Qwen3.6-35B-A3B-pruned"}), IsEmpty());
}

}  // namespace
}  // namespace headrace::chat
