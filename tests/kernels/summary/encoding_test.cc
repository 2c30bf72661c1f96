#include "kernels/summary/encoding.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cfloat>
#include <random>

#include "tests/support/summaries.h"

namespace calibrant {
namespace {

using namespace std::string_literals;

std::string Sealed(const std::string& body) {
  const uint64_t checksum = XXH64(body.data(), body.size(), 0);
  return body + std::string(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
}

Summary Sample() {
  return SummaryOf({-FLT_MAX, kNan, 0, 1, kInf, FLT_MAX, 1e-40F, kNan}, {2, 1},
                   HistogramMode::kChannel);
}

template <typename T>
std::vector<std::string> BlocksOf(const T& value) {
  std::vector<std::string> blocks;
  EXPECT_OK(EncodeBlocks(value, [&](std::string block) {
    blocks.push_back(std::move(block));
    return absl::OkStatus();
  }));
  return blocks;
}

// Worked out from docs/formats.md. Stored data depends on it: never change it.
TEST(EncodingTest, Version1IsTheseBytes) {
  const std::string bytes = Sealed(
      "CLBS\x01"                          // Magic and version.
      "\x01\x01"                          // One channel, one histogram.
      "\x02\x01\x00\x00"                  // Two values and a NaN.
      "\x00\x00\x80\x3F\x00\x00\x40\x40"  // Min 1, max 3.
      "\x00\x00\x00\x00\x00\x00\x00\x40"  // Mean 2.
      "\x00\x00\x00\x00\x00\x00\x00\x40"  // m2 2.
      "\x00\xFF\xFD\x02\x01"              // Skip 0x7F7F + 0x3F80 bins to 1.0.
      "\x00\xBF\x01\x01"                  // Skip 191 bins to 3.0.
      "\x00\x00"s);
  EXPECT_EQ(Encode(SummaryOf({1, 3, kNan})), bytes);
  EXPECT_TRUE(Must(DecodeSummary(bytes)) == SummaryOf({1, 3, kNan}));
}

// Likewise.
TEST(EncodingTest, Version2IsTheseBytesAndAReaderSkipsSectionsThatItDoesNotKnow) {
  const std::string body =
      "CLBS\x02"                              // Magic and version.
      "\x01\x10\x02"                          // The channels: 16 bytes, and two of them.
      "\x02\x00\x00\x80\x3F\x00\x00\x40\x40"  // Two values, 1 and 3.
      "\x03\x03\x00\x00\x00\x40"              // Three equal values, 2.
      "\x02\x05\x02"                          // The histograms: five bytes, and two of them.
      "\x00\x00\x00\x00"s;                    // Each follows from its channel.
  Summary summary = SummaryOf({1, 2, 3, 2}, {2, 1}, HistogramMode::kChannel);
  summary.channels[1].count = 3;
  summary.histograms[1].Add(BinOf(2));
  EXPECT_THAT(BlocksOf(summary), testing::ElementsAre(Sealed(body)));
  EXPECT_TRUE(Must(DecodeSummary(Sealed(body + "\x09\x02zz"))) == summary);
  EXPECT_EQ(Must(DecodeCounts(Sealed(body))).count, 5);
}

TEST(EncodingTest, BlocksOfAnySummaryAreSmallAndJoinToIt) {
  std::mt19937 random(5);
  std::normal_distribution<float> normal;
  for (const int64_t rows : {1, 2, 3}) {
    for (const auto& [mode, name] : EnumNames<HistogramMode>::kAll) {
      constexpr int64_t kChannels = 40'000;
      std::vector<float> values(rows * kChannels);
      for (float& value : values)
        value = random() % 50 == 0 ? kNan : random() % 9 == 0 ? 0 : normal(random);
      const Summary summary = SummaryOf(values, {kChannels, 1}, mode);
      Summary joined;
      for (const std::string& block : BlocksOf(summary)) {
        ASSERT_LT(block.size(), kSummaryBlockBytes + 10'000);
        const Summary part = Must(DecodeSummary(block));
        std::ranges::copy(part.channels, std::back_inserter(joined.channels));
        std::ranges::copy(part.histograms, std::back_inserter(joined.histograms));
      }
      ASSERT_TRUE(joined == summary) << rows << " " << name;
      ASSERT_LE(BytesOf(joined), BytesOf(summary) + 100'000);
    }
  }
}

TEST(EncodingTest, RoundTrips) {
  Summary huge = Sample();
  huge.channels[0].count = INT64_MAX;
  huge.histograms[0].Add(7, INT64_MAX);
  for (const Summary& summary : {Sample(), huge, Summary::Empty(3, HistogramMode::kNone)}) {
    EXPECT_TRUE(Must(DecodeSummary(Encode(summary))) == summary);
  }
  Digest digest;
  digest.Add(Sample(), 0.3, {});
  EXPECT_TRUE(Must(DecodeDigest(BlocksOf(digest).at(0))) == digest);
}

TEST(EncodingTest, AMillionNormalValuesTakeUnderSixKilobytes) {
  std::mt19937 random(3);
  std::normal_distribution<float> normal;
  std::vector<float> values(1'000'000);
  for (float& value : values) value = normal(random);
  EXPECT_LT(Encode(SummaryOf(values)).size(), 6000);
}

TEST(EncodingTest, AnyDamageIsNoticed) {
  const std::string bytes = Encode(Sample());
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 0x10;
    EXPECT_EQ(DecodeSummary(flipped).status().code(), kDataLoss);
    EXPECT_EQ(DecodeSummary(bytes.substr(0, i)).status().code(), kDataLoss);
  }
  EXPECT_EQ(DecodeDigest(bytes).status().code(), kDataLoss);
  EXPECT_TRUE(FailsWith(DecodeSummary(Sealed("CLBS\x03")), kUnimplemented, "version 3"));
}

TEST(EncodingTest, NonsenseUnderAGoodChecksumIsRefusedOrIsASummary) {
  const std::string bytes = Encode(Sample());
  std::mt19937 random(4);
  for (int round = 0; round < 3000; ++round) {
    std::string body = bytes.substr(0, bytes.size() - 8);
    for (int i = 0; i <= round % 3; ++i)
      body[5 + random() % (body.size() - 5)] = static_cast<char>(random());
    if (const auto summary = DecodeSummary(Sealed(body)); summary.ok()) {
      ASSERT_TRUE(Must(DecodeSummary(Encode(*summary))) == *summary);
    } else {
      ASSERT_EQ(summary.status().code(), kDataLoss);
    }
  }
}

TEST(EncodingTest, RefusesWhatNoSummaryEncodesTo) {
  const std::string no_values = "\x00\x00\x00\x00"s;
  for (const std::string& body : {
           "\xFF\xFF\xFF\x7F\x00"s,             // More channels than bytes.
           "\x01\x02"s + std::string(8, '\0'),  // Two histograms for one channel.
           "\x01\x00"s + no_values + "\x00"s,   // A byte too many.
           "\x01\x01"s + no_values + "\x00\xFF\xFD\x03\x01\x00\x00"s,  // A bin past the last.
           "\x01\x00"s + std::string(10, '\xFF') + no_values,          // A count past 63 bits.
           "\x01\x00\x01\x00\x00\x00"s + std::string(24, '\xFF'),      // Moments that are NaN.
       }) {
    EXPECT_TRUE(FailsWith(DecodeSummary(Sealed("CLBS\x01" + body)), kDataLoss, "malformed"));
  }
}

}  // namespace
}  // namespace calibrant
