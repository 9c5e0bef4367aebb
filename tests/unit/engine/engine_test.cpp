#include "engine/engine.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <future>

#include "engine/memory_plan.h"
#include "engine/scheduler.h"
#include "support/random_model.h"

namespace headrace::engine {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct Recorder : Listener {
  void on_prompt_token(const Sample& sample) override { prompt.push_back(sample); }
  bool on_token(const Sample& sample) override {
    reply.push_back(sample);
    return go_on();
  }
  void on_finish(const Outcome& result) override { promise.set_value(result); }

  std::function<bool()> go_on = [] { return true; };
  std::vector<Sample> prompt;
  std::vector<Sample> reply;
  std::promise<Outcome> promise;
  std::shared_future<Outcome> outcome = promise.get_future();
};

// Forces token 7 at every third place, and otherwise allows only even tokens.
class EvenOrSeven : public Constraint {
 public:
  std::optional<Token> forced() const override {
    return length_ % 3 == 2 ? std::optional(7) : std::nullopt;
  }
  void mask(std::span<std::uint32_t> allowed) const override {
    for (std::uint32_t& word : allowed) word &= 0x55555555U;
  }
  void advance(Token /*token*/) override { ++length_; }
  void roll_back(int count) override { length_ -= count; }

 private:
  int length_ = 0;
};

class Serving : public ::testing::Test {
 protected:
  static Options options(int chunk) {
    Options chosen;
    chosen.threads = 2;
    chosen.context = 700;
    chosen.chunk = chunk;
    chosen.token_count = 150;
    return chosen;
  }

  Request request(int prompt, int reply) {
    Request made;
    made.prompt = random_.tokens(prompt, 150);
    made.max_tokens = reply;
    made.top_logprobs = 3;
    made.sampling.seed = random_.bits();
    made.sampling.presence_penalty = 0.5F;
    return made;
  }

  std::shared_ptr<Recorder> run(const Request& asked,
                                std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>()) {
    engine_.submit(asked, recorder);
    recorder->outcome.wait();
    return recorder;
  }

