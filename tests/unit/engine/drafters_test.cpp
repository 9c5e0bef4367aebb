#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "checkpoint/draft_head.h"
#include "checkpoint/safetensors.h"
#include "engine/drafting/copy_drafter.h"
#include "engine/drafting/head_drafter.h"
#include "support/files.h"
#include "workshop.h"

namespace headrace::engine {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<Token> copies_after(std::vector<Token> prompt, int count) {
  Request request;
  request.prompt = std::move(prompt);
  const Stream stream{
      std::make_unique<Job>(request, std::make_shared<Recorder>(), Ticket(), 999), {}, {}};
  const std::vector<std::uint32_t> any_token(8, ~0U);
  stream.job->prepare(any_token);
  CopyDrafter drafter(1);
  drafter.start(stream);
  std::vector<Token> tokens;
  for (int depth = 0; depth < count; ++depth) {
    std::optional<Draft> draft;
    drafter.extend(std::array{&stream}, {&draft, 1});
    if (!draft) break;
    tokens.push_back(draft->token);
    stream.job->push_draft(draft->token);
  }
  return tokens;
}

TEST(Copies, FollowTheLongestMatchAndThenTheLatest) {
  EXPECT_THAT(copies_after({9, 1, 2, 3, 4, 5, 8, 1, 2, 3, 6, 7, 9, 1, 2, 3}, 2), ElementsAre(4, 5));
  EXPECT_THAT(copies_after({9, 1, 2, 3, 4, 5, 8, 1, 2, 3, 6, 7, 0, 1, 2, 3}, 2), ElementsAre(6, 7));
  EXPECT_THAT(copies_after({1, 2, 1, 2, 1}, 5), ElementsAre(2, 1, 2, 1, 2));
  EXPECT_THAT(copies_after({1, 2, 3, 4, 2, 3}, 2), IsEmpty());
  EXPECT_THAT(copies_after({1}, 2), IsEmpty());
}

TEST(Shortlists, StartWithTheFirstAndLastTokensAndKeepWhatIsUsed) {
  Shortlist list(64, 1000, 1024);
  std::map<int, Token> slots;
  const auto apply = [&] {
    for (const auto [slot, token] : list.changes()) slots[slot] = token;
  };
  EXPECT_TRUE(list.holds(0) && list.holds(55) && list.holds(992) && list.holds(999));
  EXPECT_FALSE(list.holds(56) || list.holds(1000));
  for (Token token = 100; token < 900; ++token) {
    list.add(std::array{token, 77});
    if (token % 50 == 0) apply();
  }
  apply();
  EXPECT_TRUE(list.holds(0) && list.holds(999) && list.holds(77) && list.holds(899));
  EXPECT_FALSE(list.holds(55) || list.holds(100));
  std::set<Token> listed;
  for (const auto& [slot, token] : slots) listed.insert(token);
  EXPECT_EQ(listed.size(), 64);
  for (Token token = 0; token < 1024; ++token) ASSERT_EQ(list.holds(token), listed.contains(token));
}

// Notes each of the head's drafts under the tokens before it and its depth.
class Witness final : public Drafter {
 public:
  using Notes = std::map<std::pair<std::vector<Token>, int>, std::pair<Token, float>>;

  Witness(const Workshop& shop, Notes& notes)
      : head_(shop.decoder(), shop.limits()), notes_(notes) {}

  void start(const Stream& stream) override { head_.start(stream); }
  bool wants_hidden(const Stream& stream, int index) const override {
    return head_.wants_hidden(stream, index);
  }
  void observe(std::span<const Progress> progress) override { head_.observe(progress); }
  void extend(std::span<const Stream* const> streams,
              std::span<std::optional<Draft>> drafts) override {
    head_.extend(streams, drafts);
    for (std::size_t i = 0; const Stream* stream : streams) {
      const auto tokens = stream->job->tokens();
      const Draft draft = *drafts[i++];
      notes_[{{tokens.begin(), tokens.end()}, stream->job->drafts()}] = {draft.token,
                                                                         draft.confidence};
    }
  }

