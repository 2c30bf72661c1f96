#include "tests/support/faulty_disk.h"

#include <sqlite3.h>

#include <filesystem>
#include <fstream>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace calibrant {
namespace {

constexpr int64_t kWithoutEnd = std::numeric_limits<int64_t>::max();

struct Write {
  size_t offset;
  std::optional<std::string> data;  // None truncates.

  void ApplyTo(std::string& image) const {
    image.resize(data ? std::max(image.size(), offset + data->size()) : offset);
    if (data) image.replace(offset, data->size(), *data);
  }
};

struct File {
  std::string synced;
  std::vector<Write> unsynced;
};

struct Handle {
  std::string path;
  const sqlite3_io_methods* real;
  sqlite3_io_methods methods;
};

struct Disk {
  bool ignore_syncs = false;
  bool full = false;
  int64_t operations_left = kWithoutEnd;
  std::map<std::string, File> files;
  std::map<sqlite3_file*, Handle> handles;

  bool TakeOperation() { return operations_left > 0 && operations_left-- > 0; }
};

sqlite3_vfs* real_vfs = nullptr;
sqlite3_vfs vfs;
std::mutex mu;
Disk disk;

int OnWrite(sqlite3_file* file, const void* data, int size, sqlite3_int64 offset) {
  const std::lock_guard lock(mu);
  const Handle& handle = disk.handles.at(file);
  if (!disk.TakeOperation()) return SQLITE_IOERR_WRITE;
  if (disk.full && std::cmp_greater(offset + size, std::filesystem::file_size(handle.path)))
    return SQLITE_FULL;
  disk.files[handle.path].unsynced.push_back(
      {static_cast<size_t>(offset), std::string(static_cast<const char*>(data), size)});
  return handle.real->xWrite(file, data, size, offset);
}

int OnTruncate(sqlite3_file* file, sqlite3_int64 size) {
  const std::lock_guard lock(mu);
  const Handle& handle = disk.handles.at(file);
  if (!disk.TakeOperation()) return SQLITE_IOERR_TRUNCATE;
  disk.files[handle.path].unsynced.push_back({static_cast<size_t>(size)});
  return handle.real->xTruncate(file, size);
}

int OnSync(sqlite3_file* file, int /*flags*/) {
  const std::lock_guard lock(mu);
  if (!disk.TakeOperation()) return SQLITE_IOERR_FSYNC;
  if (disk.ignore_syncs) return SQLITE_OK;
  auto& [synced, unsynced] = disk.files[disk.handles.at(file).path];
  for (const Write& write : std::exchange(unsynced, {})) write.ApplyTo(synced);
  return SQLITE_OK;
}

int OnOpen(sqlite3_vfs* /*vfs*/, const char* path, sqlite3_file* file, int flags, int* out_flags) {
  const int code = real_vfs->xOpen(real_vfs, path, file, flags, out_flags);
  if (code != SQLITE_OK || path == nullptr) return code;
  const std::lock_guard lock(mu);
  Handle& handle = disk.handles[file] = {path, file->pMethods, *file->pMethods};
  handle.methods.xWrite = OnWrite;
  handle.methods.xTruncate = OnTruncate;
  handle.methods.xSync = OnSync;
  file->pMethods = &handle.methods;
  return code;
}

int OnDelete(sqlite3_vfs* /*vfs*/, const char* path, int sync_directory) {
  const std::lock_guard lock(mu);
  if (!disk.TakeOperation()) return SQLITE_IOERR_DELETE;
  disk.files.erase(path);
  return real_vfs->xDelete(real_vfs, path, sync_directory);
}

}  // namespace

FaultyDisk::FaultyDisk(bool ignore_syncs) {
  disk = {ignore_syncs};
  real_vfs = sqlite3_vfs_find(nullptr);
  vfs = *real_vfs;
  vfs.zName = "faulty";
  vfs.xOpen = OnOpen;
  vfs.xDelete = OnDelete;
  sqlite3_vfs_register(&vfs, /*makeDflt=*/1);
}

FaultyDisk::~FaultyDisk() {
  sqlite3_vfs_register(real_vfs, /*makeDflt=*/1);
  sqlite3_vfs_unregister(&vfs);
}

void FaultyDisk::SetFull(bool full) {
  const std::lock_guard lock(mu);
  disk.full = full;
}

void FaultyDisk::LosePowerAfter(int64_t operations) {
  const std::lock_guard lock(mu);
  disk.operations_left = operations;
}

void FaultyDisk::RestorePower(std::mt19937& random) {
  const std::lock_guard lock(mu);
  disk.operations_left = kWithoutEnd;
  const unsigned percent_kept = random() % 2 == 0 ? 0 : 90;
  for (auto& [path, file] : disk.files) {
    for (Write& write : std::exchange(file.unsynced, {})) {
      if (random() % 100 >= percent_kept) continue;
      if (write.data && random() % 20 == 0) write.data->resize(write.data->size() / 2);
      write.ApplyTo(file.synced);
    }
    std::ofstream(path, std::ios::binary) << file.synced;
    std::filesystem::remove(path + "-shm");
  }
}

}  // namespace calibrant
