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
  std::string ca;    // Default $CALIBRANT_TLS_CA, else the usual roots.
  std::string cert;  // With `key`, for mutual TLS.
  std::string key;
};

// Where the summary of an observed batch is made. The results are the same. Values are sent in any
// case if the server needs them: for keep_last, or because it is an older release.
enum class Summarize {
  kAuto,    // In the client for large tensors and for CUDA tensors.
  kClient,  // In the client, which sends only the summary.
  kServer,  // In the server, which is sent the values.
};

// What Observe does with a batch for which the resend buffer has no room.
enum class OnFull {
  kBlock,  // It waits, and returns Unavailable if the server stays lost.
  kDrop,   // It leaves the batch out, and adds to Client::dropped_count. It never waits.
};

struct ClientOptions {
  // HOST:PORT, or several replicas with commas between. Default $CALIBRANT_ADDRESS, else
  // 127.0.0.1:7807.
  std::string address;

  std::string token;              // A bearer token. Default $CALIBRANT_TOKEN.
  std::optional<TlsOptions> tls;  // Default none, unless $CALIBRANT_TLS_CA is set.

  // Who is sending, over job, host and rank from the environment. An empty value drops a label.
  Labels labels;

  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);

  // How long a call waits for a lost server before it returns Unavailable.
  // Batches that Observe has copied stay queued, and a later Flush sends them.
  std::chrono::milliseconds reconnect_timeout = std::chrono::seconds(60);

  // Batches are kept until they are durable. `on_full` says what happens while this is full.
  int64_t resend_buffer_bytes = 256 << 20;

  // Lets the server send replies as far ahead as the connection carries. That can
  // take tens of megabytes while a sink is slow; without it, a reply waits for a
  // round trip for each megabyte.
  bool read_ahead = true;

  // Told, on any thread, of late batches (once for each name), of the first dropped batch, of an
  // outage that a call has waited a second for, and of errors that no call is left to return.
  // Default: a line on standard error.
  std::function<void(std::string_view message)> on_warning;

  Summarize summarize = Summarize::kAuto;
  OnFull on_full = OnFull::kBlock;
};

struct BatchOptions {
  std::optional<int64_t> step;       // Default the step after the name's newest.
  std::optional<int> axis;           // This batch's channel axis. Default the name's.
  std::optional<TensorView> mask;    // Non-zero keeps. A CudaTensor's may be on its GPU.
  std::vector<int> mask_axes;        // The tensor axis of each mask axis. Default the leading ones.
  std::vector<int64_t> lengths;      // For right-padded [batch, time, ...].
  bool last_valid = false;           // Count only each row's last valid position.
  std::optional<Settings> settings;  // Declares the name together with the batch.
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
  std::optional<Recipe> recipe;  // Default the name's.
  bool update = true;            // Observe the tensor first.
  std::string snapshot;          // Take the range from this snapshot, and observe nothing.
  bool outliers = false;         // Also return the values that were clipped.
  BatchOptions batch;
  bool codes = false;  // Also return the packed codes and their scales.
};

struct MergeOptions {
  std::string key;              // A scope takes each key once, until it is deleted. Default none.
  std::optional<int64_t> step;  // Default the step after each name's newest.
};

struct GradientOptions {
  std::optional<Recipe> recipe;  // Default the name's.
  std::optional<int> axis;       // The tensor's channel axis. Default the name's.
  std::string snapshot;          // Default the current state.
};

struct GetOptions {
  std::optional<Recipe> recipe;   // Default the name's.
  bool histogram = false;         // Also fetch the histogram.
  std::string snapshot;           // Default the current state.
  bool trace = false;             // Also fetch who sent the values, and when.
  std::vector<double> quantiles;  // Their levels, from 0 to 1.
};

struct ListOptions {
  std::optional<Recipe> recipe;  // Default each name's.
  std::string snapshot;          // Default the current state.
  std::string match;  // A shell's pattern for the names, relative to the scope. Default all.
  std::vector<double> quantiles;  // Their levels, from 0 to 1.
};

struct ExportOptions {
  std::optional<Recipe> recipe;               // Default each name's, which it must then have.
  std::string snapshot;                       // Default the current state.
  std::map<std::string, std::string> rename;  // From names relative to the scope.
  bool skip_missing = false;                  // Leave out what has no data or cannot be expressed.
  std::optional<Levels> levels;  // For kPyTorch. Default signed only for a symmetric recipe.
  std::string tensorrt_version;  // For kTensorRt: the reader's. Default "8.6.1".
};

}  // namespace calibrant
