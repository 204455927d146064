// What the command prints, as text or as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace nearside::cli {

/// A reported value, as text and as JSON. The default is an absent value.
struct Value {
  static Value words(std::string_view words);
  static Value whole(int64_t number);
  static Value real(double number, int decimals);
  static Value flag(bool flag);

  std::string text = "-";
  std::string json = "null";
};

struct Field {
  std::string name;  ///< Its key in JSON.
  Value value;
};
using Record = std::vector<Field>;

struct Report {
  Record facts;
  std::string table_name = {};
  std::vector<Record> table = {};  ///< Every row has the same fields.

  void print(bool json) const;
};

/// Writes to standard output, and fails if that does.
void print(std::string_view text);

/// Writes one line to standard error, with control characters spelled out.
void complain(std::string_view message);

}  // namespace nearside::cli