 private:
  HeadDrafter head_;
  Notes& notes_;
};

// A fault in the head's own cache would change no reply, only the drafts.
TEST(Head, DraftsTheSameWheneverItCatchesUp) {
  const testing::RandomModel model = testing::quantised_mixture();
  testing::Random random(9);
  std::vector<Request> requests;
  for (int i = 0; i < 3; ++i) {
    requests.push_back(random_request(random, 1 + 120 * i, 200));
    requests.back().sampling.temperature = 5;  // The shared noise makes many drafts right.
  }
  Witness::Notes steady;
  Workshop alone(model, {.rows = 512, .most_drafts = 3, .least_drafts = 3});
  alone.use(drafters_of(std::make_unique<Witness>(alone, steady)));
  for (const Request& request : requests) {
    const DraftCount count = alone.run(request)->outcome.get().all_drafts();
    EXPECT_GT(count.accepted, count.verified / 4);
  }

  int compared = 0;
  for (const auto& [least, draft_seconds] : {std::pair{2, 1}, {0, 1}, {0, 3}}) {
    Witness::Notes erratic;
    Workshop crowded(model, {.rows = 13, .kv_pages = 4, .least_drafts = least});
    crowded.use(drafters_of(std::make_unique<Witness>(crowded, erratic)));
    crowded.layer_seconds = [seconds = draft_seconds](const backend::Step& step) {
      return step.rows[0].hidden.empty() ? 1 : seconds;
    };
    for (const Request& request : requests) crowded.add(request);
    crowded.run_all();
    for (const auto& [key, draft] : erratic) {
      if (!steady.contains(key)) continue;
      ASSERT_EQ(draft, steady[key]);
      ++compared;
    }
  }
  EXPECT_GT(compared, 300);
}

TEST(Head, LearnsTokensThatItsShortlistLacks) {
  const testing::RandomModel model = testing::ragged_dense();
  testing::Random random(4);
  Request request = random_request(random, 1, 300);
  request.prompt = {0};
  for (Token token = 100; token < 120; ++token) request.sampling.logit_bias.push_back({token, 50});
  request.sampling.temperature = 5;
  const auto accepted = [&](int shortlist) {
    Workshop shop(model, {.shortlist = shortlist, .most_drafts = 1, .least_drafts = 1});
    shop.use(drafters_of(std::make_unique<HeadDrafter>(shop.decoder(), shop.limits())));
    return shop.run(request)->outcome.get().all_drafts().accepted;
  };
  EXPECT_GT(accepted(0), 100);
  EXPECT_GT(accepted(64), 0.8 * accepted(0));
}

// A head of random weights is useless at a low temperature, and good when noise or a bias decides.
TEST(Head, RestsWhileItIsUselessAndWakesInAnotherLanguage) {
  testing::Random random(6);
  Workshop shop(testing::ragged_dense(), {.context = 2000, .shortlist = 64});
  shop.use(drafters_of(std::make_unique<HeadDrafter>(shop.decoder(), shop.limits())));
  double model_seconds = 0;
  int head_rows = 0;
  shop.layer_seconds = [&](const backend::Step& step) {
    const double seconds = 1 + 0.1 * static_cast<double>(step.rows.size() - 1);
    if (step.rows[0].hidden.empty()) {
      model_seconds += seconds;
    } else {
      head_rows += static_cast<int>(step.rows.size());
    }
    return step.rows[0].hidden.empty() ? seconds : seconds / 2;
  };
  Request useless = random_request(random, 500, 600);
  useless.sampling.temperature = 0;
  shop.run(useless);
  const double start = shop.now;
  model_seconds = head_rows = 0;
  shop.run(useless);
  EXPECT_LT(head_rows, 500);
  EXPECT_GT(model_seconds / (shop.now - start), 0.985);

  Request foreign = random_request(random, 1, 1000);
  foreign.sampling.temperature = 20;
  for (Token token = 100; token < 110; ++token) foreign.sampling.logit_bias.push_back({token, 900});
  EXPECT_GT(shop.run(foreign)->outcome.get().all_drafts().accepted, 600);
}

class PocketHead : public ::testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SHARED();
    const auto folder = testing::kShared / "pocket/hf";
    checkpoint::Checkpoint opened = checkpoint::open_checkpoint(folder);
    opened.tensors.draft_head = checkpoint::find_draft_head(folder, opened, {}).tensors.value();
    shop_.emplace(testing::RandomModel{opened.architecture, opened.tensors},
                  Setting{.token_count = kRows, .least_drafts = 1});
  }

  template <class Value>
  static std::vector<Value> reference(std::string_view name) {
    const auto tensors =
        checkpoint::read_safetensors(testing::kShared / "pocket/reference/activations.safetensors");
    const auto& tensor = *std::ranges::find(tensors, name, &checkpoint::StoredTensor::name);
    std::vector<Value> values(tensor.bytes / sizeof(Value));
    tensor.file->read(tensor.offset, std::as_writable_bytes(std::span(values)));
    return values;
  }

  static double reference_logprob(int row, Token token) {
    static const std::vector<float> all = reference<float>("mtp.logits");
    const auto logits = std::span(all).subspan(row * kRows, kRows);
    double total = 0;
    for (const float logit : logits) total += std::exp(double{logit});
    return logits[token] - std::log(total);
  }

  static constexpr int kRows = 1024;
  static constexpr int kWidth = 256;
  // Keys and values are held in F16, whose relative error is 2^-11, and logits reach 20.
  static constexpr double kTolerance = 0.01;
  std::optional<Workshop> shop_;
};

