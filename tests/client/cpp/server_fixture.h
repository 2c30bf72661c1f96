// A real server in this process, on a free loopback port, and a client of it.
#pragma once

#include <cstdlib>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "server/app/server.h"
#include "server/devices/open.h"
#include "server/store/store.h"
#include "tests/support/faulty_store.h"
#include "tests/support/scratch_directory.h"
#include "tests/support/status_matchers.h"

namespace calibrant {

using Floats = std::vector<float>;

inline Floats Normal(int64_t count) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& x : values) x = normal(random);
  return values;
}

class ServerTest : public testing::Test {
 protected:
  // Keeps the port of the first start. The variable CALIBRANT_TEST_DEVICE can put
  // every test's server on a GPU.
  std::unique_ptr<Server> StartServer(const std::string& store = "store.db",
                                      const char* device = std::getenv("CALIBRANT_TEST_DEVICE")) {
    auto server =
        Must(Server::Start({.listen = address_, .http = "127.0.0.1:0"},
                           Must(OpenFaultyStore(directory_ / store, faults_)),
                           Must(OpenDevice(device != nullptr ? device : "cpu")), Credentials()));
    address_ = server->grpc_address();
    return server;
  }

  void Restart() {
    server_.reset();
    server_ = StartServer();
  }

  Client Connect(ClientOptions options = {}) {
    if (options.address.empty()) options.address = address_;
    options.on_warning = [this](std::string_view message) {
      const std::lock_guard lock(warnings_mu_);
      warnings_.emplace_back(message);
    };
    return Must(Client::Connect(options));
  }

  void Observe(std::string_view name, const Floats& values, Shape shape = {},
               const BatchOptions& options = {}) {
    if (shape.empty()) shape = {std::ssize(values)};
    ASSERT_OK(client_.Observe(name, TensorView::Of(values.data(), shape), options));
  }

  Stats Get(std::string_view name, const Recipe& recipe = {.method = Method::kMinMax}) {
    EXPECT_OK(client_.Flush());
    return Must(client_.Get(name, {.recipe = recipe, .histogram = true}));
  }

  ScratchDirectory directory_;
  StoreFaults faults_;
  std::mutex warnings_mu_;
  std::vector<std::string> warnings_;
  std::string address_ = "127.0.0.1:0";
  std::unique_ptr<Server> server_ = StartServer();
  Client client_ = Connect();
};

inline Floats FloatsOf(const Tensor& tensor) {
  Floats values(ElementCount(tensor.shape));
  WidenTo(tensor.dtype, tensor.data.data(), std::ssize(values), values.data());
  return values;
}

inline std::pair<float, float> EndsOf(const Stats& stats, int channel = 0) {
  return {stats.range.value().min.at(channel), stats.range.value().max.at(channel)};
}

}  // namespace calibrant
