#include "nearside/nearside.h"

const char* faiss_get_version(void) { return "1.15.0"; }

const char* nearside_version(void) { return NEARSIDE_VERSION; }
