// Counts on the bfloat16 grid of scalar/bin.h.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <numeric>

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

  // Moves the counts out of a dense table of kBinTableSize, leaving it zero. Knowing their
  // total and their outermost bins, it need not look at the many binades near zero.
  void Drain(uint32_t* table, int64_t total = std::numeric_limits<int64_t>::max(),
             int least = -kMaxBin, int greatest = kMaxBin) {
    total -= DrainPage(PageOf(0), table);
    for (int low = PageOf(least), high = PageOf(greatest); total > 0 && low <= high;
         ++low, --high) {
      total -= DrainPage(low, table);
      total -= DrainPage(high, table);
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

  static int PageOf(int bin) { return (bin + kBinTableZero) / kPageBins; }

  // Returns how many values there were. A table holds fewer than 2^32.
  uint32_t DrainPage(int number, uint32_t* table) {
    uint32_t* counts = table + ptrdiff_t{number} * kPageBins;
    const uint32_t total = std::accumulate(counts, counts + kPageBins, 0U);
    if (total == 0) return 0;
    AddPage(number, counts, 1);
    std::fill_n(counts, kPageBins, 0);
    return total;
  }

  template <typename OtherCount>
  void AddPage(int number, const OtherCount* counts, Count weight) {
    auto& page = pages_[number];
    if (weight == 1) {  // Without a product of 64-bit integers, the loop is vectorized.
      for (int i = 0; i < kPageBins; ++i) page[i] += static_cast<Count>(counts[i]);
    } else {
      for (int i = 0; i < kPageBins; ++i) page[i] += static_cast<Count>(counts[i]) * weight;
    }
  }

  std::map<int, std::array<Count, kPageBins>> pages_;
};

using Histogram = BasicHistogram<int64_t>;
using WeightedHistogram = BasicHistogram<double>;

}  // namespace calibrant
