#include <nlohmann/json.hpp>

#include <atomic>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/half.h"
#include "base/json.h"
#include "base/portable_math.h"
#include "base/thread_pool.h"
#include "support/files.h"

namespace headrace {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Half, EveryValueFollowsTheDefinitionAndRoundsToEven) {
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const int mantissa = bits & 1023;
    const double exact =
        exponent == 0 ? std::ldexp(mantissa, -24) : std::ldexp(1024 + mantissa, exponent - 25);
    const float value = f16_to_float(bits);
    ASSERT_EQ(value, exact);
    ASSERT_EQ(float_to_f16(-value), bits | 0x8000);

    const float middle = bits == 0x7bff ? 65520 : (value + f16_to_float(bits + 1)) / 2;
    ASSERT_EQ(float_to_f16(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(float_to_f16(middle), bits + bits % 2);
    ASSERT_EQ(float_to_f16(std::nextafter(middle, 1e9F)), bits + 1);
  }
  EXPECT_TRUE(std::isinf(f16_to_float(0x7c00)));
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(NAN))));
}

TEST(PortableMath, AgreesWithTheCLibrary) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> unit(-1, 1);
  for (int i = 0; i < 20000; ++i) {
    const double x = unit(random) * (i % 2 == 0 ? 1 : 600);
    ASSERT_NEAR(portable::exp(x) / std::exp(x), 1, 1e-15);
    ASSERT_NEAR(portable::log(std::exp(x)), std::log(std::exp(x)),
                1e-15 * std::max(1.0, std::abs(x)));
    const double angle = x * 2e4;
    ASSERT_NEAR(portable::sincos(angle).sine, std::sin(angle), 1e-15);
    ASSERT_NEAR(portable::sincos(angle).cosine, std::cos(angle), 1e-15);
  }
}

TEST(ThreadPool, RunsEachTaskOnceAcrossSleepsAndFailures) {
  ThreadPool pool(4);
  for (int round = 0; round < 3000; ++round) {
    std::vector<int> runs(round % 37);
    pool.run(static_cast<int>(runs.size()), [&](int task, int /*thread*/) { ++runs[task]; });
    ASSERT_THAT(runs, ::testing::Each(1));
    if (round % 500 != 0) continue;
    EXPECT_THROW(pool.run(9, [](int task, int) { in_range("task", task, 0, 6); }), Error);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

TEST(ThreadPool, WakesItsSleepingWorkers) {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::atomic<unsigned> threads = 0;
  // No task ends until three threads hold one each.
  pool.run(3, [&](int /*task*/, int thread) {
    threads |= 1U << thread;
    while (threads != 7) std::this_thread::yield();
  });
  EXPECT_EQ(threads, 7);
}

TEST(Json, KeepsOrderAndLetsTheLastDuplicateWin) {
  EXPECT_EQ(parse_json(R"({"b":1,"a":[{},[],null,-1.5],"b":"x"})", "it").dump(),
            R"({"b":"x","a":[{},[],null,-1.5]})");
}

TEST(Json, NamesTheFault) {
  EXPECT_THAT([] { parse_json("{\n\"a\": nope}", "the body"); },
              ThrowsMessage<Error>(HasSubstr("the body is not valid JSON: parse error at line 2")));
  EXPECT_THAT([] { parse_json(std::string(100000, '['), "it"); },
              ThrowsMessage<Error>(HasSubstr("more than 128 levels")));
}

TEST(File, DropsAByteOrderMarkAndNoticesAShortRead) {
  const testing::TempFolder folder;
  const auto path = folder.write("a b.txt", "\xEF\xBB\xBFhello");
  EXPECT_EQ(read_text_file(path), "hello");
  std::vector<std::byte> bytes(9);
  EXPECT_THAT([&] { File(path).read(0, bytes); }, ThrowsMessage<Error>(HasSubstr("cut off")));
  EXPECT_THAT([&] { read_text_file(folder.path()); },
              ThrowsMessage<Error>(HasSubstr("regular file")));
}

}  // namespace
}  // namespace headrace
