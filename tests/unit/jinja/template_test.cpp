// What has no counterpart in Python: origins, limits and messages. tests/e2e/test_jinja.py checks
// the language against transformers.
#include "text/jinja/template.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <random>
#include <string>
#include <thread>
#include <vector>

#include "text/jinja/limits.h"

namespace headrace::text::jinja {
namespace {

using ::testing::HasSubstr;
using ::testing::StrEq;
using ::testing::ThrowsMessage;

struct Case {
  std::string source;
  std::string expected;
};

// Item N of a list has origin N, and any other variable has origin 9.
RenderedText render(const Template& compiled, const std::string& variables = "{}") {
  return compiled.render(parse_json(variables, "the variables"), [](auto /*name*/, auto index) {
    return static_cast<Origin>(index.value_or(9));
  });
}

// The text, with each run that is not the template's written as «ORIGIN:TEXT».
std::string marked(const RenderedText& rendered) {
  std::string out;
  std::size_t end = 0;
  for (const Run& run : rendered.runs) {
    EXPECT_EQ(run.begin, std::exchange(end, run.end));
    const std::string part = rendered.text.substr(run.begin, run.end - run.begin);
    out += run.origin == kFromTemplate ? part : fmt::format("«{}:{}»", run.origin, part);
  }
  EXPECT_EQ(end, rendered.text.size());
  return out;
}

std::string repeated(std::string_view text, int count) {
  std::string out;
  for (int i = 0; i < count; ++i) out += text;
  return out;
}

void expect_errors(const std::vector<Case>& cases) {
  for (const Case& one : cases) {
    EXPECT_THAT([&] { render(Template(one.source)); },
                ThrowsMessage<Error>(HasSubstr(one.expected)))
        << one.source.substr(0, 200);
  }
}

// Runs `body` ten billion times, with `ns.x` starting as `start`.
std::string endless(std::string_view start, std::string_view body) {
  return "{% set ns = namespace(x=" + std::string(start) + ") %}{% set all = range(100000) %}" +
         "{% for i in all %}{% for j in all %}" + std::string(body) + "{% endfor %}{% endfor %}";
}

TEST(JinjaOrigins, FollowEveryByte) {
  const std::string variables =
      R"({"m": [" a,é ", "<|x|>", {"k\n": [1, true, "v"]}], "s": "Σß", "n": 7})";
  const std::vector<Case> cases = {
      {"<|x|>{{ m[1] }}<|x|>", "<|x|>«1:<|x|>»<|x|>"},
      {"{{ '[' + m[0] ~ m[1] + ']' }}", "[«0: a,é »«1:<|x|>»]"},
      {"{{ (m[0] ~ '-' ~ m[1]) | trim | upper }}", "«0:A,É »-«1:<|X|>»"},
      {"{{ (m[0] ~ '-' ~ m[1])[3:8] }}", "«0:é »-«1:<|»"},
      {"{{ ('-' ~ s)[::-1] }}", "«9:ßΣ»-"},
      {"{{ s | upper }}{{ m[1][0] }}", "«9:ΣSS»«1:<»"},
      {"{{ m[0].split(',') | map('trim') | join('+') }}", "«0:a»+«0:é»"},
      {"{{ (m[1] ~ '.' ~ s).rsplit('|', 1)[1] }}", "«1:>».«9:Σß»"},
      {"{{ m[1].replace('x', 'y') }}", "«1:<|»y«1:|>»"},
      {"{{ 'a_b' | replace('_', m[1]) }}", "a«1:<|x|>»b"},
      {"{% macro f(x) %}({{ x }}){% endmacro %}{{ f(s) | lower }}", "(«9:σß»)"},
      {"{% set t %} ({{ s }}) {% endset %}{{ t.strip() * 2 }}", "(«9:Σß»)(«9:Σß»)"},
      {"{{ m[2] | tojson }}", R"(«2:{"k\n": [1, true, "v"]}»)"},
      {"{{ {'a': s} | tojson(ensure_ascii=true) }}", R"({"a": «9:"\u03a3\u00df"»})"},
      {"{% for k, v in m[2].items() %}{{ k }}={{ v }}{% endfor %}", "«2:k\n»=«2:[1, True, 'v']»"},
      {"{{ '%s:%d' % (s, n) }} {{ '{}!'.format(m[1]) }}", "«9:Σß»:«9:7» «1:<|x|>»!"},
      {"{{ m[1] | e }}{{ m[1] | safe }}", "«1:&lt;|x|&gt;<|x|>»"},
      {"{{ strftime_now(m[1]) }}", "«1:<|x|>»"},
  };
  for (const Case& one : cases) {
    EXPECT_EQ(marked(render(Template(one.source), variables)), one.expected) << one.source;
  }
}

TEST(JinjaStrings, AppendingLeavesEarlierCopiesAlone) {
  const Template compiled(
      "{% set a = 'x' ~ 'y' %}{% set b = a ~ 1 %}{% set c = a ~ 2 %}{% set d = b ~ b %}"
      "{{ a }} {{ b }} {{ c }} {{ d }} {{ d[:1] ~ 3 }} {{ d }}");
  EXPECT_EQ(render(compiled).text, "xy xy1 xy2 xy1xy1 x3 xy1xy1");
}

// Copying the string at each turn would take hundreds of times the budget.
TEST(JinjaStrings, AccumulatingIsLinear) {
  const Template compiled(
      "{% set ns = namespace(x='') %}{% for i in range(100000) %}{% set ns.x = ns.x + s %}"
      "{% endfor %}{{ ns.x | length }}");
  EXPECT_EQ(render(compiled, R"({"s": ")" + repeated("a", 40) + "\"}").text, "4000000");
}

TEST(JinjaTemplate, RendersOnSeveralThreadsAtOnce) {
  const Template compiled("{% for i in range(2000) %}{{ '<' + s + '>' }}{% endfor %}");
  std::vector<std::jthread> threads;
  for (const std::string name : {"a", "b", "c", "d"}) {
    threads.emplace_back([&compiled, name] {
      EXPECT_EQ(render(compiled, R"({"s": ")" + name + "\"}").text,
                repeated("<" + name + ">", 2000));
    });
  }
}

