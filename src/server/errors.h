// Errors as each vendor's clients expect them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "server/http.h"

namespace headrace::server {

enum class Vendor : std::uint8_t { openai, anthropic };

inline constexpr std::string_view kOverflowCode = "context_length_exceeded";

// Whose client sent a request, even one that has no route or did not arrive whole.
Vendor vendor_of(const Exchange& exchange);

std::string describe_error(Vendor vendor, const HttpError& error);

// Agents recognise this wording, and compact their history. `remark` follows it.
HttpError past_the_window(Vendor vendor, int window, std::size_t count, std::string param,
                          std::string_view remark = {});

}  // namespace headrace::server
