#include "kernels/cuda/lanes.h"

#include <utility>

#include "kernels/base/await.h"

namespace calibrant::cuda {
namespace {

// Enough for an upload, a kernel and a download to overlap.
constexpr size_t kLanesPerRoundTrip = 3;

absl::Status StartOn(const Lane& lane, int64_t index, const Lanes::Start& start) {
  RETURN_IF_ERROR(lane.idle.Wait());
  absl::Status status = start(index, lane);
  status.Update(lane.idle.Record(lane.stream.get()));
  return status;
}

}  // namespace

absl::Status Lane::Upload(int64_t offset, void* to, int64_t bytes) const {
  return gpu.context().Call(&Driver::cuMemcpyHtoDAsync_v2, to, pinned->data + offset, bytes,
                            stream.get());
}

absl::Status Lane::Download(const void* from, int64_t bytes) const {
  return gpu.context().Call(&Driver::cuMemcpyDtoHAsync_v2, pinned->data, from, bytes, stream.get());
}

absl::StatusOr<std::unique_ptr<Lanes>> Lanes::Create(Gpu& gpu, int count) {
  std::unique_ptr<Lanes> lanes(new Lanes);
  for (int i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(Stream stream, Stream::Create(gpu.context()));
    ASSIGN_OR_RETURN(Event idle, Event::Create(gpu.context()));
    ASSIGN_OR_RETURN(Buffer pinned,
                     gpu.memory().Allocate(MemoryKind::kPinned, 2 * Lane::kHalfBytes));
    ASSIGN_OR_RETURN(Buffer device,
                     gpu.memory().Allocate(MemoryKind::kDevice, 2 * Lane::kHalfBytes));
    lanes->all_.push_back(
        {gpu, std::move(stream), std::move(idle), std::move(pinned), std::move(device)});
    lanes->free_.push_back(&lanes->all_.back());
  }
  return lanes;
}

Lanes::~Lanes() {
  for (const Lane& lane : all_) lane.idle.Wait().IgnoreError();
}

absl::Status Lanes::Send(int64_t count, const Start& start) {
  for (int64_t index = 0; index < count; ++index)
    RETURN_IF_ERROR(StartOn(*Take(/*may_wait=*/true), index, start));
  return absl::OkStatus();
}

absl::Status Lanes::RoundTrip(int64_t count, const Start& start, const Finish& finish) {
  absl::Status status;
  std::deque<Taken> busy;
  for (int64_t started = 0; !busy.empty() || (status.ok() && started < count);) {
    // Threads that waited for a lane while they held one could all wait for each other.
    const bool wants_lane = status.ok() && started < count && busy.size() < kLanesPerRoundTrip;
    if (Taken lane = wants_lane ? Take(/*may_wait=*/busy.empty()) : nullptr) {
      status = StartOn(*busy.emplace_back(std::move(lane)), started++, start);
      continue;
    }
    status.Update(busy.front()->idle.Wait());
    if (status.ok()) finish(started - std::ssize(busy), *busy.front());
    busy.pop_front();
  }
  return status;
}

Lanes::Taken Lanes::Take(bool may_wait) {
  std::unique_lock lock(mu_);
  Await(given_back_, lock, [&] { return !free_.empty() || !may_wait; });
  if (free_.empty()) return nullptr;
  Taken lane(free_.front(), {this});
  free_.pop_front();
  return lane;
}

void Lanes::GiveBack::operator()(Lane* lane) const {
  const std::lock_guard lock(lanes->mu_);
  lanes->free_.push_back(lane);
  lanes->given_back_.notify_one();
}

}  // namespace calibrant::cuda
