// Chat templates: Jinja, with the settings and additions that transformers renders them with.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "text/rendered_text.h"

namespace headrace::text::jinja {

// Gives the origin of every string and key under a variable. For a list it is asked once for each
// element, with its index; for anything else, once, with no index. A variable that holds a control
// token, such as bos_token, must be given kFromTemplate.
using OriginOf = std::function<Origin(std::string_view variable, std::optional<std::size_t> index)>;

// The template called raise_exception(). The message is the template's own.
class Raised : public Error {
 public:
  using Error::Error;
};

struct Program;

// Copies share the compiled form, and any number of threads may render at once.
class Template {
 public:
  // Throws an Error that gives the line of wrong or unsupported syntax.
  explicit Template(std::string_view source);

  // `variables` is an object. Throws Raised, or an Error that gives the line where the template
  // failed or passed a limit (text/jinja/limits.h).
  RenderedText render(const Json& variables, const OriginOf& origin_of) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace headrace::text::jinja