  const testing::RandomModel model_ = testing::ragged_dense();
  testing::Random random_{21};
  Engine engine_{model_.architecture, model_.tensors, options(512)};
};

// Four pages for four slots: requests queue, share steps, and lose their pages to older ones.
TEST_F(Serving, CrowdedRequestsGetTheBitsOfTheirSoloRuns) {
  LoadedModel loaded(model_.architecture, model_.tensors, options(37));
  Limits limits = loaded.limits();
  limits.kv_pages = 4;
  Scheduler scheduler(loaded.backend(), loaded.decoder(), limits);
  std::vector<std::pair<Request, std::shared_ptr<Recorder>>> jobs;
  std::vector<Ticket> tickets(14);
  for (const Ticket& ticket : tickets) {
    Request asked = request(1 + random_.below(300), random_.below(390));
    asked.score_prompt = random_.below(2) == 0;
    jobs.emplace_back(asked, std::make_shared<Recorder>());
    scheduler.add(std::make_unique<Job>(asked, jobs.back().second, ticket, 700));
    for (int steps = random_.below(60); steps > 0; --steps) scheduler.step();
    if (jobs.size() % 5 == 0) ticket.cancel();
  }
  while (!scheduler.idle()) scheduler.step();

  for (std::size_t i = 0; const auto& [asked, crowded] : jobs) {
    const auto solo = run(asked);
    const bool cancelled = crowded->outcome.get().finish == Finish::cancelled;
    EXPECT_EQ(cancelled, tickets[i++].cancelled());
    if (cancelled) {
      solo->prompt.resize(crowded->prompt.size());
      solo->reply.resize(crowded->reply.size());
    }
    EXPECT_EQ(crowded->prompt, solo->prompt);
    EXPECT_EQ(crowded->reply, solo->reply);
  }
}

TEST_F(Serving, AShortPromptDoesNotWaitForALongOne) {
  LoadedModel loaded(model_.architecture, model_.tensors, options(32));
  Scheduler scheduler(loaded.backend(), loaded.decoder(), loaded.limits());
  const auto slow = std::make_shared<Recorder>();
  const auto quick = std::make_shared<Recorder>();
  scheduler.add(std::make_unique<Job>(request(600, 5), slow, Ticket(), 700));
  scheduler.add(std::make_unique<Job>(request(10, 5), quick, Ticket(), 700));
  for (int step = 0; step < 5; ++step) scheduler.step();
  EXPECT_EQ(quick->reply.size(), 5);
  EXPECT_TRUE(slow->reply.empty());
}

TEST_F(Serving, ScoringAReplyAsAPromptGivesTheSameBits) {
  Request asked = request(1, 80);
  const auto reply = run(asked)->reply;
  for (const Sample& sample : reply) asked.prompt.push_back(sample.chosen.token);
  asked.score_prompt = true;
  asked.max_tokens = 0;
  const auto scored = run(asked);
  EXPECT_EQ(scored->prompt, reply);
  EXPECT_TRUE(scored->reply.empty());
}

TEST_F(Serving, StopsAtTheWindowAndNeverSamplesPadding) {
  const auto result = run(request(300, 100000));
  EXPECT_EQ(result->outcome.get().finish, Finish::length);
  EXPECT_EQ(result->reply.size(), 400);
  for (const Sample& sample : result->reply) ASSERT_LT(sample.chosen.token, 150);
}

TEST_F(Serving, StopTokensWaitForTheLeastLength) {
  Request asked = request(5, 50);
  asked.stop_tokens = {33};
  asked.sampling.logit_bias = {{33, 100}};
  asked.min_tokens = 6;
  const auto result = run(asked);
  EXPECT_EQ(result->outcome.get().finish, Finish::stop_token);
  EXPECT_EQ(result->reply.size(), 7);
}

TEST_F(Serving, ObeysAConstraint) {
  Request asked = request(5, 60);
  asked.constraint = std::make_shared<EvenOrSeven>();
  const auto result = run(asked);
  ASSERT_EQ(result->reply.size(), 60);
  for (int i = 0; const Sample& sample : result->reply) {
    EXPECT_TRUE(i++ % 3 == 2 ? sample.chosen.token == 7 : sample.chosen.token % 2 == 0);
  }
}

TEST_F(Serving, AListenerThatThrowsFailsAlone) {
  const auto other = std::make_shared<Recorder>();
  engine_.submit(request(5, 300), other);
  const auto broken = std::make_shared<Recorder>();
  broken->go_on = []() -> bool { throw Error("broken listener"); };
  EXPECT_EQ(run(request(5, 10), broken)->outcome.get().error, "broken listener");
  EXPECT_EQ(other->outcome.get().reply_tokens, 300);
}

TEST_F(Serving, RefusesWhatItCannotRun) {
  EXPECT_THROW(run(request(700, 1)), PromptTooLong);
  EXPECT_THAT([&] { run(request(0, 1)); }, ThrowsMessage<Error>(HasSubstr("empty")));
  Request asked = request(3, 1);
  asked.prompt[1] = 203;
  EXPECT_THAT([&] { run(asked); }, ThrowsMessage<Error>(HasSubstr("from 0 to 202, not 203")));
}

TEST(MemoryPlanning, ShrinksTheDefaultWindowAndRefusesAnAskedOne) {
  constexpr std::uint64_t kMiB = 1 << 20;
  MemoryNeeds needs{{1000 * kMiB, 128 * kMiB, 10 * kMiB, kMiB}, 4, 262144, 0};
  EXPECT_EQ(plan_memory(needs, 9000 * kMiB).context, 262144);
  EXPECT_EQ(plan_memory(needs, 9000 * kMiB).kv_pages, 4096);
  EXPECT_EQ(plan_memory(needs, 1396 * kMiB).context, 25600);
  EXPECT_THAT([&] { plan_memory(needs, 900 * kMiB); },
              ThrowsMessage<Error>(HasSubstr("900.0 MiB is available")));
  needs.asked_context = 30000;
  EXPECT_THAT([&] { plan_memory(needs, 1396 * kMiB); },
              ThrowsMessage<Error>(HasSubstr("-c 25600 would fit")));
}

}  // namespace
}  // namespace headrace::engine
