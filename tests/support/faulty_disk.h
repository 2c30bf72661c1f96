// A SQLite VFS whose disk can fill up, or lose power.
#pragma once

#include <cstdint>
#include <random>

namespace calibrant {

// While one exists, it is under every SQLite connection that is opened.
class FaultyDisk {
 public:
  // With `ignore_syncs` it reports syncs that it has not made.
  explicit FaultyDisk(bool ignore_syncs = false);
  FaultyDisk(const FaultyDisk&) = delete;
  FaultyDisk& operator=(const FaultyDisk&) = delete;
  ~FaultyDisk();

  // While it is full, no file can grow.
  static void SetFull(bool full);

  // So many more writes, syncs and deletes work, and none after them.
  static void LosePowerAfter(int64_t operations);

  // Once all connections are closed: leaves each file with what was synced, and with a random
  // choice of the later writes, some of them torn.
  static void RestorePower(std::mt19937& random);
};

}  // namespace calibrant
