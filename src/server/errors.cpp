#include "server/errors.h"

#include <utility>

#include "server/field.h"

namespace headrace::server {
namespace {

std::string_view anthropic_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 413 || status == 431) return "request_too_large";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "overloaded_error";
  return status < 500 ? "invalid_request_error" : "api_error";
}

std::string or_null(const std::string& text) { return text.empty() ? "null" : quote(text); }

}  // namespace

Vendor vendor_of(const Exchange& exchange) {
  const auto is_under = [&](std::string_view name) {
    return exchange.path().find(name) != std::string_view::npos;
  };
  if (is_under("/completions") || is_under("/responses")) return Vendor::openai;
  return is_under("/messages") || !exchange.header("anthropic-version").empty() ? Vendor::anthropic
                                                                                : Vendor::openai;
}

std::string describe_error(Vendor vendor, const HttpError& error) {
  if (vendor == Vendor::anthropic) {
    return fmt::format(R"({{"type":"error","error":{{"type":"{}","message":{}}}}})",
                       anthropic_type(error.status), quote(error.what()));
  }
  return fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                     quote(error.what()),
                     error.status < 500 ? "invalid_request_error" : "server_error",
                     or_null(error.param), or_null(error.code));
}

HttpError past_the_window(Vendor vendor, int window, std::size_t count, std::string param,
                          std::string_view remark) {
  std::string message =
      vendor == Vendor::anthropic
          ? fmt::format("prompt is too long: {} tokens > {} maximum", count, window)
          : fmt::format(
                "This model's maximum context length is {} tokens. However, your messages resulted "
                "in {} tokens. Please reduce the length of the messages.",
                window, count);
  return {400, message.append(remark), std::string(kOverflowCode), std::move(param)};
}

}  // namespace headrace::server
