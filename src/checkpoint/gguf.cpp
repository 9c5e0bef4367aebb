#include "checkpoint/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <limits>
#include <utility>

#include "base/error.h"
#include "checkpoint/files.h"
#include "checkpoint/gguf_types.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kMaxHeaderBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kMaxKeys = std::uint64_t{1} << 16;
constexpr std::uint64_t kMaxListItems = std::uint64_t{1} << 23;  // Of all the lists together.
constexpr int kMaxAlignment = 1 << 24;

// Reads a header from front to back, through a buffer.
class Cursor {
 public:
  explicit Cursor(const File& file) : file_(file) {}

  std::uint64_t position() const { return position_; }

  // Says what is being read, for errors.
  void enter(std::string place) { place_ = std::move(place); }

  [[noreturn]] void reject(std::string_view problem, Fault fault = Fault::cannot_open) const {
    throw Refusal(fault, fmt::format("{}: in {}: {}", file_.path().string(), place_, problem));
  }

  // Valid until the next call.
  std::string_view bytes(std::uint64_t size) {
    require(size);
    if (position_ + size > buffer_start_ + buffer_.size()) {
      constexpr std::uint64_t kReadAhead = std::uint64_t{256} << 10;
      buffer_start_ = position_;
      buffer_.resize(std::min(std::max(size, kReadAhead), file_.size() - position_));
      file_.read(position_, std::as_writable_bytes(std::span(buffer_)));
    }
    position_ += size;
    return std::string_view(buffer_).substr(position_ - size - buffer_start_, size);
  }

  template <class T>
  T number() {
    T value;
    const std::string_view stored = bytes(sizeof value);
    std::memcpy(&value, stored.data(), stored.size());
    return value;
  }

  // The length of something whose items take at least `item_bytes` each.
  std::uint64_t count(std::string_view items, std::uint64_t limit, std::uint64_t item_bytes) {
    const auto count = number<std::uint64_t>();
    if (count > limit) reject(fmt::format("expected at most {} {}, found {}", limit, items, count));
    require(count * item_bytes);
    return count;
  }

  std::string string(std::uint64_t limit) { return std::string(bytes(count("bytes", limit, 1))); }

 private:
  void require(std::uint64_t size) const {
    if (size > file_.size() - position_) {
      reject(fmt::format("the file is cut off: expected at least {} bytes, found {}",
                         position_ + size, file_.size()),
             Fault::file_cut_off);
    }
    if (position_ + size > kMaxHeaderBytes) {
      reject(fmt::format("expected a header of at most {} bytes", kMaxHeaderBytes));
    }
  }

  const File& file_;
  std::string place_ = "the GGUF header";
  std::uint64_t position_ = 0;
  std::uint64_t buffer_start_ = 0;
  std::string buffer_;
};

// In the order of their numbers.
enum class ValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  list,
  u64,
  i64,
  f64
};

bool is_real(ValueType type) { return type == ValueType::f32 || type == ValueType::f64; }

double read_real(Cursor& cursor, ValueType type) {
  return type == ValueType::f32 ? cursor.number<float>() : cursor.number<double>();
}

std::int64_t read_whole(Cursor& cursor, ValueType type) {
  switch (type) {
    case ValueType::boolean:
    case ValueType::u8:
      return cursor.number<std::uint8_t>();
    case ValueType::i8:
      return cursor.number<std::int8_t>();
    case ValueType::u16:
      return cursor.number<std::uint16_t>();
    case ValueType::i16:
      return cursor.number<std::int16_t>();
    case ValueType::u32:
      return cursor.number<std::uint32_t>();
    case ValueType::i32:
      return cursor.number<std::int32_t>();
    case ValueType::i64:
      return cursor.number<std::int64_t>();
    case ValueType::u64:
      return static_cast<std::int64_t>(std::min<std::uint64_t>(
          cursor.number<std::uint64_t>(), std::numeric_limits<std::int64_t>::max()));
    default:
      cursor.reject(fmt::format("expected a number or a string, found value type {}",
                                static_cast<std::uint32_t>(type)));
  }
}

