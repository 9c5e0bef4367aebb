#include "checkpoint/gguf_types.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "quant/codecs.h"

namespace headrace::checkpoint {
namespace {

struct Type {
  std::uint32_t id;
  std::string_view name;
  quant::Codec (*codec)() = nullptr;
};

constexpr auto kTypes = std::to_array<Type>({
    {0, "F32", [] { return quant::plain(quant::Scalar::f32); }},
    {1, "F16", [] { return quant::plain(quant::Scalar::f16); }},
    {30, "BF16", [] { return quant::plain(quant::Scalar::bf16); }},
    {2, "Q4_0", quant::q4_0},
    {3, "Q4_1", quant::q4_1},
    {6, "Q5_0", quant::q5_0},
    {7, "Q5_1", quant::q5_1},
    {8, "Q8_0", quant::q8_0},
    {9, "Q8_1"},
    {10, "Q2_K", quant::q2_k},
    {11, "Q3_K", quant::q3_k},
    {12, "Q4_K", quant::q4_k},
    {13, "Q5_K", quant::q5_k},
    {14, "Q6_K", quant::q6_k},
    {15, "Q8_K"},
    {16, "IQ2_XXS", quant::iq2_xxs},
    {17, "IQ2_XS", quant::iq2_xs},
    {18, "IQ3_XXS", quant::iq3_xxs},
    {19, "IQ1_S", quant::iq1_s},
    {20, "IQ4_NL", quant::iq4_nl},
    {21, "IQ3_S", quant::iq3_s},
    {22, "IQ2_S", quant::iq2_s},
    {23, "IQ4_XS", quant::iq4_xs},
    {24, "I8"},
    {25, "I16"},
    {26, "I32"},
    {27, "I64"},
    {28, "F64"},
    {29, "IQ1_M", quant::iq1_m},
    {34, "TQ1_0"},
    {35, "TQ2_0"},
    {39, "MXFP4", quant::mxfp4},
    {40, "NVFP4", quant::nvfp4},
});

}  // namespace

std::string gguf_type_name(std::uint32_t id) {
  const auto* type = std::ranges::find(kTypes, id, &Type::id);
  return type == kTypes.end() ? fmt::format("type {}", id)
                              : fmt::format("{} (type {})", type->name, id);
}

std::optional<quant::Codec> gguf_codec(std::uint32_t id) {
  const auto* type = std::ranges::find(kTypes, id, &Type::id);
  if (type == kTypes.end() || type->codec == nullptr) return std::nullopt;
  return type->codec();
}

std::string supported_gguf_types() {
  std::string names;
  for (const Type& type : kTypes) {
    if (type.codec != nullptr) names.append(names.empty() ? "" : ", ").append(type.name);
  }
  return names;
}

}  // namespace headrace::checkpoint
