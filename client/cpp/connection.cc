#include "client/cpp/connection.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <thread>
#include <utility>

#include "client/cpp/retries.h"
#include "common/grpc.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// As the Python SDK finds them.
Labels LabelsOfEnvironment() {
  const auto first_of = [](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (std::string value = Variable(name); !value.empty()) return value;
    }
    return std::string();
  };
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  return {{"job", first_of({"CALIBRANT_JOB", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "RAY_JOB_ID"})},
          {"host", host.data()},
          {"rank", first_of({"RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"})}};
}

ClientOptions WithDefaults(ClientOptions options) {
  options.labels.merge(LabelsOfEnvironment());
  std::erase_if(options.labels, [](const auto& label) { return label.second.empty(); });
  if (options.address.empty()) options.address = Variable("CALIBRANT_ADDRESS");
  if (options.address.empty()) options.address = "127.0.0.1:7807";
  if (options.token.empty()) options.token = Variable("CALIBRANT_TOKEN");
  if (const std::string ca = Variable("CALIBRANT_TLS_CA"); !ca.empty()) {
    if (!options.tls) options.tls.emplace();
    if (options.tls->ca.empty()) options.tls->ca = ca;
  }
  if (!options.on_warning) {
    options.on_warning = [](std::string_view message) {
      fmt::print(stderr, "calibrant: {}\n", message);
    };
  }
  return options;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(ClientOptions options) {
  options = WithDefaults(std::move(options));
  RETURN_IF_ERROR(ValidateLabels(options.labels));
  ASSIGN_OR_RETURN(auto replicas, Replicas::Create(options));
  RETURN_IF_ERROR(replicas->Await(std::chrono::system_clock::now() + options.connect_timeout));
  return std::make_shared<Connection>(std::move(options), std::move(replicas));
}

Connection::Connection(ClientOptions options, std::unique_ptr<Replicas> replicas)
    : options_(std::move(options)),
      replicas_(std::move(replicas)),
      ledger_(options_.on_warning),
      known_settings_(*replicas_, batches_, options_.on_full),
      batches_(*replicas_, options_, ledger_,
               [this](const std::string& name) { known_settings_.Forget(name); }) {}

Connection::~Connection() {
  if (!close_status_) {
    if (const absl::Status status = Close(); !status.ok()) options_.on_warning(MessageOf(status));
  }
  known_settings_.StopAsking();
}

absl::Status Connection::Call(Retry retry, const Rpc& rpc) {
  RETURN_IF_ERROR(batches_.Drain());
  const OutageTimer::Wait wait = {OutageTimer::Clock::now(), options_.reconnect_timeout};
  OutageTimer outage(replicas_->addresses());
  while (true) {
    Replicas::Replica& replica = replicas_->current();
    absl::Status status = Replicas::Connect(replica);
    const bool is_sent = status.ok();
    if (is_sent) {
      grpc::ClientContext context;
      replicas_->Sign(context);
      status = FromGrpc(rpc(replica.stub, context));
    }
    if (RemedyFor(status) == Remedy::kNone) return status;
    const std::chrono::milliseconds pause = outage.Note(replicas_->MoveOn(replica, status));
    if (is_sent && retry == Retry::kNo && !ProvesNoEffect(status)) {
      return {status.code(),
              fmt::format("{}; the call may or may not have taken effect", MessageOf(status))};
    }
    RETURN_IF_ERROR(outage.Check(wait));
    if (const auto notice = outage.TakeNotice(wait)) options_.on_warning(*notice);
    std::this_thread::sleep_for(pause);
  }
}

absl::Status Connection::Close() {
  const std::lock_guard lock(close_mu_);
  if (!close_status_) close_status_ = batches_.Close();
  return *close_status_;
}

}  // namespace calibrant
