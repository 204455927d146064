package main

import (
	"context"

	"nearside"
)

// A documentRequest is one query, whose vectors together rank the documents.
type documentRequest struct {
	searchRequest
	Weights    vector `json:"weights"`
	Candidates idList `json:"candidates"`
}

func (s *service) searchDocuments(ctx context.Context, body []byte) (any, error) {
	request := documentRequest{searchRequest: searchRequest{K: defaultK}}
	if err := decode(body, &request); err != nil {
		return nil, err
	}
	if request.Vectors == nil || request.Vector != nil {
		return nil, badRequest("give the query as vectors, a list of one or more")
	}
	options, err := request.options()
	if err != nil {
		return nil, err
	}
	elements, err := s.joined(request.Vectors)
	if err != nil {
		return nil, err
	}
	query := nearside.DocumentQuery{Vectors: elements, Weights: request.Weights, Candidates: request.Candidates}
	var found nearside.Results
	if err := s.withIndex(func(index *nearside.Index) (err error) {
		found, err = index.SearchDocuments(ctx, []nearside.DocumentQuery{query}, request.K, options)
		return err
	}); err != nil {
		return nil, err
	}
	return answerOf(append(elements, request.Weights...), found.IDs, found.Distances, request.StringIDs)
}

func (s *service) upsertDocuments(ctx context.Context, body []byte) (any, error) {
	return s.store(ctx, body, (*nearside.Index).UpsertDocuments)
}
