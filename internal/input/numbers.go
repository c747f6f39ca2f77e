package input

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/onmessage/onmessage/message"
)

// Count reads a whole number of 0 or more, such as a depth limit.
func Count(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, errors.New("it takes a whole number, 0 or more")
	}
	return n, nil
}

// Rate reads a number of messages a second: finite, and 0 or more.
func Rate(text string) (float64, error) {
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil || !(rate >= 0 && rate < 1e12) {
		return 0, errors.New("it takes a number a second, 0 or more")
	}
	return rate, nil
}

// Priority reads a message's priority.
func Priority(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < message.MinPriority || n > message.MaxPriority {
		return 0, fmt.Errorf("it takes %d to %d", message.MinPriority, message.MaxPriority)
	}
	return n, nil
}

// Positive narrows a reader that accepts 0.
func Positive[T int | time.Duration](read func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := read(text)
		if err == nil && value == 0 {
			err = errors.New("it must be more than 0")
		}
		return value, err
	}
}
