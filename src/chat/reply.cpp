#include "chat/reply.h"

#include <utility>

namespace headrace::chat {

void Mailbox::put(Start start) {
  const std::lock_guard lock(mutex_);
  events_.start = start;
  if (wake_.call) wake_.call();
}

void Mailbox::put(Progress progress) {
  const std::lock_guard lock(mutex_);
  events_.progress = progress;
  if (wake_.call && wake_.on_deltas) wake_.call();
}

void Mailbox::put(Delta delta) {
  const std::lock_guard lock(mutex_);
  events_.deltas.push_back(std::move(delta));
  // A reader with deltas waiting has been woken already.
  if (wake_.call && wake_.on_deltas && events_.deltas.size() == 1) wake_.call();
}

void Mailbox::put(Ending ending) {
  const std::lock_guard lock(mutex_);
  events_.ending = std::move(ending);
  if (wake_.call) wake_.call();
}

Events Mailbox::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(events_, {});
}

std::optional<Start> Mailbox::take_start() {
  const std::lock_guard lock(mutex_);
  return std::exchange(events_.start, {});
}

void Mailbox::close() {
  const std::lock_guard lock(mutex_);
  wake_.call = nullptr;
}

Reply::~Reply() {
  if (!mailbox_) return;
  mailbox_->close();
  cancel();
}

}  // namespace headrace::chat