Metadata::Value read_list(Cursor& cursor, std::uint64_t& items_left) {
  const auto type = cursor.number<ValueType>();
  const std::uint64_t count = cursor.count("items", items_left, type == ValueType::string ? 8 : 1);
  items_left -= count;
  const auto collect = [count](auto read_item) {
    std::vector<decltype(read_item())> items;
    items.reserve(count);
    std::generate_n(std::back_inserter(items), count, read_item);
    return items;
  };
  if (type == ValueType::string) return collect([&] { return cursor.string(kMaxHeaderBytes); });
  if (is_real(type)) return collect([&] { return read_real(cursor, type); });
  return collect([&] { return read_whole(cursor, type); });
}

Metadata::Value read_value(Cursor& cursor, std::uint64_t& items_left) {
  const auto type = cursor.number<ValueType>();
  if (type == ValueType::list) return read_list(cursor, items_left);
  if (type == ValueType::string) return cursor.string(kMaxHeaderBytes);
  if (type == ValueType::boolean) return read_whole(cursor, type) != 0;
  if (is_real(type)) return read_real(cursor, type);
  return read_whole(cursor, type);
}

Metadata::Values read_values(Cursor& cursor, std::uint64_t count) {
  Metadata::Values values;
  std::uint64_t items_left = kMaxListItems;
  for (std::uint64_t i = 0; i < count; ++i) {
    cursor.enter(fmt::format("the name of GGUF key {}", i));
    const std::string key = cursor.string(kMaxNameBytes);
    cursor.enter("the key " + key);
    if (!values.emplace(key, read_value(cursor, items_left)).second) {
      cursor.reject("expected it once, found it twice");
    }
  }
  return values;
}

// Its offset still counts from the start of the data.
StoredTensor read_tensor(Cursor& cursor, std::shared_ptr<const File> file, std::uint64_t index) {
  StoredTensor tensor;
  tensor.file = std::move(file);
  cursor.enter(fmt::format("the name of tensor {}", index));
  tensor.name = cursor.string(kMaxNameBytes);
  cursor.enter("the record of tensor " + tensor.name);

  const auto rank = cursor.number<std::uint32_t>();
  if (rank > kMaxRank) {
    cursor.reject(fmt::format("expected at most {} dimensions, found {}", kMaxRank, rank));
  }
  tensor.shape.resize(rank);
  std::generate(tensor.shape.rbegin(), tensor.shape.rend(),
                [&] { return cursor.number<std::uint64_t>(); });

  const auto type = cursor.number<std::uint32_t>();
  tensor.type = gguf_type_name(type);
  tensor.codec = gguf_codec(type);
  tensor.offset = cursor.number<std::uint64_t>();
  if (tensor.codec) {
    const quant::Codec& codec = *tensor.codec;
    tensor.bytes = tensor.size_as(codec.encoding.span * codec.block_spans,
                                  codec.span_bytes[0] * codec.block_spans);
  }
  return tensor;
}

void check_version(Cursor& cursor) {
  const auto version = cursor.number<std::uint32_t>();
  if (version == 2 || version == 3) return;
  if (version == 3U << 24) cursor.reject("expected a little-endian file, found a big-endian one");
  cursor.reject(fmt::format("expected version 2 or 3, found {}", version));
}

void place_tensors(Gguf& gguf, std::uint64_t header_bytes) {
  const int alignment = gguf.metadata.get("general.alignment", 32);
  if (alignment > kMaxAlignment || !std::has_single_bit(static_cast<unsigned>(alignment)) ||
      alignment < 0) {
    gguf.metadata.reject("general.alignment", fmt::format("a power of 2 up to {}", kMaxAlignment));
  }
  const std::uint64_t data_start = (header_bytes + alignment - 1) / alignment * alignment;
  for (StoredTensor& tensor : gguf.tensors) {
    const std::uint64_t offset = tensor.offset;
    if (offset % alignment != 0 || __builtin_add_overflow(offset, data_start, &tensor.offset)) {
      tensor.reject(fmt::format("has offset {}; expected a multiple of {} within the file", offset,
                                alignment));
    }
  }
  check_placement(gguf.tensors);
}

