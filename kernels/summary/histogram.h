// Counts on the bfloat16 grid of scalar/bin.h.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/scalar/bin.h"

namespace calibrant {

// Stores a page of bins, one binade wide, only once a value has touched it. A few
// values would touch many pages, so they wait in a list of their bins until there
// are kMaxListed of them.
template <typename Count>
class BasicHistogram {
 public:
  static constexpr int kPageBins = 128;
  static constexpr size_t kMaxListed = 2048;

  // Adds one value.
  void Add(int bin) {
    if (listed_.size() == kMaxListed) Settle();
    listed_.push_back(static_cast<int16_t>(bin));
  }

  void Add(int bin, Count count) { Page(PageOf(bin))[PlaceOf(bin)] += count; }

  // Makes room in the list for so many values.
  void ReserveListed(size_t count) { listed_.reserve(count); }

  void Merge(const BasicHistogram& other) {
    if (listed_.size() + other.listed_.size() > kMaxListed) Settle();
    listed_.insert(listed_.end(), other.listed_.begin(), other.listed_.end());
    other.ForEachPage([&](int number, const Count* counts) { AddPage(number, counts, 1); });
  }

  // Adds `weight` times each of `other`'s counts. How those are held does not
  // change the rounding.
  template <typename OtherCount>
  void Merge(const BasicHistogram<OtherCount>& other, Count weight) {
    if (other.IsShortList()) {
      return other.ForEachListedBin(
          [&](int bin, OtherCount count) { Add(bin, static_cast<Count>(count) * weight); });
    }
    other.ForEachSettledPage(
        [&](int number, const OtherCount* counts) { AddPage(number, counts, weight); });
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
    if (IsShortList()) return ForEachListedBin(visit);
    ForEachSettledPage([&](int number, const Count* counts) {
      for (int i = 0; i < kPageBins; ++i) {
        if (counts[i] != 0) visit(number * kPageBins + i - kBinTableZero, counts[i]);
      }
    });
  }

  Count CountIn(int bin) const {
    const Count* page = FindPage(PageOf(bin));
    return static_cast<Count>(std::count(listed_.begin(), listed_.end(), bin)) +
           (page != nullptr ? page[PlaceOf(bin)] : 0);
  }

  // The bin of the value at each rank, counted from 0. The ranks ascend, and stay below the number
  // of values. It finds each one's page by the pages' totals, and so looks at few bins.
  template <size_t N>
  std::array<int, N> BinsAt(const std::array<Count, N>& ranks) const {
    if (pages_.empty()) return ListedBinsAt(ranks);
    std::array<int, N> bins = {};
    size_t found = 0;
    Count below = 0;
    ForEachSettledPage([&](int number, const Count* counts) {
      const Count total = found < N ? std::reduce(counts, counts + kPageBins) : 0;
      for (; found < N && ranks[found] < below + total; ++found) {
        int place = 0;
        for (Count rank = ranks[found] - below; counts[place] <= rank;) rank -= counts[place++];
        bins[found] = number * kPageBins + place - kBinTableZero;
      }
      below += total;
    });
    return bins;
  }

  // Roughly, in memory.
  int64_t Bytes() const {
    return static_cast<int64_t>(
        sizeof(*this) + sizeof(int16_t) * (listed_.capacity() + slots_.size()) +
        pages_.size() * (kPageBins * sizeof(Count) + 2 * sizeof(pages_[0])));
  }

  bool operator==(const BasicHistogram& other) const { return Bins() == other.Bins(); }

 private:
  template <typename>
  friend class BasicHistogram;

  static constexpr int kPageCount = kBinTableSize / kPageBins;

  // A list up to this long is sorted sooner than it is settled into pages.
  static constexpr size_t kMaxSorted = 128;

  static int PageOf(int bin) { return (bin + kBinTableZero) / kPageBins; }
  static int PlaceOf(int bin) { return (bin + kBinTableZero) % kPageBins; }

  // Null if no value has touched it.
  const Count* FindPage(int number) const {
    return pages_.empty() || slots_[number] == 0 ? nullptr : pages_[slots_[number] - 1].data();
  }

