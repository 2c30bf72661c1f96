// A back end that is not trusted again once it has failed.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "kernels/backend.h"
#include "kernels/base/status.h"

namespace calibrant {

// Some CUDA errors poison the whole process, also for calls that are running. So from the first
// error on every call is Unavailable, and its client goes to another server.
class WatchedBackend final : public Backend {
 public:
  // `on_fault` is told of the first error.
  WatchedBackend(std::unique_ptr<Backend> backend,
                 std::function<void(const absl::Status&)> on_fault)
      : backend_(std::move(backend)), on_fault_(std::move(on_fault)) {}

  bool failed() const { return failed_; }

  std::string device() const override { return backend_->device(); }
  std::string description() const override { return backend_->description(); }

  std::unique_ptr<BatchPass> Begin(const BatchSpec& spec) override {
    return std::make_unique<WatchedPass>(*this, backend_->Begin(spec));
  }

  absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) override {
    return Watch([&] { return backend_->Summarize(slice, filter, summary); });
  }

  absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) override {
    return Watch([&] { return backend_->FakeQuantize(slice, grids, out); });
  }

  absl::Status Gradient(const Slice& slice, const void* upstream, std::span<const Grid> grids,
                        void* out, std::span<RangeGradient> ranges) override {
    return Watch([&] { return backend_->Gradient(slice, upstream, grids, out, ranges); });
  }

  absl::Status QuantizeBlocks(const BlockJob& job) override {
    return Watch([&] { return backend_->QuantizeBlocks(job); });
  }

 private:
  class WatchedPass final : public BatchPass {
   public:
    WatchedPass(WatchedBackend& watcher, std::unique_ptr<BatchPass> pass)
        : watcher_(watcher), pass_(std::move(pass)) {}

    absl::Status Summarize(const Slice& part, const Filter& filter) override {
      return watcher_.Watch([&] { return pass_->Summarize(part, filter); });
    }

    absl::StatusOr<Summary> TakeSummary() override {
      absl::StatusOr<Summary> summary;
      RETURN_IF_ERROR(watcher_.Watch([&] { return (summary = pass_->TakeSummary()).status(); }));
      return summary;
    }

    absl::Status FakeQuantize(std::span<const Slice> parts, std::span<const Grid> grids) override {
      return watcher_.Watch([&] { return pass_->FakeQuantize(parts, grids); });
    }

   private:
    WatchedBackend& watcher_;
    const std::unique_ptr<BatchPass> pass_;
  };

  template <typename Pass>
  absl::Status Watch(const Pass& pass) {
    if (const absl::Status status = failed_ ? absl::OkStatus() : pass(); !status.ok()) {
      if (!failed_.exchange(true)) on_fault_(status);
      return Unavailable("{} has failed: {}", device(), MessageOf(status));
    }
    return failed_ ? Unavailable("{} has failed, and the server must be restarted", device())
                   : absl::OkStatus();
  }

  const std::unique_ptr<Backend> backend_;
  const std::function<void(const absl::Status&)> on_fault_;
  std::atomic<bool> failed_ = false;
};

}  // namespace calibrant
