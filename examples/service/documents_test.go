package main

import (
	"net/http"
	"testing"
)

func TestDocumentsAreReplacedAndRanked(t *testing.T) {
	r := start(t, "-dim", "1")
	r.gives("/documents/upsert", `{"ids": [1, 2, 1, 2], "vectors": [[0], [4], [10], [5]]}`, `{"upserted":4}`)
	r.gives("/documents/search", `{"vectors": [[1], [9]]}`, `{"ids":[1,2],"distances":[2,25]}`)
	r.gives("/documents/upsert", `{"ids": [1], "vectors": [[20]]}`, `{"upserted":1}`)
	r.gives("/documents/search", `{"vectors": [[1], [9]], "weights": [0, 2]}`, `{"ids":[2,1],"distances":[32,242]}`)
	r.gives("/documents/search", `{"vectors": [[19]], "candidates": [2, 3]}`, `{"ids":[2],"distances":[196]}`)
	r.gives("/documents/search", `{"vectors": [[4]], "filter": {"exclude": [2]}}`, `{"ids":[1],"distances":[256]}`)
	r.gives("/documents/search", `{"vectors": []}`, `{"ids":[],"distances":[]}`)
	r.refuses("/documents/search", `{"vector": [1]}`, http.StatusBadRequest, "as vectors")
	r.refuses("/documents/search", `{"vectors": [[1]], "weights": [-1]}`, http.StatusBadRequest, "negative")
}
