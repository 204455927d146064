package nearside

// #include "bridge.h"
import "C"

import "context"

// A DocumentQuery is one or more vectors, at most 4,096. A document is all the stored vectors that share an id. Its
// score is the sum, over the query's vectors, of the best distance to any of them.
type DocumentQuery struct {
	Vectors    []float32
	Weights    []float32 // A factor for each vector, not negative. Nil means 1 for all.
	Candidates []int64   // If not nil, only these documents are ranked. All queries of a call have them, or none.
}

// documentQueries are the queries of a call, end to end.
type documentQueries struct {
	vectors, weights                    []float32
	limits, candidates, candidateLimits []int64
}

func joinQueries(queries []DocumentQuery, dim int) (documentQueries, error) {
	all := documentQueries{limits: []int64{0}}
	if len(queries) > 0 && queries[0].Candidates != nil {
		all.candidateLimits = []int64{0}
	}
	for i, query := range queries {
		vectors, err := rowsOf("Vectors", query.Vectors, dim)
		if err != nil {
			return all, err
		}
		if query.Weights != nil && len(query.Weights) != int(vectors.count) {
			return all, invalid("query %d has %d weights for %d vectors", i, len(query.Weights), vectors.count)
		}
		if (query.Candidates != nil) != (all.candidateLimits != nil) {
			return all, invalid("of the queries 0 and %d, only one has candidates", i)
		}
		all.vectors = append(all.vectors, query.Vectors...)
		all.limits = append(all.limits, int64(len(all.vectors)/dim))
		for all.weights = append(all.weights, query.Weights...); len(all.weights) < len(all.vectors)/dim; {
			all.weights = append(all.weights, 1)
		}
		if query.Candidates != nil {
			all.candidates = append(all.candidates, query.Candidates...)
			all.candidateLimits = append(all.candidateLimits, int64(len(all.candidates)))
		}
	}
	return all, nil
}

func (q documentQueries) described() C.nearside_document_queries {
	return C.nearside_document_queries{
		size: C.sizeof_nearside_document_queries, count: C.idx_t(len(q.limits) - 1), vectors: start(q.vectors),
		limits: (*C.idx_t)(start(q.limits)), weights: (*C.float)(start(q.weights)),
		candidates: (*C.idx_t)(start(q.candidates)), candidate_limits: (*C.idx_t)(start(q.candidateLimits)),
	}
}

// SearchDocuments finds the k best documents for each query, with their scores as Distances. Of equal ones the lower id
// comes first. A query with no vectors, or with NaN or infinity, gets only padding.
func (x *Index) SearchDocuments(
	ctx context.Context, queries []DocumentQuery, k int, options *SearchOptions,
) (Results, error) {
	found, _, err := x.searchDocuments(ctx, queries, k, false, options)
	return found, err
}

// MatchDocuments is SearchDocuments, and also says which vectors matched. matches[q][i*k+j] is the number, within
// document j of query q, of the best match of that query's vector i; or -1 for padding.
func (x *Index) MatchDocuments(
	ctx context.Context, queries []DocumentQuery, k int, options *SearchOptions,
) (found Results, matches [][]int64, err error) {
	return x.searchDocuments(ctx, queries, k, true, options)
}

func (x *Index) searchDocuments(
	ctx context.Context, queries []DocumentQuery, k int, withMatches bool, options *SearchOptions,
) (Results, [][]int64, error) {
	all, err := joinQueries(queries, x.dim)
	if err != nil {
		return Results{}, nil, err
	}
	found, err := newResults(C.idx_t(len(queries)), k)
	matchCount := 0
	if err == nil && withMatches {
		matchCount, err = resultCount(C.idx_t(len(all.weights)), k)
	}
	if err != nil {
		return Results{}, nil, err
	}
	rows := make([]int64, matchCount)
	if err := options.use(func(s scope) error {
		return x.life.callWith(ctx, func(options C.nearside_call_options) C.outcome {
			return C.go_search_documents(x.handle, all.described(), C.idx_t(k), (*C.float)(start(found.Distances)),
				(*C.idx_t)(start(found.IDs)), (*C.idx_t)(start(rows)), s.into(options))
		})
	}); err != nil {
		return Results{}, nil, err
	}
	var matches [][]int64
	for i := 0; withMatches && i < len(queries); i++ {
		from, to := int(all.limits[i])*k, int(all.limits[i+1])*k
		matches = append(matches, rows[from:to:to])
	}
	return found, matches, nil
}

// UpsertDocuments replaces whole documents, in one change: it removes every vector that has one of the ids, which may
// repeat, and adds these.
func (x *Index) UpsertDocuments(ctx context.Context, vectors []float32, ids []int64) error {
	changed, err := rowsOf("vectors", vectors, x.dim)
	if err != nil {
		return err
	}
	labels, err := changed.idsFor(ids, false)
	if err != nil {
		return err
	}
	return x.life.callWith(ctx, func(options C.nearside_call_options) C.outcome {
		return C.go_upsert_documents(x.handle, changed.count, changed.data, labels, options)
	})
}

// TuneDocuments is Tune for SearchDocuments. With no exact index, the true documents are the best by the vectors as
// this one stores them.
func (x *Index) TuneDocuments(
	ctx context.Context, queries []DocumentQuery, k int, recall float64, exact *Index,
) (Tuning, error) {
	all, err := joinQueries(queries, x.dim)
	if err != nil {
		return Tuning{}, err
	}
	return x.tune(ctx, exact, func(
		truth *C.FaissIndex, found *C.nearside_tuning, options C.nearside_call_options, self C.uintptr_t,
	) C.outcome {
		return C.nearside_go_tune_documents(x.handle, all.described(), C.idx_t(k), C.double(recall), truth, found,
			options, self)
	})
}