  // By bisection, whose counting has no branches and is vectorized.
  template <size_t N>
  std::array<int, N> ListedBinsAt(const std::array<Count, N>& ranks) const {
    std::array<int, N> bins = {};
    bins.fill(-kBinTableZero);
    for (int step = kBinTableZero; step > 0; step /= 2) {
      std::array<int16_t, N> bounds = {};
      std::array<int16_t, N> below = {};
      for (size_t i = 0; i < N; ++i) bounds[i] = static_cast<int16_t>(bins[i] + step);
      for (const int16_t bin : listed_) {
        for (size_t i = 0; i < N; ++i)
          below[i] = static_cast<int16_t>(below[i] + (bin < bounds[i]));
      }
      for (size_t i = 0; i < N; ++i) bins[i] += below[i] <= ranks[i] ? step : 0;
    }
    return bins;
  }

  Count* Page(int number) {
    if (pages_.empty() || slots_[number] == 0) [[unlikely]]
      CreatePage(number);
    return pages_[slots_[number] - 1].data();
  }

  void CreatePage(int number) {
    slots_.resize(kPageCount);
    pages_.emplace_back(kPageBins);
    slots_[number] = static_cast<uint16_t>(pages_.size());
  }

  void Settle() {
    for (const int bin : listed_) Add(bin, 1);
    listed_.clear();
  }

  bool IsShortList() const { return pages_.empty() && listed_.size() <= kMaxSorted; }

  template <typename Visitor>
  void ForEachListedBin(Visitor&& visit) const {
    std::array<int16_t, kMaxSorted> bins;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const auto end = std::copy(listed_.begin(), listed_.end(), bins.begin());
    std::sort(bins.begin(), end);
    for (auto run = bins.begin(); run != end;) {
      const auto next = std::upper_bound(run, end, *run);
      visit(int{*run}, static_cast<Count>(next - run));
      run = next;
    }
  }

  template <typename Visitor>
  void ForEachPage(const Visitor& visit) const {
    for (int number = 0; number < std::ssize(slots_); ++number) {
      if (slots_[number] != 0) visit(number, pages_[slots_[number] - 1].data());
    }
  }

  // Likewise, with the listed values in the pages.
  template <typename Visitor>
  void ForEachSettledPage(const Visitor& visit) const {
    if (listed_.empty()) return ForEachPage(visit);
    BasicHistogram settled = *this;
    settled.Settle();
    settled.ForEachPage(visit);
  }

  template <typename OtherCount>
  void AddPage(int number, const OtherCount* counts, Count weight) {
    Count* page = Page(number);
    if (weight == 1) {  // Without a product of 64-bit integers, the loop is vectorized.
      for (int i = 0; i < kPageBins; ++i) page[i] += static_cast<Count>(counts[i]);
    } else {
      for (int i = 0; i < kPageBins; ++i) page[i] += static_cast<Count>(counts[i]) * weight;
    }
  }

  // Returns how many values there were. A table holds fewer than 2^32.
  uint32_t DrainPage(int number, uint32_t* table) {
    uint32_t* counts = table + ptrdiff_t{number} * kPageBins;
    const uint32_t total = std::accumulate(counts, counts + kPageBins, 0U);
    if (total == 0) return 0;
    AddPage(number, counts, 1);
    std::fill_n(counts, kPageBins, 0);
    return total;
  }

  std::vector<std::pair<int, Count>> Bins() const {
    std::vector<std::pair<int, Count>> bins;
    ForEachBin([&](int bin, Count count) { bins.emplace_back(bin, count); });
    return bins;
  }

  std::vector<int16_t> listed_;  // Values that the pages do not hold yet.
  std::vector<uint16_t> slots_;  // For each page's number: its index plus one, or 0.
  std::vector<std::vector<Count>> pages_;
};

using Histogram = BasicHistogram<int64_t>;
using WeightedHistogram = BasicHistogram<double>;

}  // namespace calibrant