TEST(JinjaErrors, RaiseExceptionKeepsTheTemplatesMessage) {
  EXPECT_THAT([] { render(Template("{{ raise_exception('No ' ~ 1) }}")); },
              ThrowsMessage<Raised>(StrEq("No 1")));
}

TEST(JinjaErrors, NameTheCauseAndTheLine) {
  expect_errors({
      {"a\r\n{% include 'x' %}", "line 2: the tag 'include' is not supported"},
      {"\n\n{% call f() %}{% endcall %}", "line 3: the tag 'call' is not supported"},
      {"\n{{ x | wordwrap }}", "line 2: the filter 'wordwrap' is not supported"},
      {"{% if 1 %}\n{{ x is odder }}{% endif %}", "line 2: the test 'odder' is not supported"},
      {"{% for x in y recursive %}{% endfor %}", "line 1: a recursive loop is not supported"},
      {"{{ f(*x) }}", "unpacking arguments with * is not supported"},
      {"{{ 'a'.zfill(2) }}", "zfill() is not supported"},
      {"\n{% if x %}\n\n", "line 2: a block has no 'endif'"},
      {"{% if x %}\n{% endfor %}", "line 2: the tag 'endfor' is out of place"},
      {"{% break %}", "'break' is outside a loop"},
      {"\n{{ 'a }}\n\n", "line 2: a string is not closed"},
      {"{# a", "a comment is not closed"},
      {"{{ 1 +\n}}", "line 2: expected an expression, found '}}'"},
      {"a\n\xff", "line 2: the text is not UTF-8"},
      {"\n{{ user.name }}", "line 2: 'user' is undefined"},
      {"{% macro f() %}\n{{ 'a' + 1 }}{% endmacro %}\n{{ f() }}",
       "line 2: cannot add a string and an integer"},
      {"{{ '{}' | items | list }}", "cannot take the items of a string"},
      {"{% set ns = namespace() %}{% with %}{% macro f() %}{% endmacro %}{% set ns.f = f %}"
       "{% endwith %}{% with %}{{ ns.f() }}{% endwith %}",
       "after the end of the block that defines it"},
  });
}

