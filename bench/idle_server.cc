// What the wire allows: a server that does no work. /idle/Discard drops each
// message unparsed, /idle/Echo returns it, and a TCP port discards bytes. It
// prints both ports, and serves on loopback until its standard input ends.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <cstdio>
#include <thread>
#include <vector>

#include "server/app/tuning.h"

namespace calibrant {
namespace {

class IdleReactor final : public grpc::ServerGenericBidiReactor {
 public:
  explicit IdleReactor(bool echoes) : echoes_(echoes) { StartRead(&message_); }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    echoes_ ? StartWrite(&message_) : StartRead(&message_);
  }
  void OnWriteDone(bool /*ok*/) override { StartRead(&message_); }
  void OnDone() override { delete this; }

 private:
  bool echoes_;
  grpc::ByteBuffer message_;
};

class IdleService final : public grpc::CallbackGenericService {
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* call) override {
    return new IdleReactor(call->method() == "/idle/Echo");
  }
};

void DiscardAll(int listener) {
  std::vector<char> buffer(256 << 10);
  for (int client = 0; (client = accept(listener, nullptr, nullptr)) >= 0; close(client)) {
    while (read(client, buffer.data(), buffer.size()) > 0) {
    }
  }
}

int Main() {
  TuneProcess();
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener, generic, size) != 0 || listen(listener, 8) != 0) return 1;
  getsockname(listener, generic, &size);

  IdleService service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterCallbackGenericService(&service)
                          .BuildAndStart();
  if (server == nullptr) return 1;
  const std::jthread tcp(DiscardAll, listener);
  fmt::print("{} {}\n", port, ntohs(address.sin_port));
  std::fflush(stdout);
  while (std::getchar() != EOF) {
  }
  shutdown(listener, SHUT_RDWR);
  server->Shutdown();
  return 0;
}

}  // namespace
}  // namespace calibrant

int main() { return calibrant::Main(); }