TEST_F(PocketHead, GivesTheReferenceLogits) {
  const HeadDrafter fills_the_shortlist(shop_->decoder(), shop_->limits());
  const auto tokens = reference<Token>("mtp.input_ids");
  const auto hidden = reference<float>("norm");
  const auto normed = reference<float>("mtp.norm");
  const std::array pages{0};
  double widest_gap = 0;
  for (int index = 0; index < std::ssize(tokens); ++index) {
    for (Token token = 0; token < kRows; ++token) {
      StepLists lists{{{{}, pages}}, {}, {{}}};
      backend::Row& row = lists.add_row(tokens[index], index, backend::Role::prompt);
      row.hidden = std::span(hidden).subspan(index * kWidth, kWidth);
      row.wants_logits = row.wants_hidden = true;
      lists.samples[0].forced = token;
      lists.samples[0].top_logprobs = 0;
      shop_->decoder().launch_draft(lists.step());
      const backend::StepResult result = shop_->decoder().backend().finish();
      widest_gap = std::max(
          widest_gap, std::abs(result.samples[0].chosen.logprob - reference_logprob(index, token)));
      ASSERT_NEAR(result.hidden[token % kWidth], normed[index * kWidth + token % kWidth],
                  kTolerance);
    }
  }
  RecordProperty("widest_gap", std::to_string(widest_gap));
  EXPECT_LT(widest_gap, kTolerance);
}

TEST_F(PocketHead, DraftsFromTheReferenceLogits) {
  Witness::Notes notes;
  shop_->use(drafters_of(std::make_unique<Witness>(*shop_, notes)));
  Request request;
  request.prompt = reference<Token>("input_ids");
  request.max_tokens = 3;
  request.sampling.temperature = 0;
  shop_->run(request);

  std::vector<Token> before = request.prompt;
  before.push_back(reference<Token>("mtp.input_ids").back());
  const auto [token, confidence] = notes.at({before, 0});
  const int row = static_cast<int>(request.prompt.size()) - 1;
  EXPECT_NEAR(std::log(confidence), reference_logprob(row, token), kTolerance);
  for (Token other = 0; other < kRows; ++other) {
    ASSERT_LE(reference_logprob(row, other), reference_logprob(row, token));
  }
}

}  // namespace
}  // namespace headrace::engine
