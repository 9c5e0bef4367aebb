#include "hub/header.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "hub/ascii.h"

namespace headrace::hub {
namespace {

constexpr std::uint64_t kLengthBytes = sizeof(std::uint64_t);
constexpr const char* kNotesKey = "__metadata__";

constexpr auto kTypes = std::to_array<std::pair<std::string_view, int>>({{"F64", 8},
                                                                         {"I64", 8},
                                                                         {"U64", 8},
                                                                         {"F32", 4},
                                                                         {"I32", 4},
                                                                         {"U32", 4},
                                                                         {"F16", 2},
                                                                         {"BF16", 2},
                                                                         {"I16", 2},
                                                                         {"U16", 2},
                                                                         {"F8_E4M3", 1},
                                                                         {"F8_E5M2", 1},
                                                                         {"F8_E8M0", 1},
                                                                         {"I8", 1},
                                                                         {"U8", 1},
                                                                         {"BOOL", 1}});

[[noreturn]] void reject(const std::string& label, const Entry& entry, std::string_view problem) {
  fail("{}: tensor {} {}", label, excerpt(entry.name), problem);
}

std::optional<checkpoint::Shape> read_sizes(const Json& fields, const char* key) {
  const auto list = fields.find(key);
  const auto is_size = [](const Json& item) { return item.is_number_unsigned(); };
  if (list == fields.end() || !list->is_array() || list->size() > checkpoint::kMaxRank ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return std::nullopt;
  }
  return list->get<checkpoint::Shape>();
}

Entry read_entry(const std::string& label, const std::string& name, const Json& fields,
                 ByteRange data) {
  Entry entry;
  entry.name = name;
  if (name.size() > checkpoint::kMaxNameBytes) reject(label, entry, "has too long a name");
  const auto type = fields.find("dtype");
  const auto shape = read_sizes(fields, "shape");
  const auto offsets = read_sizes(fields, "data_offsets");
  if (type == fields.end() || !type->is_string() || !shape || !offsets || offsets->size() != 2) {
    reject(label, entry, "lacks a valid dtype, shape or data_offsets");
  }
  const ByteRange range{offsets->front(), offsets->back()};
  if (range.begin > range.end || range.end > data.size()) {
    reject(label, entry,
           fmt::format("has data_offsets {}; expected a range within the file's {} bytes of data",
                       checkpoint::to_string(*offsets), data.size()));
  }
  entry.type = excerpt(type->get_ref<const std::string&>());
  entry.shape = *shape;
  entry.range = {data.begin + range.begin, data.begin + range.end};

  std::uint64_t bytes = element_bytes(entry.type);
  if (bytes == 0) return entry;
  const auto overflows = [&](std::uint64_t size) {
    return __builtin_mul_overflow(bytes, size, &bytes);
  };
  if (std::ranges::any_of(entry.shape, overflows) || bytes != range.size()) {
    reject(label, entry,
           fmt::format("has {} bytes, which is wrong for {} of shape {}", range.size(), entry.type,
                       checkpoint::to_string(entry.shape)));
  }
  return entry;
}

void sort_and_check(const std::string& label, std::vector<Entry>& entries) {
  std::ranges::sort(entries, {}, [](const Entry& entry) {
    return std::pair(entry.range.begin, entry.range.end);
  });
  const auto overlap = std::ranges::adjacent_find(entries, [](const Entry& one, const Entry& next) {
    return one.range.end > next.range.begin;
  });
  if (overlap != entries.end()) {
    reject(label, *overlap, "runs into tensor " + excerpt(std::next(overlap)->name));
  }
}

}  // namespace

Header read_header(const std::string& label, std::uint64_t file_size,
                   const std::function<std::string(ByteRange)>& read) {
  if (file_size < kLengthBytes) {
    fail("{}: expected a safetensors file, found {} bytes", label, file_size);
  }
  std::uint64_t length = 0;
  std::memcpy(&length, read({0, kLengthBytes}).data(), sizeof length);
  if (const std::uint64_t most = std::min(kMaxHeaderBytes, file_size - kLengthBytes);
      length > most) {
    fail("{}: expected a safetensors header of at most {} bytes, found a claim of {}", label, most,
         length);
  }
  const ByteRange data{kLengthBytes + length, file_size};
  // Asked for from the start, which a server that ignores ranges can serve too.
  const Json members = parse_json(std::string_view(read({0, data.begin})).substr(kLengthBytes),
                                  label + ": the safetensors header");
  if (!members.is_object()) fail("{}: expected an object as the safetensors header", label);

  Header header;
  for (const auto& member : members.items()) {
    if (member.key() != kNotesKey) {
      header.entries.push_back(read_entry(label, member.key(), member.value(), data));
      continue;
    }
    for (const auto& note : member.value().items()) {
      if (note.value().is_string()) header.notes[note.key()] = note.value().get<std::string>();
    }
  }
  sort_and_check(label, header.entries);
  return header;
}

std::string write_header(const Header& header) {
  std::string text = fmt::format("{{\"{}\":{}", kNotesKey, Json(header.notes).dump());
  std::uint64_t offset = 0;
  for (const Entry& entry : header.entries) {
    const std::uint64_t begin = std::exchange(offset, offset + entry.range.size());
    const Json fields{
        {"dtype", entry.type}, {"shape", entry.shape}, {"data_offsets", {begin, offset}}};
    text += fmt::format(",{}:{}", Json(entry.name).dump(), fields.dump());
  }
  text += '}';
  // Readers that map the file want the data aligned.
  while (text.size() % kLengthBytes != 0) text += ' ';
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

int element_bytes(std::string_view type) {
  const auto* found = std::ranges::find(kTypes, type, &decltype(kTypes)::value_type::first);
  return found == kTypes.end() ? 0 : found->second;
}

}  // namespace headrace::hub
