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
      throw CLI::ValidationError(flag, "it takes a second or more, such as 90s, 15m or 720h");
    value = absl::ToChronoMilliseconds(duration);
  };
  app.add_option_function<std::string>(flag, set, help)->type_name("DURATION");
}

void DefineAccess(CLI::App& app, Server::Options& options) {
  CredentialFiles& files = options.credentials;
  app.add_option("--tls-cert", files.tls_cert, "The certificate chain for gRPC and HTTP, in PEM");
  app.add_option("--tls-key", files.tls_key, "Its key");
  app.add_option("--tls-client-ca", files.tls_client_ca,
                 "Admit only clients with a certificate from these authorities");
  app.add_option("--tokens", files.tokens, "A JSON file of bearer tokens and their rights");
  app.add_flag(
      "--insecure", options.insecure,
      "Allow addresses beyond loopback without TLS, or without tokens or client certificates");
}

void DefineLimits(CLI::App& app, Server::Options& options) {
  Limits& limits = options.limits;
  AddSize(app, "--max-memory-bytes", options.memory.bytes,
          "For everything that grows; give the server 1.5 times as much", 16 << 20);
  AddSize(app, "--max-tensor-bytes", options.max_tensor_bytes,
          "The largest tensor to quantize, such as 512MiB", 1);
  AddSize(app, "--min-free-bytes", limits.min_free_bytes,
          "Take no writes while a SQLite store's disk has less", 0);
  AddCount(app, "--max-names", limits.max_names, "In all scopes together");
  AddCount(app, "--max-channels", limits.max_channels, "Of one name", kMaxChannels);
  AddCount(app, "--max-window-steps", limits.max_window_steps, "The longest last:N",
           WindowSpec::kMaxSteps);
  AddCount(app, "--max-snapshots", limits.max_snapshots, "In all scopes together");
  AddCount(app, "--max-sources", limits.max_sources,
           "Sets of labels; the least recently seen are forgotten");
  AddCount(app, "--max-writers", limits.max_writers,
           "Likewise of writers, of which an SDK client has one");
  AddCount(app, "--max-refusals", limits.max_refusals,
           "Refused batches that one writer has not acknowledged");
  AddCount(app, "--max-streams", options.max_streams, "Open streaming calls");
  AddDuration(app, "--stall-timeout", options.stall_timeout,
              "Cancel a client that holds memory and does nothing for this long (60s)");
  AddDuration(app, "--expire-idle-scopes", options.expire_idle_scopes,
              "Delete a top-level scope that has had no write for this long (never)");
}

void DefineFlags(CLI::App& app, ServerFlags& flags) {
  app.option_defaults()->always_capture_default()->take_last();
  app.footer("Each flag is also a variable: --max-tensor-bytes is CALIBRANT_MAX_TENSOR_BYTES.");
  app.set_version_flag("--version", CALIBRANT_VERSION);
  app.add_option("--listen", flags.server.listen, "HOST:PORT for gRPC; port 0 picks a free one");
  app.add_option("--http", flags.server.http,
                 "HOST:PORT for the dashboard, /metrics, /healthz and /readyz");
  app.add_option("--store", flags.store,
                 "A SQLite file, created if it is missing, or a postgresql:// URL");
  AddDuration(app, "--store-timeout", flags.store_timeout,
              "Give up on a store that is silent for this long (15s)");
  app.add_option("--device", flags.device, "auto, cpu, cuda or cuda:N");
  app.add_option("--threads", flags.server.threads,
                 "Threads that summarize and quantize; 0 is one a core")
      ->check(CLI::Range(0, 1024));
  app.add_option("--log-level", flags.log_level, "The least level to log")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));
  DefineAccess(app, flags.server);
  DefineLimits(app, flags.server);
  app.add_option("--tensor-metrics", flags.server.tensor_metrics,
                 "The names that get Prometheus series of their own, such as 'resnet/*'")
      ->type_name("PATTERN");
  AddCount(app, "--max-scope-series", flags.server.series_caps.scopes, "Scopes in /metrics");
  AddCount(app, "--max-tensor-series", flags.server.series_caps.tensors, "Names in /metrics");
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
