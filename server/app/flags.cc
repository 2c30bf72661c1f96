#include "server/app/flags.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"

namespace calibrant {
namespace {

// CLI11 ignores a variable whose value fails a check, so variables are turned
// into flags. They come first, and the last of a flag wins.
std::vector<std::string> ReversedArguments(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> arguments;
  for (const CLI::Option* option : app.get_options()) {
    const std::string& flag = option->get_single_name();
    if (flag == "help" || flag == "version") continue;
    const std::string variable =
        "CALIBRANT_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag, {{"-", "_"}}));
    const char* value = std::getenv(variable.c_str());
    if (value != nullptr && *value != '\0')
      arguments.push_back(fmt::format("--{}={}", flag, value));
  }
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  std::ranges::reverse(arguments);
  return arguments;
}

void AddSize(CLI::App& app, const char* flag, int64_t& bytes, const char* help, int64_t least) {
  app.add_option(flag, bytes, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE")
      ->check(CLI::Range(least, int64_t{1} << 50).description(""));
}

template <typename T>
void AddCount(CLI::App& app, const char* flag, T& count, const char* help,
              T most = std::numeric_limits<T>::max()) {
  app.add_option(flag, count, help)->check(CLI::Range(T{1}, most).description(""));
}

void AddDuration(CLI::App& app, const char* flag, std::chrono::milliseconds& value,
                 const char* help) {
  const auto set = [flag, &value](const std::string& text) {
    absl::Duration duration;
    if (!absl::ParseDuration(text, &duration) || duration < absl::Seconds(1) ||
        duration > absl::Hours(1'000'000))
      throw CLI::ValidationError(
          flag, "it takes a duration of a second or more, such as 90s, 15m or 720h");
    value = absl::ToChronoMilliseconds(duration);
  };
  app.add_option_function<std::string>(flag, set, help)->type_name("DURATION");
}

void DefineAccess(CLI::App& app, Server::Options& options) {
  CredentialFiles& files = options.credentials;
  app.add_option("--tls-cert", files.tls_cert,
                 "Serve gRPC and HTTP over TLS, with the certificate chain in this PEM\n"
                 "file. Default: no TLS");
  app.add_option("--tls-key", files.tls_key, "The PEM file with the private key for --tls-cert");
  app.add_option("--tls-client-ca", files.tls_client_ca,
                 "Admit only clients whose certificate is signed by an authority in this\n"
                 "PEM file. Default: clients need no certificate");
  app.add_option("--tokens", files.tokens,
                 "Require a bearer token from this JSON file, which lists each token's\n"
                 "rights. Default: clients need no token");
  app.add_flag("--insecure", options.insecure,
               "Allow listening beyond loopback without TLS, or with neither tokens\n"
               "nor client certificates. Anyone who can reach the server may then be\n"
               "able to read and change all data. Default: off");
}

void DefineLimits(CLI::App& app, Server::Options& options) {
  Limits& limits = options.limits;
  AddSize(app, "--max-memory-bytes", options.memory.bytes,
          "The memory budget for statistics, queues and requests. Allow the\n"
          "process 1.5 times as much. Default: 8GiB",
          16 << 20);
  AddSize(app, "--max-tensor-bytes", options.max_tensor_bytes,
          "The largest array that the server holds whole, such as a batch to\n"
          "quantize, a mask or a merge. It is capped at half of\n"
          "--max-memory-bytes. Default: 4GiB",
          1);
  AddSize(app, "--min-free-bytes", limits.min_free_bytes,
          "Accept no batches while the disk of a SQLite store has less free space\n"
          "than this. Default: 128MiB",
          0);
  AddCount(app, "--max-names", limits.max_names,
           "The most tensors in the store, not counting snapshots.\n"
           "Default: 1000000");
  AddCount(app, "--max-channels", limits.max_channels,
           "The most channels in one tensor. It can only be lowered.\n"
           "Default: 1048576",
           kMaxChannels);
  AddCount(app, "--max-window-steps", limits.max_window_steps,
           "The largest N in a last:N window, up to 4096. Default: 1024", WindowSpec::kMaxSteps);
  AddCount(app, "--max-snapshots", limits.max_snapshots,
           "The most snapshots, in all scopes together. Default: 10000");
  AddCount(app, "--max-sources", limits.max_sources,
           "The most sources to remember. A source is one set of a client's\n"
           "labels, such as job, host and rank. Past the limit, the least recently\n"
           "seen are forgotten. Default: 10000");
  AddCount(app, "--max-writers", limits.max_writers,
           "The most writers to remember. A writer is the record by which an SDK\n"
           "client's batches count only once. Past the limit, the least recently\n"
           "seen are forgotten. Default: 1000000");
  AddCount(app, "--max-refusals", limits.max_refusals,
           "The most refused batches that one writer may leave unacknowledged\n"
           "before its stream is ended. Default: 1000000");
  AddCount(app, "--max-streams", options.max_streams,
           "The most streaming calls that may be open at once. Each SDK client\n"
           "keeps one open. Default: 4096");
  AddDuration(app, "--stall-timeout", options.stall_timeout,
              "Cancel a call whose client holds server memory and makes no progress\n"
              "for this long. Default: 60s");
  AddDuration(app, "--expire-idle-scopes", options.expire_idle_scopes,
              "Delete a top-level scope, with its snapshots, once it has had no write\n"
              "for this long, such as 720h. Default: never");
}

void DefineFlags(CLI::App& app, ServerFlags& flags) {
  app.option_defaults()->always_capture_default()->take_last();
  app.footer(
      "Each flag can also be set by an environment variable. For example, the variable for\n"
      "--max-tensor-bytes is CALIBRANT_MAX_TENSOR_BYTES. A flag overrides its variable.");
  app.set_version_flag("--version", CALIBRANT_VERSION);
  app.add_option("--listen", flags.server.listen,
                 "The HOST:PORT on which to serve gRPC. Port 0 picks a free port.\n"
                 "Default: 127.0.0.1:7807");
  app.add_option("--http", flags.server.http,
                 "The HOST:PORT on which to serve the dashboard, /metrics, /healthz and\n"
                 "/readyz. Default: 127.0.0.1:7808");
  app.add_option("--store", flags.store,
                 "Where to keep the state: a SQLite file, which is created if it is\n"
                 "missing, or a postgresql:// URL. Default: calibrant.db");
  AddDuration(app, "--store-timeout", flags.store_timeout,
              "The longest to wait for an answer from the store, or for a turn to\n"
              "write to it. Default: 15s");
  app.add_option("--device", flags.device,
                 "Where to summarize and quantize: cpu, cuda, cuda:N for GPU number N,\n"
                 "or auto, which uses GPU 0 where it is faster. Default: auto");
  app.add_option("--threads", flags.server.threads,
                 "How many threads summarize and quantize. Default: 0, which means one\n"
                 "for each core")
      ->check(CLI::Range(0, 1024));
  app.add_option("--log-level", flags.log_level,
                 "Log only messages of this level and above. Default: info")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));
  DefineAccess(app, flags.server);
  DefineLimits(app, flags.server);
  app.add_option("--tensor-metrics", flags.server.tensor_metrics,
                 "Give Prometheus series of their own to the tensors whose names match\n"
                 "this shell pattern, such as 'resnet/*'. Default: none")
      ->type_name("PATTERN");
  AddCount(app, "--max-scope-series", flags.server.series_caps.scopes,
           "The most scopes that get series in /metrics. Default: 1000");
  AddCount(app, "--max-tensor-series", flags.server.series_caps.tensors,
           "The most tensors that get series in /metrics. Default: 1000");
}

}  // namespace

std::variant<ServerFlags, int> ParseFlags(int argc, char** argv) {
  CLI::App app("Keeps statistics of named tensors, and serves quantization ranges.",
               "calibrant-server");
  ServerFlags flags;
  DefineFlags(app, flags);
  try {
    app.parse(ReversedArguments(app, argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return flags;
}

}  // namespace calibrant