Gguf read_numbered_part(const std::vector<fs::path>& parts, int index) {
  Gguf part = read_gguf_part(parts[index]);
  for (const auto& [key, value] :
       {std::pair{"split.no", index}, {"split.count", static_cast<int>(parts.size())}}) {
    if (part.metadata.find<int>(key) != value) part.metadata.reject(key, std::to_string(value));
  }
  return part;
}

}  // namespace

Gguf read_gguf_part(const fs::path& path) {
  const auto file = std::make_shared<const File>(path);
  Cursor cursor(*file);
  if (file->size() < 4 || cursor.bytes(4) != "GGUF") refuse_foreign(*file, "a GGUF file");
  check_version(cursor);
  const std::uint64_t tensor_count = cursor.count("tensors", kMaxTensors, 1);
  const std::uint64_t key_count = cursor.count("keys", kMaxKeys, 1);

  Gguf gguf{.metadata = {path.string(), read_values(cursor, key_count)}, .tensors = {}};
  for (std::uint64_t i = 0; i < tensor_count; ++i) {
    gguf.tensors.push_back(read_tensor(cursor, file, i));
  }
  place_tensors(gguf, cursor.position());
  return gguf;
}

std::optional<PartName> parse_part_name(const fs::path& path) {
  constexpr std::string_view kEnding = "-#####-of-#####.gguf";
  const std::string name = path.filename().string();
  if (name.size() < kEnding.size()) return std::nullopt;
  const std::string ending = name.substr(name.size() - kEnding.size());
  const auto fits = [](char found, char wanted) {
    return wanted == '#' ? found >= '0' && found <= '9' : found == wanted;
  };
  if (!std::ranges::equal(ending, kEnding, fits)) return std::nullopt;
  return PartName{.stem = name.substr(0, name.size() - kEnding.size()),
                  .number = std::stoi(ending.substr(1, 5)),
                  .count = std::stoi(ending.substr(10, 5))};
}

std::vector<fs::path> gguf_parts(const fs::path& path) {
  const std::optional<PartName> name = parse_part_name(path);
  if (!name || name->count <= 1) return {path};
  std::vector<fs::path> parts;
  for (int number = 1; number <= name->count; ++number) {
    parts.push_back(path.parent_path() /
                    fmt::format("{}-{:05}-of-{:05}.gguf", name->stem, number, name->count));
  }
  return parts;
}

Gguf read_gguf(const fs::path& path) {
  Gguf whole = read_gguf_part(path);
  const int count = whole.metadata.get("split.count", 1);
  if (count <= 1) return whole;

  const std::optional<PartName> name = parse_part_name(path);
  if (!name || name->count != count) {
    fail("{}: this is one of {} parts; expected a name like NAME-00001-of-{:05}.gguf",
         path.string(), count, count);
  }
  const std::vector<fs::path> parts = gguf_parts(path);
  require_shards(parts);
  if (name->number != 1 || whole.metadata.get("split.no", 0) != 0) {
    whole = read_numbered_part(parts, 0);
  }
  for (int index = 1; index < count; ++index) {
    Gguf part = read_numbered_part(parts, index);
    if (part.tensors.size() > kMaxTensors - whole.tensors.size()) {
      fail("{}: expected at most {} tensors in all the parts", path.string(), kMaxTensors);
    }
    std::ranges::move(part.tensors, std::back_inserter(whole.tensors));
  }
  if (std::cmp_not_equal(whole.metadata.get<int>("split.tensors.count"), whole.tensors.size())) {
    whole.metadata.reject("split.tensors.count",
                          fmt::format("the {} that the parts hold", whole.tensors.size()));
  }
  return whole;
}

}  // namespace headrace::checkpoint
