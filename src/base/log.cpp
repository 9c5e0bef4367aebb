#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <memory>
#include <string>

#include "base/escape.h"

namespace headrace::log {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("headrace", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%H:%M:%S %^%-7l%$ %v");
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  static_assert(static_cast<int>(Level::error) == spdlog::level::err);
  return static_cast<spdlog::level::level_enum>(level);
}

}  // namespace

void set_level(Level level) { logger().set_level(to_spdlog(level)); }

bool enabled(Level level) { return logger().should_log(to_spdlog(level)); }

void write(Level level, std::string_view message) {
  const std::string line = escape_controls(message);
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace headrace::log
