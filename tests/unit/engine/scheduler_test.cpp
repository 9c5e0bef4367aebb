#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "engine/turns.h"
#include "workshop.h"

namespace headrace::engine {
namespace {

using ::testing::ElementsAre;

class Scheduling : public ::testing::Test {
 protected:
  Request request(int prompt, int reply, bool background = false) {
    Request made = random_request(random_, prompt, reply);
    made.background = background;
    return made;
  }

  static void run_until(Workshop& shop, const std::function<bool()>& done) {
    while (!done()) {
      ASSERT_FALSE(shop.scheduler().idle());
      shop.scheduler().step();
    }
  }

  // The share of a reply's solo rate that it keeps while a long prompt is read, and the prompt's.
  std::pair<double, double> shares(bool background_reply, bool background_prompt) {
    Workshop shop(model_, {.rows = 50, .context = 2000});
    shop.layer_seconds = [](const backend::Step& step) { return 4.0 + step.rows.size(); };
    const auto reply = shop.add(request(1, 1999, background_reply));
    run_until(shop, [&] { return !reply->reply.empty(); });
    const double start = shop.now;
    const auto prompt = shop.add(request(1000, 1, background_prompt));
    run_until(shop, [&] { return prompt->ended(); });
    const double layer_time = (shop.now - start) / shop.decoder().layers();
    return {5.0 * static_cast<double>(reply->reply.size()) / layer_time, 20 * 54 / layer_time};
  }

  const testing::RandomModel model_ = testing::ragged_dense();
  testing::Random random_{3};
};

TEST_F(Scheduling, AdmitsShortPromptsFirstAndBackgroundLast) {
  Workshop shop(model_, {.sequences = 1});
  std::vector<int> order;
  for (const auto& [length, background] :
       {std::pair{2, true}, {90, false}, {1, true}, {30, false}, {60, false}}) {
    shop.add(request(length, 1, background))->go_on = [&order, name = length](const auto&) {
      order.push_back(name);
      return true;
    };
  }
  shop.run_all();
  EXPECT_THAT(order, ElementsAre(30, 60, 90, 1, 2));
}

TEST_F(Scheduling, AFloodOfShortPromptsStarvesNobody) {
  for (const bool background : {false, true}) {
    Workshop shop(model_, {.sequences = 1});
    const auto patient = shop.add(request(200, 1, background));
    std::vector<std::shared_ptr<Recorder>> flood;
    run_until(shop, [&] {
      flood.push_back(shop.add(request(3, 1)));
      return patient->ended();
    });
    EXPECT_EQ(std::ranges::count_if(flood, &Recorder::ended),
              background ? kAdmissionPatience.background : kAdmissionPatience.usual);
  }
}

TEST_F(Scheduling, ABacklogDoesNotFallDueAllAtOnce) {
  Workshop shop(model_, {.sequences = 1});
  std::vector<std::shared_ptr<Recorder>> backlog;
  for (int i = 0; i < 20; ++i) backlog.push_back(shop.add(request(1, 1, true)));
  std::shared_ptr<Recorder> last;
  for (int i = 0; i < 100; ++i) last = shop.add(request(2, 1));
  run_until(shop, [&] { return last->ended(); });
  EXPECT_EQ(std::ranges::count_if(backlog, &Recorder::ended), 1);
}

TEST_F(Scheduling, FillsEverySlotWhenEachWindowFits) {
  Workshop shop(model_, {.sequences = 4, .kv_pages = 4, .context = 256});
  std::vector<std::shared_ptr<Recorder>> all;
  for (int i = 0; i < 4; ++i) all.push_back(shop.add(request(3, 999)));
  run_until(shop, [&] { return !all.back()->reply.empty(); });
  EXPECT_FALSE(all.front()->ended());
}

TEST_F(Scheduling, ALongPromptAdvancesAmongShortOnes) {
  Workshop shop(model_, {.rows = 32});
  const auto slow = shop.add(request(600, 1));
  auto quick = shop.add(request(10, 5));
  run_until(shop, [&] { return quick->ended(); });
  EXPECT_TRUE(slow->reply.empty());
  for (int step = 0; step < 2000 && !slow->ended(); ++step) {
    shop.add(request(10, 1));
    shop.scheduler().step();
  }
  EXPECT_TRUE(slow->ended());
}

TEST_F(Scheduling, SharesTimeBetweenAReplyAndAPrompt) {
  const auto [reply, prompt] = shares(false, false);
  EXPECT_NEAR(reply, 3.0 / 8, 0.02);
  EXPECT_NEAR(prompt, 5.0 / 8, 0.02);
  EXPECT_NEAR(shares(true, false).first, 1.0 / 8, 0.02);
  EXPECT_NEAR(shares(false, true).second, 1.0 / 8, 0.02);
}

TEST_F(Scheduling, AReplyWaitsForOneLayerOfAPromptAtMost) {
  Workshop shop(model_, {.rows = 100});
  shop.layer_seconds = [](const backend::Step& step) { return step.rows.size(); };
  const auto reply = shop.add(request(1, 600));
  double last = 0;
  double longest = 0;
  reply->go_on = [&](const auto&) {
    longest = std::max(longest, shop.now - std::exchange(last, shop.now));
    return true;
  };
  shop.add(request(600, 1));
  shop.run_all();
  EXPECT_EQ(longest, 100 + shop.decoder().layers());
}

TEST_F(Scheduling, CancellingStopsWorkAtOnceInEveryPhase) {
  for (const int steps : {0, 2, 4, 60}) {
    Workshop shop(model_, {.sequences = 1});
    const auto recorder = shop.add(request(600, 100));
    for (int step = 0; step < steps; ++step) shop.scheduler().step();
    EXPECT_EQ(recorder->reply.empty(), steps < 60);
    const double before = shop.now;
    recorder->ticket.cancel();
    shop.scheduler().step();
    EXPECT_EQ(shop.now, before);
    EXPECT_TRUE(shop.scheduler().idle());
    EXPECT_EQ(recorder->outcome.get().finish, Finish::cancelled);
  }
}

TEST_F(Scheduling, AnEvictedReplyIsReadAgainWithItsRoles) {
  const Request first = request(250, 400);
  const Request second = request(200, 300);
  Workshop shop(model_, {.kv_pages = 3});
  const auto solo = shop.run(second);

  int replayed = 0;
  shop.layer_seconds = [&](const backend::Step& step) {
    replayed += std::ranges::count_if(step.rows, [](const backend::Row& row) {
      return row.role == backend::Role::reply && !row.wants_logits;
    });
    return 1;
  };
  shop.add(first);
  shop.scheduler().step();
  const auto evicted = shop.run(second);
  EXPECT_GT(replayed, 0);
  EXPECT_TRUE(evicted->reply == solo->reply);
}

}  // namespace
}  // namespace headrace::engine
