#pragma once

#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_context_8;
struct pcre2_real_match_data_8;

namespace headrace::text {

// One regular expression of a pre-tokeniser, compiled to machine code.
class SplitPattern {
  struct Free {
    void operator()(pcre2_real_code_8* code) const;
    void operator()(pcre2_real_match_context_8* context) const;
    void operator()(pcre2_real_match_data_8* data) const;
  };

 public:
  // Memory that one thread reuses from search to search.
  class Scratch {
   public:
    // For texts of up to `text_size` bytes, which sets how far a search may backtrack.
    explicit Scratch(std::size_t text_size);

   private:
    friend class SplitPattern;
    std::unique_ptr<pcre2_real_match_context_8, Free> context_;
    std::unique_ptr<pcre2_real_match_data_8, Free> data_;
  };

  struct Match {
    std::size_t begin;
    std::size_t end;
  };

  // Errors start with `source`.
  SplitPattern(std::string_view pattern, std::string source);

  // The first match at or after `from` that is not empty, or else an empty one at the end of the
  // text, which is valid UTF-8.
  Match find(std::string_view text, std::size_t from, Scratch& scratch) const;

 private:
  std::string source_;
  std::unique_ptr<pcre2_real_code_8, Free> code_;
};

}  // namespace headrace::text
