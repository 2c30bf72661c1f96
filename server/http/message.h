// What a page is asked, and what it answers.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "server/access/rights.h"

namespace calibrant {

struct HttpRequest {
  const Rights& rights;
  std::map<std::string, std::string> parameters;  // Of the query, decoded.
  std::function<bool()> is_cancelled;             // Whether the client has hung up.
};

struct HttpResponse {
  unsigned status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
  std::string attachment;  // A file name to save it under, in plain ASCII.
  std::string warnings;    // A JSON array of texts, in plain ASCII.
};

}  // namespace calibrant
