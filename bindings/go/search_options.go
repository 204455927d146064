package nearside

// #include "bridge.h"
import "C"

// SearchOptions apply to one search. Nil, like the zero value, means all ids and the index's own settings.
type SearchOptions struct {
	// Selector confines the search. It is worked out anew over all stored ids, so prepare a Filter for repeated use.
	Selector *Selector
	// Filters confine it in place of a Selector: one for all queries, or one for each. A nil entry selects every id.
	Filters []*Filter

	NProbe       int     // The lists that an IVF index scans, with no "max_codes".
	EfSearch     int     // The candidates that an HNSW index keeps.
	RerankFactor float64 // How many times k candidates an RFlat index re-ranks.
}

// A scope is the library's form of SearchOptions.
type scope struct {
	parameters   *C.FaissSearchParameters
	filters      []*C.nearside_filter
	rerankFactor float64
}

func (s scope) into(options C.nearside_call_options) C.nearside_call_options {
	options.params = s.parameters
	options.filters, options.filter_count = (**C.nearside_filter)(start(s.filters)), C.size_t(len(s.filters))
	options.rerank_factor = C.double(s.rerankFactor)
	return options
}

// use lends search the scope of o, and keeps its filters open.
func (o *SearchOptions) use(search func(scope) error) error {
	if o == nil {
		return search(scope{})
	}
	filters := make([]*C.nearside_filter, len(o.Filters))
	for i, filter := range o.Filters {
		if filter == nil {
			continue
		}
		if err := filter.life.enter(); err != nil {
			return err
		}
		defer filter.life.leave()
		filters[i] = filter.handle
	}
	return o.useParameters(func(parameters *C.FaissSearchParameters) error {
		return search(scope{parameters, filters, o.RerankFactor})
	})
}

// useParameters lends call the parameters for Selector, NProbe and EfSearch, or nil if none is set.
func (o *SearchOptions) useParameters(call func(*C.FaissSearchParameters) error) error {
	if o == nil || (o.Selector == nil && o.NProbe == 0 && o.EfSearch == 0) {
		return call(nil)
	}
	if o.NProbe < 0 || o.EfSearch < 0 || (o.NProbe != 0 && o.EfSearch != 0) {
		return invalid("NProbe is %d and EfSearch is %d; one must be 0, and neither negative", o.NProbe, o.EfSearch)
	}
	width, err := narrow("EfSearch", o.EfSearch)
	if err != nil {
		return err
	}
	withSelector := func(selector *C.FaissIDSelector) error {
		var parameters *C.FaissSearchParameters
		if err := check(C.go_parameters_new(&parameters, selector, C.size_t(o.NProbe), width)); err != nil {
			return err
		}
		defer C.faiss_SearchParameters_free(parameters)
		return call(parameters)
	}
	if o.Selector == nil {
		return withSelector(nil)
	}
	return o.Selector.use(withSelector)
}
