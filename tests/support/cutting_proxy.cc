#include "tests/support/cutting_proxy.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <vector>

namespace calibrant {
namespace {

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

}  // namespace

CuttingProxy::CuttingProxy(const std::string& target, int64_t max_bytes, unsigned seed)
    : target_port_(std::stoi(target.substr(target.find(':') + 1))),
      max_bytes_(max_bytes),
      random_(seed),
      listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof(address);
  EXPECT_EQ(bind(listener_, reinterpret_cast<sockaddr*>(&address), size), 0);
  EXPECT_EQ(listen(listener_, 8), 0);
  getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size);
  address_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  thread_ = std::thread(&CuttingProxy::Serve, this);
}

CuttingProxy::~CuttingProxy() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

void CuttingProxy::Serve() {
  for (int client = 0; (client = accept(listener_, nullptr, nullptr)) >= 0; close(client)) {
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in address = Loopback(target_port_);
    const int on = 1;
    for (const int end : {client, server})
      setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0)
      Relay(client, server);
    close(server);
  }
}

void CuttingProxy::Relay(int client, int server) {
  std::vector<char> buffer(1 << 16);
  pollfd ends[] = {{client, POLLIN}, {server, POLLIN}, {listener_, 0}};
  for (int64_t left = std::uniform_int_distribution<int64_t>(1000, max_bytes_)(random_);
       left > 0;) {
    if (poll(ends, 3, -1) < 0 || ends[2].revents != 0) return;
    const int from = ends[0].revents != 0 ? 0 : 1;
    const ssize_t count = read(ends[from].fd, buffer.data(), std::min(std::ssize(buffer), left));
    if (count <= 0 || send(ends[1 - from].fd, buffer.data(), count, MSG_NOSIGNAL) != count) return;
    left -= count;
  }
  ++cut_count_;
}

}  // namespace calibrant
