// The options of the SDK's calls.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/batch_view.h"
#include "common/export_format.h"
#include "common/settings.h"
#include "common/trace.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

// Paths of PEM files.
struct TlsOptions {
  std::string ca;    // The authorities to trust. Default $CALIBRANT_TLS_CA, else the usual roots.
  std::string cert;  // The client's certificate, for mutual TLS.
  std::string key;   // The private key of `cert`.
};

// Where an observed batch is reduced to its summary (counts, moments and histograms). The choice
// does not change the results. The values are sent regardless if the tensor has keep_last, or if
// the server is an older release that takes no summaries.
enum class Summarize {
  kAuto,    // In the client for large tensors and for CUDA tensors.
  kClient,  // In the client, which sends only the summary.
  kServer,  // In the server, which is sent the values.
};

// What Observe does with a batch for which the resend buffer has no room.
enum class OnFull {
  kBlock,  // Observe waits for room, and returns Unavailable if the server stays unreachable.
  kDrop,   // Observe drops the batch, adds to Client::dropped_count, and never waits.
};

struct ClientOptions {
  // HOST:PORT, or several replicas with commas between. Default $CALIBRANT_ADDRESS, else
  // 127.0.0.1:7807.
  std::string address;

  std::string token;              // A bearer token. Default $CALIBRANT_TOKEN.
  std::optional<TlsOptions> tls;  // Default none, unless $CALIBRANT_TLS_CA is set.

  // Labels say who is sending. These add to or replace the labels job, host and rank, which come
  // from the environment. An empty value removes a label.
  Labels labels;

  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);

  // How long a call waits for an unreachable server before it returns Unavailable. Batches that
  // Observe has copied stay queued, and a later Flush sends them.
  std::chrono::milliseconds reconnect_timeout = std::chrono::seconds(60);

  // The size of the resend buffer, which keeps each batch until the server has made it durable.
  // `on_full` says what Observe does while the buffer is full.
  int64_t resend_buffer_bytes = 256 << 20;

  // Lets the server send replies ahead of their being read, as far as the connection allows. The
  // unread replies can take tens of megabytes while a TensorSink is slow. Without this option, each
  // megabyte of a reply waits for a round trip.
  bool read_ahead = true;

  // Called, on any thread, with a warning about: batches that came too late for a window (once for
  // each tensor), the first dropped batch, an outage for which a call has waited a second, and an
  // error that no call is left to return. Default: a line on standard error.
  std::function<void(std::string_view message)> on_warning;

  Summarize summarize = Summarize::kAuto;
  OnFull on_full = OnFull::kBlock;
};

struct BatchOptions {
  // The step that the batch belongs to. Default the step after the tensor's newest.
  std::optional<int64_t> step;
  // This batch's channel axis. Default the axis in the tensor's settings.
  std::optional<int> axis;
  // Only the positions where the mask is not zero count. The mask of a CudaTensor may be on that
  // tensor's GPU.
  std::optional<TensorView> mask;
  // The axis of the batch that each axis of the mask matches. Default the leading axes.
  std::vector<int> mask_axes;
  // The valid length of each row, for a right-padded batch of shape [batch, time, ...].
  std::vector<int64_t> lengths;
  // With `lengths`, counts only the last valid position of each row.
  bool last_valid = false;
  // If given, the batch also declares the tensor with these settings.
  std::optional<Settings> settings;
};

inline BatchView ViewOf(const TensorView& values, const BatchOptions& options) {
  return {values,
          options.axis,
          options.mask,
          {.mask_axes = options.mask_axes,
           .lengths = options.lengths,
           .last_valid = options.last_valid}};
}

struct QuantizeOptions {
  std::optional<Recipe> recipe;  // Default the tensor's own recipe.
  bool update = true;            // Observe the batch before quantizing it.
  std::string snapshot;          // Take the range from this snapshot, and observe nothing.
  bool outliers = false;         // Also return the values that were clipped.
  BatchOptions batch;
  bool codes = false;  // Also return the packed codes and their scales.
};

struct MergeOptions {
  // Makes a merge safe to repeat: a scope accepts each key once, until the scope is deleted.
  // Default none.
  std::string key;
  std::optional<int64_t> step;  // Default the step after each tensor's newest.
};

struct GradientOptions {
  std::optional<Recipe> recipe;  // Default the tensor's own recipe.
  std::optional<int> axis;       // The batch's channel axis. Default the tensor's own axis.
  std::string snapshot;          // Default the current state.
};

struct GetOptions {
  std::optional<Recipe> recipe;   // Default the tensor's own recipe.
  bool histogram = false;         // Also fetch the histogram.
  std::string snapshot;           // Default the current state.
  bool trace = false;             // Also fetch who sent the values, and when.
  std::vector<double> quantiles;  // The quantiles to fetch, from 0 to 1; 0.5 is the median.
};

struct ListOptions {
  std::optional<Recipe> recipe;  // Default each tensor's own recipe.
  std::string snapshot;          // Default the current state.
  std::string match;  // A shell pattern for the names, relative to the scope. Default all.
  std::vector<double> quantiles;  // The quantiles to fetch, from 0 to 1; 0.5 is the median.
};

struct ExportOptions {
  std::optional<Recipe> recipe;  // Default each tensor's own recipe, which must then exist.
  std::string snapshot;          // Default the current state.
  // Maps a name, relative to the scope, to the name that it is exported under.
  std::map<std::string, std::string> rename;
  // Leaves out, instead of failing on, a tensor that has no data or that the format cannot express.
  bool skip_missing = false;
  std::optional<Levels> levels;  // For kPyTorch. Default signed only for a symmetric recipe.
  // For kTensorRt: the version of TensorRT that will read the file. Default "8.6.1".
  std::string tensorrt_version;
};

}  // namespace calibrant
