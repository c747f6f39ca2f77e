package console

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// inBubble runs a test of a memo on a clock that jumps.
func inBubble(t *testing.T, test func(t *testing.T, m *memo[int, string])) {
	synctest.Test(t, func(t *testing.T) {
		work := newBackground()
		defer work.stop()
		test(t, newMemo[int, string](work, time.Second, time.Hour))
	})
}

// slowly makes a loader that takes some time, and counts those that finish.
func slowly(took time.Duration, value string, finished *int) loader[string] {
	return func(ctx context.Context, _ string, publish func(string)) (string, error) {
		publish("partial")
		select {
		case <-time.After(took):
			*finished++
			return value, nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func TestASlowReadingAnswersInPartAndThenRests(t *testing.T) {
	inBubble(t, func(t *testing.T, m *memo[int, string]) {
		var finished int
		read, began := slowly(time.Second, "whole", &finished), time.Now()
		r := m.get(1, patience, read)
		assert.Equal(t, []any{"partial", true, patience}, []any{r.Value, r.Outdated, time.Since(began)})
		for range restFactor - 1 {
			time.Sleep(time.Second)
			assert.Equal(t, "whole", m.get(1, patience, read).Value)
		}
		assert.Equal(t, 1, finished)
		time.Sleep(2 * time.Second)
		assert.Equal(t, "whole", m.get(1, patience, read).Value, "a complete value is not replaced by a partial one")
		time.Sleep(24 * time.Hour)
		synctest.Wait()
		assert.Equal(t, 2, finished, "nothing is read while no page asks")
	})
}

func TestAReadingThatNoPageWaitsForIsEnded(t *testing.T) {
	inBubble(t, func(t *testing.T, m *memo[int, string]) {
		var finished int
		m.get(1, 0, slowly(2*abandonAfter, "whole", &finished))
		time.Sleep(time.Hour)
		assert.Zero(t, finished)
		assert.Equal(t, "again", m.get(1, patience, slowly(0, "again", &finished)).Value)
	})
}

func TestAChangeDropsTheReadingUnderWay(t *testing.T) {
	inBubble(t, func(t *testing.T, m *memo[int, string]) {
		m.get(1, 0, slowly(time.Second, "before", new(int)))
		m.expire()
		m.get(1, patience, slowly(100*time.Millisecond, "after", new(int)))
		time.Sleep(2 * time.Second)
		assert.Equal(t, "after", m.get(1, 0, slowly(time.Second, "later", new(int))).Value)
	})
}

func TestAValueFromBeforeAChangeGivesWayToAPartialOne(t *testing.T) {
	inBubble(t, func(t *testing.T, m *memo[int, string]) {
		m.get(1, patience, slowly(0, "before", new(int)))
		m.expire()
		r := m.get(1, patience, slowly(time.Second, "after", new(int)))
		assert.Equal(t, []any{"partial", true, time.Time{}}, []any{r.Value, r.Outdated, r.At})
	})
}

func TestAFailedReadingKeepsTheLastValue(t *testing.T) {
	inBubble(t, func(t *testing.T, m *memo[int, string]) {
		m.get(1, patience, slowly(0, "good", new(int)))
		time.Sleep(time.Second)
		r := m.get(1, patience, inOneCall(func(context.Context) (string, error) { return "", errors.New("away") }))
		assert.Equal(t, "good", r.Value)
		assert.EqualError(t, r.Err, "away")
		time.Sleep(time.Second)
		assert.NoError(t, m.get(1, patience, slowly(0, "good", new(int))).Err)
	})
}

func TestOpeningAPageReadsAnewAndARefreshDoesNot(t *testing.T) {
	inBubble(t, func(t *testing.T, m *memo[int, string]) {
		m.get(1, time.Minute, slowly(time.Second, "old", new(int)))
		time.Sleep(time.Minute)
		r := &request{deadline: time.Now().Add(patience), refresh: true}
		assert.Equal(t, "old", m.getFor(r, 1, slowly(0, "new", new(int))).Value)
		r.refresh = false
		assert.Equal(t, "new", m.getFor(r, 1, slowly(0, "new", new(int))).Value)
	})
}

func TestAnOpenPageDoesNotKeepRepeatingALongSearch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const took = 30 * time.Second
		work, began := newBackground(), 0
		defer work.stop()
		searches := newReadings(nil, work).searches
		for start := time.Now(); time.Since(start) < restFactor*took; time.Sleep(2 * time.Second) {
			searches.get(search{}, 0, func(context.Context, found, func(found)) (found, error) {
				began++
				time.Sleep(took)
				return found{}, nil
			})
		}
		assert.Equal(t, 1, began)
	})
}

func TestAMemoIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, m *memo[int, string]) {
		for key := range 3 * maxEntries {
			m.get(key, time.Millisecond, slowly(time.Minute, "", new(int)))
		}
		assert.Len(t, m.entries, maxEntries)
		assert.Contains(t, m.entries, 3*maxEntries-1)
	})
}
