package framework

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"
)

// variablePart matches a word that holds a digit, with what joins it to others: a number, an id, a time, an address.
var variablePart = regexp.MustCompile(`\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b|[\pL\pN_]*\pN[\pL\pN_]*(?:[-.:][\pL\pN_]+)*`)

// CauseOf gives an error's first line with each id and number replaced by "#", so that errors which differ only
// in those are one cause.
func CauseOf(errorText string) string {
	line, _, _ := strings.Cut(errorText, "\n")
	return variablePart.ReplaceAllLiteralString(line, "#")
}

// Cause is the dead letters that failed for one reason.
type Cause struct {
	Cause string `json:"cause"`
	Count int    `json:"count"`
	// Example and ExampleID are the error and the id of the one that died last.
	Example   string    `json:"example"`
	ExampleID string    `json:"example_id"`
	First     time.Time `json:"first"`
	Last      time.Time `json:"last"`
}

// maxCauses bounds memory when every error is different. The rest are counted under OtherCauses.
const maxCauses = 1000

// OtherCauses stands for the causes past the first thousand. It selects nothing.
const OtherCauses = "(other causes)"

// DeadCauses groups t's dead letters by cause, the most frequent first. With a limit above 0 it reads no more
// than that many, and reports whether that was all.
func (ad *Admin) DeadCauses(ctx context.Context, t Target, s Selection, limit int) (causes []Cause, complete bool, err error) {
	index, read := map[string]int{}, 0
	complete = true
	err = ad.browse(ctx, t, BrowseOptions{State: Dead, Selection: s, SkipLargeBodies: true}, func(m *StoredMessage) bool {
		if read++; limit > 0 && read > limit {
			complete = false
			return false
		}
		var last Failure
		if n := len(m.Failures); n > 0 {
			last = m.Failures[n-1]
		}
		name := CauseOf(last.Error)
		if _, known := index[name]; !known && len(causes) >= maxCauses {
			name = OtherCauses
		}
		if _, known := index[name]; !known {
			index[name], causes = len(causes), append(causes, Cause{Cause: name, First: last.At})
		}
		c := &causes[index[name]]
		if c.Count++; !last.At.Before(c.Last) {
			c.Last, c.Example, c.ExampleID = last.At, last.Error, m.ID
		}
		if last.At.Before(c.First) {
			c.First = last.At
		}
		return true
	})
	slices.SortStableFunc(causes, func(x, y Cause) int { return cmp.Compare(y.Count, x.Count) })
	return causes, complete, err
}
