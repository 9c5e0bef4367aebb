#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/thinning/pieces.h"
#include "engine/thinning/thinner.h"
#include "engine/thinning/translator.h"
#include "engine/thinning/weigher.h"

namespace headrace::engine {

// SpecPrefill: keeps the chunks of a prompt that a small model attends to as it begins a reply.
class DraftThinner final : public Thinner {
 public:
  // It keeps `share` of the droppable tokens, if there are more than `threshold`.
  DraftThinner(const DraftModel& draft, const Options& hardware,
               std::unique_ptr<Translator> translator, int threshold, double share);

  int window() const { return weigher_.window(); }

  Options beside(Options options) const override;
  bool worthwhile(const Prompt& prompt) const override;
  void start(const Prompt& prompt) override;
  std::optional<std::vector<int>> advance() override;

 private:
  std::vector<int> choose() const;

  Weigher weigher_;
  std::unique_ptr<Translator> translator_;
  int threshold_;
  double share_;

  int length_ = 0;
  std::vector<int> droppable_;
  std::vector<TokenRange> own_;  // For each droppable token, the draft's that stand for it.
  Pieces pieces_;
};

}  // namespace headrace::engine
