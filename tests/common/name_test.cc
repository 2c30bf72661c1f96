#include "common/name.h"

#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::IsEmpty;

TEST(NameTest, TakesAnyPrintableText) {
  for (const std::string& name :
       {"b"s, "a/b:0"s, "net//layer1/Conv_output_0"s, "模型/Größe 🙂"s,
        "'; DROP TABLE tensors; --/<b>%s{}"s, std::string(1024, 'x')}) {
    EXPECT_OK(ValidateName(name));
    EXPECT_EQ(Printable(name), name);
  }
}

TEST(NameTest, RefusesTheRest) {
  for (const std::string& name :
       {""s, "a/"s, ":0"s, "a/:0"s, std::string(1025, 'x'), "a\nb"s, "a\0b"s, "\x7F"s, "\xC2\x85"s,
        "\xFF"s, "\xC0\xAF"s, "\xE2\x82"s, "\xED\xA0\x80"s, "\xF4\x90\x80\x80"s}) {
    EXPECT_EQ(ValidateName(name).code(), kInvalidArgument) << Printable(name);
  }
  EXPECT_EQ(Printable("a\n\x1B[2J\xFF"), "a\\x0a\\x1b[2J\\xff");
  EXPECT_EQ(Printable("abcdef", 3), "abc...");
}

TEST(NameTest, OnlyOutputZeroIsTheSameTensor) {
  EXPECT_EQ(KeyOf("s/b:0"), "s/b");
  EXPECT_EQ(KeyOf("s/b:1"), "s/b:1");
  EXPECT_EQ(KeyOf("s/b:10"), "s/b:10");
}

TEST(NameTest, JoinsVerbatim) {
  EXPECT_EQ(JoinName("", "b"), "b");
  EXPECT_EQ(JoinName("a/", "b"), "a/b");
  EXPECT_EQ(JoinName("a", "/b"), "a//b");
}

TEST(NameTest, SuggestsTheNearestFirst) {
  const std::vector<std::string> names = {"net/conv10", "net/conv1", "net/fc", "other/relu"};
  EXPECT_THAT(NearestNames("net/cnv1", names), ElementsAre("net/conv1", "net/conv10"));
  EXPECT_THAT(NearestNames("relu", names), ElementsAre("other/relu"));
  EXPECT_THAT(NearestNames("unrelated", names), IsEmpty());
}

}  // namespace
}  // namespace calibrant
