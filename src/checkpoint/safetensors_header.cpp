#include "checkpoint/safetensors_header.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace headrace::checkpoint {
namespace {

using Entry = SafetensorsEntry;

constexpr std::uint64_t kLengthBytes = sizeof(std::uint64_t);
constexpr const char* kNotesKey = "__metadata__";

struct Type {
  std::string_view name;
  int bytes;
};

constexpr auto kTypes = std::to_array<Type>({{"F64", 8},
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

[[noreturn]] void reject(const std::string& label, const Entry& entry, std::string_view problem,
                         Fault fault = Fault::cannot_open) {
  throw Refusal(fault, fmt::format("{}: tensor {} {}", label, entry.name, problem));
}

std::optional<Shape> read_sizes(const Json& fields, const char* key) {
  const auto list = fields.find(key);
  const auto is_size = [](const Json& item) { return item.is_number_unsigned(); };
  if (list == fields.end() || !list->is_array() || list->size() > kMaxRank ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return std::nullopt;
  }
  return list->get<Shape>();
}

void check_size(const std::string& label, const Entry& entry) {
  std::uint64_t bytes = element_bytes(entry.type);
  if (bytes == 0) return;
  const auto overflows = [&](std::uint64_t size) {
    return __builtin_mul_overflow(bytes, size, &bytes);
  };
  if (std::ranges::any_of(entry.shape, overflows)) {
    reject(label, entry,
           fmt::format("has shape {}, which no file can hold", to_string(entry.shape)));
  }
  if (bytes != entry.bytes) {
    reject(label, entry,
           fmt::format("has {} bytes; expected {} for {} of shape {}", entry.bytes, bytes,
                       entry.type, to_string(entry.shape)));
  }
}

Entry read_entry(const std::string& label, const std::string& name, const Json& fields,
                 std::uint64_t data_start, std::uint64_t data_bytes) {
  Entry entry;
  entry.name = name.substr(0, kMaxNameBytes);
  if (name.size() > kMaxNameBytes) {
    reject(label, entry,
           fmt::format("has too long a name; expected at most {} bytes", kMaxNameBytes));
  }
  const auto type = fields.find("dtype");
  const auto shape = read_sizes(fields, "shape");
  const auto offsets = read_sizes(fields, "data_offsets");
  if (type == fields.end() || !type->is_string() || !shape || !offsets || offsets->size() != 2) {
    reject(label, entry, "lacks a valid dtype, shape or data_offsets");
  }
  const std::uint64_t begin = offsets->front();
  const std::uint64_t end = offsets->back();
  if (begin > end || end > data_bytes) {
    const bool cut_off = begin <= end;
    reject(label, entry,
           fmt::format("{} data_offsets {}; expected a range within the file's {} bytes of data",
                       cut_off ? "is cut off: it has" : "has", to_string(*offsets), data_bytes),
           cut_off ? Fault::file_cut_off : Fault::cannot_open);
  }
  entry.type = type->get_ref<const std::string&>().substr(0, kMaxNameBytes);
  entry.shape = *shape;
  entry.offset = data_start + begin;
  entry.bytes = end - begin;
  check_size(label, entry);
  return entry;
}

// So a model can never ask for much more memory than its files' size.
void check_apart(const std::string& label, const std::vector<Entry>& entries) {
  std::vector<const Entry*> in_order;
  for (const Entry& entry : entries) {
    if (entry.bytes > 0) in_order.push_back(&entry);
  }
  std::ranges::sort(in_order, {}, &Entry::offset);
  const auto overlap = std::ranges::adjacent_find(in_order, [](const auto* one, const auto* next) {
    return one->offset + one->bytes > next->offset;
  });
  if (overlap != in_order.end()) {
    reject(label, **overlap, "runs into tensor " + (*std::next(overlap))->name);
  }
}

std::uint64_t read_length(const std::string& label, std::uint64_t file_size, std::uint64_t most,
                          const ReadStart& read) {
  if (file_size < kLengthBytes) {
    fail("{}: expected a safetensors file, found {} bytes", label, file_size);
  }
  std::uint64_t length = 0;
  std::memcpy(&length, read(kLengthBytes).data(), sizeof length);
  if (length > std::min(most, file_size - kLengthBytes)) {
    throw Refusal(length > most ? Fault::cannot_open : Fault::file_cut_off,
                  fmt::format("{}: {}expected a safetensors header of at most {} bytes, found a "
                              "claim of {}",
                              label, length > most ? "" : "the file is cut off: ",
                              std::min(most, file_size - kLengthBytes), length));
  }
  return length;
}

}  // namespace

SafetensorsHeader read_safetensors_header(const std::string& label, std::uint64_t file_size,
                                          std::uint64_t most_header_bytes, const ReadStart& read) {
  const std::uint64_t data_start =
      kLengthBytes + read_length(label, file_size, most_header_bytes, read);
  const Json members = parse_json(std::string_view(read(data_start)).substr(kLengthBytes),
                                  label + ": the safetensors header");
  if (!members.is_object()) fail("{}: expected an object as the safetensors header", label);
  if (members.size() > kMaxTensors) {
    fail("{}: expected at most {} tensors, found {}", label, kMaxTensors, members.size());
  }

  SafetensorsHeader header;
  for (const auto& member : members.items()) {
    if (member.key() != kNotesKey) {
      header.entries.push_back(
          read_entry(label, member.key(), member.value(), data_start, file_size - data_start));
      continue;
    }
    for (const auto& note : member.value().items()) {
      if (note.value().is_string()) header.notes[note.key()] = note.value().get<std::string>();
    }
  }
  check_apart(label, header.entries);
  return header;
}

std::string write_safetensors_header(const SafetensorsHeader& header) {
  std::string text = fmt::format("{{\"{}\":{}", kNotesKey, Json(header.notes).dump());
  std::uint64_t offset = 0;
  for (const Entry& entry : header.entries) {
    const std::uint64_t begin = std::exchange(offset, offset + entry.bytes);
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
  const auto* found = std::ranges::find(kTypes, type, &Type::name);
  return found == kTypes.end() ? 0 : found->bytes;
}

}  // namespace headrace::checkpoint
