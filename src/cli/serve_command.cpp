#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/log.h"
#include "chat/model.h"
#include "cli/commands.h"
#include "cli/draft_flags.h"
#include "cli/prefill_flags.h"
#include "hub/hub.h"
#include "server/api.h"
#include "server/http.h"

namespace headrace::cli {
namespace {

enum class Phase : std::uint8_t { loading, serving, draining };

std::atomic<Phase> phase = Phase::loading;
sem_t stop_requested;

void on_stop_signal(int number) {
  const Phase was = phase.exchange(Phase::draining);
  if (was == Phase::loading) _exit(0);  // There is nothing to drain.
  if (was == Phase::draining) _exit(128 + number);
  sem_post(&stop_requested);
}

}  // namespace

int run_serve(const ServeOptions& options) {
  sem_init(&stop_requested, 0, 0);
  std::signal(SIGINT, on_stop_signal);
  std::signal(SIGTERM, on_stop_signal);
  std::signal(SIGPIPE, SIG_IGN);  // The log's reader may go away.

  chat::ModelOptions loading = options.loading;
  std::optional<chat::Model> model;  // Declared first, to outlive the requests.
  server::AccessOptions access = options.access;
  access.own_name = options.host;
  server::Api api(server::Access(std::move(access)), options.aliases);
  server::HttpServer http({.host = options.host,
                           .port = options.port,
                           .long_requests = loading.engine.parallel + loading.engine.queue,
                           .timeout = std::chrono::seconds(options.timeout_seconds)},
                          api);
  log::info("listening on {}", http.url());
  if (!http.on_loopback() && options.access.keys.empty()) {
    log::warn("NO API KEY: anyone who can reach {} can use the model; --api-key restricts it",
              http.url());
  }

  loading.draft_head = resolve_head(loading.draft_head, options.mtp);
  loading.spec_prefill = resolve_draft_model(loading.spec_prefill);
  model.emplace(hub::resolve_model(options.model), options.model, loading);
  model->check_sanity();
  phase = Phase::serving;
  api.serve(*model);
  log::info("ready: the OpenAI API is at {0}/v1, and the Anthropic API at {0}", http.url());

  while (sem_wait(&stop_requested) != 0) continue;  // A signal interrupts the wait.
  log::info("finishing open requests; a second signal ends at once");
  http.drain();
  return 0;
}

}  // namespace headrace::cli
