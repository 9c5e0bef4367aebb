#include "text/grammar/formats.h"

#include <map>
#include <mutex>
#include <string>

#include "text/grammar/regex.h"

namespace headrace::text::grammar {
namespace {

std::string date() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  return "(([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-"
         "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
         "|([0-9]{2}" +
         fourth + "|" + fourth + "00)-02-29)";
}

std::string time_of_day() {
  const std::string clock = "([01][0-9]|2[0-3]):[0-5][0-9]";
  return clock + ":[0-5][0-9](\\.[0-9]{1,9})?(Z|[+-]" + clock + ")";
}

std::string duration() {
  const std::string seconds = "#S";
  const std::string minutes = "#M(" + seconds + ")?";
  const std::string time = "T(#H(" + minutes + ")?|" + minutes + "|" + seconds + ")";
  std::string regex;
  for (const char c : "P((#Y(#M(#D)?)?|#M(#D)?|#D)(" + time + ")?|" + time + "|#W)")
    regex += c == '#' ? "[0-9]{1,9}" : std::string(1, c);
  return regex;
}

std::string ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int least, int most) {
    return fmt::format("{0}(:{0}){{{1},{2}}}", group, least - 1, most - 1);
  };
  std::string regex = fmt::format("{}|::({})?|{}::", groups(8, 8), groups(1, 7), groups(7, 7));
  for (int before = 1; before < 7; ++before)
    regex += fmt::format("|{}::({})?", groups(before, before), groups(1, 7 - before));
  return regex;
}

std::map<std::string_view, std::string> format_regexes() {
  const std::string octet = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
  const std::string label = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*";
  // Six labels of 40 stay inside the limits of 63 for a label and 253 for the name.
  const std::string host = "(?=[^.]{1,40}(\\.[^.]{1,40}){0,5}$)" + label + "(\\." + label + ")*";
  const std::string atom = "[a-zA-Z0-9_%+'-]+";
  const std::string email = atom + "(\\." + atom + ")*@(" + label + "\\.)+[a-zA-Z]{2,}";
  const std::string in_path = "([a-zA-Z0-9._~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2})";
  const std::string path = "(/" + in_path + "*)*";
  const std::string query = "(\\?(" + in_path + "|[/?])*)?(#(" + in_path + "|[/?])*)?";
  const std::string uri =
      "[a-z][a-z0-9+.-]*:(//([a-zA-Z0-9._~-]+(:[0-9]{1,5})?)?|" + in_path + "+)" + path + query;
  const std::string reference =
      uri + "|([a-zA-Z0-9._~-]+|/" + in_path + "+)" + path + query + "|/?" + query;
  const std::string pointer = "(/([^~/]|~[01])*)*";
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]",
                       version, variant);
  };
  return {{"date", date()},
          {"time", time_of_day()},
          {"date-time", date() + "T" + time_of_day()},
          {"duration", duration()},
          {"email", email},
          {"idn-email", email},
          {"hostname", host},
          {"idn-hostname", host},
          {"ipv4", octet + "(\\." + octet + "){3}"},
          {"ipv6", ipv6()},
          {"uuid", uuid("[0-9a-fA-F]", "[0-9a-fA-F]")},
          {"uuid4", uuid("4", "[89abAB]")},
          {"uri", uri},
          {"url", uri},
          {"iri", uri},
          {"uri-reference", reference},
          {"iri-reference", reference},
          {"json-pointer", pointer},
          {"relative-json-pointer", "(0|[1-9]{1,9})(#|" + pointer + ")"}};
}

}  // namespace

Language format_language(std::string_view format) {
  static const std::map<std::string_view, std::string> regexes = format_regexes();
  static std::map<std::string_view, Language> languages;
  static std::mutex mutex;
  const auto found = regexes.find(format);
  if (found == regexes.end()) return nullptr;
  const std::lock_guard lock(mutex);
  Language& language = languages[found->first];
  if (!language) language = built_in(found->second);
  return language;
}

}  // namespace headrace::text::grammar