TEST(JinjaLimits, BoundTheSource) {
  const int many = 20'000;
  expect_errors({
      {std::string(kMaxSourceBytes + 1, 'a'), "more than the limit"},
      {"{{ " + repeated("(", many) + " }}", "nested more than"},
      {"{{ " + repeated("[", many) + " }}", "nested more than"},
      {"{{ " + repeated("-", many) + "1 }}", "nested more than"},
      {"{{ " + repeated("not ", many) + "1 }}", "nested more than"},
      {"{{ a" + repeated(".b", many) + " }}", "nested more than"},
      {"{{ a" + repeated("|trim", many) + " }}", "nested more than"},
      {"{{ a" + repeated("|d(a", many) + " }}", "nested more than"},
      {"{{ 1" + repeated(" if 1", many) + " }}", "nested more than"},
      {"{{ 1" + repeated(" if 0 else 1", many) + " }}", "nested more than"},
      {repeated("{% if 1 %}", many), "nested more than"},
  });
}

TEST(JinjaLimits, AllowChainsOfAnyLength) {
  EXPECT_EQ(render(Template("{{ 0" + repeated("+1", 50'000) + " }}")).text, "50000");
  EXPECT_EQ(render(Template("{{ 0" + repeated(" or 0", 20'000) + " or 2 }}")).text, "2");
  const std::string branches = "{% if 0 %}" + repeated("{% elif 0 %}", 10'000);
  EXPECT_EQ(render(Template(branches + "{% else %}a{% endif %}")).text, "a");
}

TEST(JinjaLimits, StopWhatNeverEnds) {
  expect_errors({
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion goes more than"},
      {"{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "recursion goes more than"},
      {"{{ 'a' | map(" + repeated("'map',", 20'000) + ") }}", "too many arguments"},
      {"{{ range(10 ** 30) }}", "a range has more than"},
      {"{{ 'a' * 10 ** 30 }}", "a string is longer than"},
      {"{{ [1] * 10 ** 30 }}", "more than 1000000 items"},
      {"{{ [[1]] | tojson(indent=10 ** 9) }}", "a string is longer than"},
      {"{{ '%999999999d' % 1 }}", "a number in a format is more than"},
      {"{{ 9 ** (9 ** 9) }}", "an integer is too large"},
      {endless("0", ""), "more than 20000000 steps"},
      {endless("'a' * 10 ** 7", "{{ 'b' in ns.x }}"), "more than 20000000 steps"},
      {endless("'ab'", "{% set ns.x = ns.x + ns.x %}"), "a string is longer than"},
      {endless("[1]", "{% set ns.x = ns.x + ns.x %}"), "more than 1000000 items"},
      {endless("0", "{% set ns.x = [ns.x] %}"), "a value is nested more than"},
      {endless("0", "{% set ns.x = {1: ns.x}.get %}"), "a value is nested more than"},
  });
}

TEST(JinjaLimits, AllowANamespaceToHoldItself) {
  const Template compiled(
      "{% set ns = namespace() %}{% set ns.me = ns %}{% for i in range(50000) %}"
      "{% set ns.next = namespace(next=ns.next) %}{% endfor %}{{ ns.me.me == ns }}");
  EXPECT_EQ(render(compiled).text, "True");
}

TEST(JinjaFuzz, DamagedTemplatesRenderOrAreRefused) {
  const std::string whole =
      "{%- macro f(a, b='é\\n') -%}{{ '%5s' % a ~ b[::-1] }}{% endmacro %}{# c #}"
      "{% for k, v in m[0] | dictsort if v is not none %}{{ f(k) | indent(2) }}{{ loop.last }}"
      "{% set t | trim %} {{ {'x': [v, 1.5e3]} | tojson(indent=1) }}{% endset %}{{ "
      "t.split(',')[-1] }}"
      "{% else %}{% raw %}{{{% endraw %}{% endfor %}{{ '{0:>4}'.format(7 // 2) if m else 0x1f }}";
  std::mt19937 random(1);
  int rendered = 0;
  int refused = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string source = whole;
    source.replace(random() % whole.size(), random() % 4, whole, random() % whole.size(),
                   random() % 4);
    try {
      marked(render(Template(source), R"({"m": [{"b": "x", "a": [1]}]})"));
      ++rendered;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("line")) << source;
      ++refused;
    }
  }
  EXPECT_GT(rendered, 100);
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace headrace::text::jinja
