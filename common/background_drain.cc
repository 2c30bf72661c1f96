#include "common/background_drain.h"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "common/accumulator.h"
#include "kernels/base/await.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// It lasts as long as the process, like the GPUs that it serves.
class Drainer {
 public:
  static Drainer& Get() {
    static auto& drainer = *new Drainer;
    return drainer;
  }

  FutureSummary Take(Accumulator accumulator) {
    const std::lock_guard lock(mu_);
    jobs_.push_back({std::move(accumulator)});
    has_jobs_.notify_one();
    return jobs_.back().result.get_future();
  }

 private:
  struct Job {
    Accumulator accumulator;
    std::promise<absl::StatusOr<std::string>> result;
  };

  Drainer() { std::thread(&Drainer::Run, this).detach(); }

  static absl::StatusOr<std::string> Finish(Accumulator&& given) {
    const Accumulator accumulator = std::move(given);  // Its memory is free before anyone is told.
    RETURN_IF_ERROR(accumulator.Collect());
    return accumulator.Encoded();
  }

  [[noreturn]] void Run() {
    while (true) {
      std::unique_lock lock(mu_);
      Await(has_jobs_, lock, [&] { return !jobs_.empty(); });
      std::vector<Job> jobs = std::exchange(jobs_, {});
      lock.unlock();
      // On a busy GPU each kernel waits for its turn, so all are queued before the first wait.
      for (const Job& job : jobs) job.accumulator.StartCollecting();
      for (Job& job : jobs) job.result.set_value(Finish(std::move(job.accumulator)));
    }
  }

  std::mutex mu_;
  std::condition_variable has_jobs_;
  std::vector<Job> jobs_;
};

}  // namespace

absl::StatusOr<FutureSummary> SummarizeInBackground(const CudaBatchView& batch,
                                                    const Settings& settings) {
  Accumulator accumulator(settings);
  const absl::Status status = accumulator.Add(batch);
  // The accumulator had nothing else to lose, so the batch can still go by the host.
  if (absl::IsDataLoss(status)) return Unavailable("{}", MessageOf(status));
  RETURN_IF_ERROR(status);
  return Drainer::Get().Take(std::move(accumulator));
}

}  // namespace calibrant
