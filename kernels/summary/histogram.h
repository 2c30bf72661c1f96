// Counts on the bfloat16 grid of scalar/bin.h.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "kernels/scalar/bin.h"

namespace calibrant {

// Stores a page of bins, one binade wide, only once a value has touched it.
template <typename Count>
class BasicHistogram {
 public:
  static constexpr int kPageBins = 128;

  void Add(int bin, Count count = 1) {
    const int index = bin + kBinTableZero;
    pages_[index / kPageBins][index % kPageBins] += count;
  }

  // Adds `weight` times each of `other`'s counts.
  template <typename OtherCount>
  void Merge(const BasicHistogram<OtherCount>& other, Count weight = 1) {
    for (const auto& [number, page] : other.pages_) AddPage(number, page.data(), weight);
  }

  // Moves the counts out of a dense table of kBinTableSize, leaving it zero.
  void Drain(uint32_t* table) {
    for (int number = 0; number < kBinTableSize / kPageBins; ++number, table += kPageBins) {
      uint32_t any = 0;
      for (int i = 0; i < kPageBins; ++i) any |= table[i];
      if (any == 0) continue;
      AddPage(number, table, 1);
      for (int i = 0; i < kPageBins; ++i) table[i] = 0;
    }
  }

  // Calls visit(bin, count) for each non-empty bin, in ascending order.
  template <typename Visitor>
  void ForEachBin(Visitor&& visit) const {
    for (const auto& [number, page] : pages_) {
      for (int i = 0; i < kPageBins; ++i) {
        if (page[i] != 0) visit(number * kPageBins + i - kBinTableZero, page[i]);
      }
    }
  }

  bool operator==(const BasicHistogram&) const = default;

 private:
  template <typename>
  friend class BasicHistogram;

  template <typename OtherCount>
  void AddPage(int number, const OtherCount* counts, Count weight) {
    auto& page = pages_[number];
    for (int i = 0; i < kPageBins; ++i) page[i] += static_cast<Count>(counts[i]) * weight;
  }

  std::map<int, std::array<Count, kPageBins>> pages_;
};

using Histogram = BasicHistogram<int64_t>;
using WeightedHistogram = BasicHistogram<double>;

}  // namespace calibrant
