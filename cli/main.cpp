#include <cstdlib>
#include <exception>
#include <new>

#include "cli/options.hpp"
#include "cli/output_file.hpp"
#include "cli/report.hpp"

int main(int argc, char** argv) {
  using namespace nearside::cli;
  try {
    Options options;
    if (const std::optional<int> status = parse_command_line(argc, argv, options)) return *status;
    remove_drafts_on_signals();
    options.run(options);
    return EXIT_SUCCESS;
  } catch (const std::bad_alloc&) {
    complain("out of memory");
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return EXIT_FAILURE;
}
