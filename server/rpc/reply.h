// Passes a handler's result on, at once or after the commit that it waits for.
#pragma once

#include <utility>

#include "server/journal/pending_commit.h"
#include "server/rpc/worker_pool.h"

namespace calibrant {

template <typename Response, typename Send>
void Reply(WorkerPool& /*workers*/, absl::StatusOr<Response> result, const Send& send) {
  send(std::move(result));
}

// No thread waits meanwhile, so any number of calls can share one commit.
template <typename Response, typename Send>
void Reply(WorkerPool& workers, absl::StatusOr<AfterCommit<Response>> pending, const Send& send) {
  if (!pending.ok()) return send(absl::StatusOr<Response>(pending.status()));
  const std::shared_ptr<PendingCommit> commit = pending->commit;
  commit->OnOutcome([&workers, done = *std::move(pending), send] {
    workers.Post([done, send] { send(done.Wait()); });
  });
}

}  // namespace calibrant
