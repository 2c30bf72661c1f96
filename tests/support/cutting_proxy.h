// A loopback TCP relay that cuts each connection after a random number of bytes.
#pragma once

#include <atomic>
#include <cstdint>
#include <random>
#include <string>
#include <thread>

namespace calibrant {

// Serves one connection at a time.
class CuttingProxy {
 public:
  // `target` is 127.0.0.1:PORT. A connection carries up to `max_bytes`, both ways.
  CuttingProxy(const std::string& target, int64_t max_bytes, unsigned seed);
  ~CuttingProxy();

  const std::string& address() const { return address_; }
  int cut_count() const { return cut_count_; }

 private:
  void Serve();
  void Relay(int client, int server);

  int target_port_;
  int64_t max_bytes_;
  std::mt19937_64 random_;
  int listener_;
  std::string address_;
  std::atomic<int> cut_count_ = 0;
  std::thread thread_;
};

}  // namespace calibrant
