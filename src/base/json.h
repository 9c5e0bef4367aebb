// Declares Json without its heavy definition; a source file that reads one includes
// <nlohmann/json.hpp> itself.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <string_view>

namespace headrace {

// Objects keep their keys in order, because a prompt spells them out.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;

// Takes time linear in the text, however many keys an object has. Throws an Error that starts with
// `what` and gives the line and column.
Json parse_json(std::string_view text, std::string_view what);

Json read_json_file(const std::filesystem::path& path);

}  // namespace headrace
