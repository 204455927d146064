#include "cli/report.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iomanip>

#include "cli/failure.hpp"

namespace nearside::cli {
namespace {

using Cells = std::vector<std::string>;

std::string escaped(std::string_view text, bool json) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string safe;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7F) {
      safe += join(json ? "\\u00" : "\\x", kDigits[code / 16], kDigits[code % 16]);
      continue;
    }
    if (json && (letter == '"' || letter == '\\')) safe += '\\';
    safe += letter;
  }
  return safe;
}

std::string label_of(const Field& field) {
  std::string label = field.name;
  std::replace(label.begin(), label.end(), '_', ' ');
  return label;
}

std::string aligned(const std::vector<Cells>& lines) {
  std::vector<size_t> widths(lines.front().size());
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string text;
  for (const Cells& cells : lines) {
    for (size_t i = 0; i + 1 < cells.size(); ++i) text.append(cells[i]).append(widths[i] - cells[i].size() + 2, ' ');
    text.append(cells.back()).append("\n");
  }
  return text;
}

std::string as_text(const Report& report) {
  std::vector<Cells> facts;
  for (const Field& field : report.facts) facts.push_back({label_of(field), field.value.text});
  if (report.table.empty()) return aligned(facts);
  std::vector<Cells> table(1);
  for (const Field& field : report.table.front()) table.front().push_back(label_of(field));
  for (const Record& row : report.table) {
    Cells& cells = table.emplace_back();
    for (const Field& field : row) cells.push_back(field.value.text);
  }
  return join(aligned(facts), "\n", aligned(table));
}

std::string members_of(const Record& record) {
  std::string members;
  for (const Field& field : record) {
    members += join(members.empty() ? "\"" : ", \"", field.name, "\": ", field.value.json);
  }
  return members;
}

std::string as_json(const Report& report) {
  if (report.table.empty()) return join("{", members_of(report.facts), "}\n");
  std::string rows;
  for (const Record& row : report.table) rows += join(rows.empty() ? "{" : ", {", members_of(row), "}");
  return join("{", members_of(report.facts), ", \"", report.table_name, "\": [", rows, "]}\n");
}

}  // namespace

Value Value::words(std::string_view words) {
  if (words.empty()) return {};
  return {escaped(words, /*json=*/false), join('"', escaped(words, /*json=*/true), '"')};
}

Value Value::whole(int64_t number) { return {std::to_string(number), std::to_string(number)}; }

Value Value::real(double number, int decimals) {
  if (!std::isfinite(number)) return {};
  return {join(std::fixed, std::setprecision(decimals), number), join(std::setprecision(15), number)};
}

Value Value::flag(bool flag) { return {flag ? "yes" : "no", flag ? "true" : "false"}; }

void Report::print(bool json) const { cli::print(json ? as_json(*this) : as_text(*this)); }

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_to("write", "the standard output");
  }
}

void complain(std::string_view message) {
  std::fprintf(stderr, "nearside: %s\n", escaped(message, /*json=*/false).c_str());
}

}  // namespace nearside::cli
