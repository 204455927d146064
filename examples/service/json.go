package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
)

// decode reads one JSON object. It refuses unknown fields, since a misspelt filter would otherwise select everything.
func decode(body []byte, request any) error {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\uFEFF"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return badRequest("the body is not this request's JSON object in UTF-8: %v", err)
	}
	if _, err := decoder.Token(); err != io.EOF {
		return badRequest("the body goes on after its JSON object")
	}
	return nil
}

// In a plain slice, encoding/json reads null as 0, and null is what JavaScript writes for NaN. These refuse it.
type (
	vector []float32
	idList []int64
)

func (v *vector) UnmarshalJSON(text []byte) (err error) {
	*v, err = parseList(text, "a float32", func(word string) (float32, error) {
		value, err := strconv.ParseFloat(word, 32)
		return float32(value), err
	})
	return err
}

func (l *idList) UnmarshalJSON(text []byte) (err error) {
	*l, err = parseList(text, "a 64-bit whole number", parseID)
	return err
}

// parseID also takes "10", 10.0 and 1e3, since a number in JavaScript is a float64 and cannot hold every id.
func parseID(word string) (int64, error) {
	if len(word) >= 2 && word[0] == '"' && word[len(word)-1] == '"' {
		return strconv.ParseInt(word[1:len(word)-1], 10, 64)
	}
	if whole, fraction, _ := strings.Cut(word, "."); strings.Trim(fraction, "0") == "" && !strings.ContainsAny(whole, "eE") {
		return strconv.ParseInt(whole, 10, 64)
	}
	value, err := strconv.ParseFloat(word, 64)
	if err != nil || value != math.Trunc(value) || math.Abs(value) >= 1<<53 { // From there on, it may have been rounded.
		return 0, strconv.ErrSyntax
	}
	return int64(value), nil
}

// parseList is given valid JSON.
func parseList[T any](text []byte, kind string, parse func(string) (T, error)) ([]T, error) {
	if text[0] != '[' {
		return nil, fmt.Errorf("found %.40s where a list belongs", text)
	}
	rest := strings.TrimSpace(string(text[1 : len(text)-1]))
	values := make([]T, 0, strings.Count(rest, ",")+1)
	for rest != "" {
		var word string
		word, rest, _ = strings.Cut(rest, ",")
		word = strings.TrimSpace(word)
		value, err := parse(word)
		if err != nil {
			return nil, fmt.Errorf("element %d of a list is %.40s; it must be %s", len(values), word, kind)
		}
		values = append(values, value)
	}
	return values, nil
}
