package nearside

import "unsafe"

// HandleOf returns the index's FaissIndex, for tests.
func HandleOf(x *Index) unsafe.Pointer { return unsafe.Pointer(x.handle) }
