// Brings a tensor from the store into memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "calibrant/v1/moments.pb.h"
#include "server/detection/incidents.h"
#include "server/limits/pace.h"
#include "server/store/tensor_rows.h"

namespace calibrant {

// A tensor's contents, which count against the cache's memory for as long as anyone holds them,
// even once they have left the cache.
struct LeasedContents {
  LeasedContents(Contents contents, Quota& memory) : contents(std::move(contents)), lease(memory) {
    Measure();
  }
  void Measure() { lease.Resize(contents.Bytes()); }

  Contents contents;
  Quota::Lease lease;
};

struct LoadedTensor {
  // Returns none if the tensor has no symptoms. The monitor must have been loaded.
  std::optional<TensorSymptoms> Symptoms() const;

  StoredTensor stored;
  Outline outline;
  std::optional<Monitor> monitor;            // None unless it was asked for.
  std::shared_ptr<LeasedContents> contents;  // Null unless they were asked for.
  Pace::Memory memory;                       // What the load has reserved in the slow lane.
};

// A page's tiles take half a mebibyte each at most.
inline constexpr size_t kTilesInPage = 16;

struct TilePage {
  int64_t channel_count = 0;
  std::vector<v1::Tile> tiles;
  int32_t next = 0;  // The number of the next page's first tile, or 0.
};

// Thread-safe.
class Loader {
 public:
  // What to load beside the outline.
  struct Wanted {
    bool contents = false;
    // Whether the caller has reserved memory. If not, a load of large contents first waits for it.
    bool has_reserved = false;
    bool monitor = false;
  };

  // `make_room` is called to bring `memory` back within its capacity.
  Loader(Store& store, Quota& memory, std::function<void()> make_room)
      : store_(store), memory_(memory), make_room_(std::move(make_room)) {}

  Store& store() const { return store_; }
  Quota& memory() const { return memory_; }

  // Returns none if there is no such tensor. Errors do not name the tensor.
  absl::StatusOr<std::optional<LoadedTensor>> Load(int64_t snapshot, std::string_view key,
                                                   Wanted wanted, Pace& pace) const;

  // The batch that the tensor keeps, or none.
  absl::StatusOr<std::optional<Tensor>> LoadKept(int64_t snapshot, std::string_view key) const;

  // Returns a page of the tensor's second moments, beginning with tile number `first`. Returns none
  // if there is no such tensor.
  absl::StatusOr<std::optional<TilePage>> LoadTiles(int64_t snapshot, std::string_view key,
                                                    int32_t first, Pace& pace) const;

 private:
  absl::StatusOr<LoadedTensor> DecodeHeads(StoredTensor stored, bool with_monitor) const;
  absl::Status LoadContents(LoadedTensor& tensor, Pace& pace) const;

  Store& store_;
  Quota& memory_;
  std::function<void()> make_room_;
};

}  // namespace calibrant
