// Renders templates for tests/e2e/test_jinja.py. Each line of input is {"template", "variables"},
// and each line of output is {"text", "runs"}, {"raised"} or {"error"}.
#include <nlohmann/json.hpp>

#include <iostream>
#include <string>

#include "text/jinja/template.h"

namespace headrace::text::jinja {
namespace {

constexpr Origin kFromOtherVariable = 1'000'000;

Json answer(const Json& request) {
  const auto origin_of = [](std::string_view variable, std::optional<std::size_t> index) {
    return variable == "messages" && index ? static_cast<Origin>(*index) : kFromOtherVariable;
  };
  try {
    const Template compiled(request.at("template").get<std::string>());
    const RenderedText rendered = compiled.render(request.at("variables"), origin_of);
    Json runs = Json::array();
    for (const Run& run : rendered.runs) runs.push_back({run.begin, run.end, run.origin});
    return {{"text", rendered.text}, {"runs", runs}};
  } catch (const Raised& raised) {
    return {{"raised", raised.what()}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace headrace::text::jinja

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << headrace::text::jinja::answer(headrace::parse_json(line, "the request")) << '\n';
  }
}
