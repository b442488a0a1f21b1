package progress

import (
	"reflect"
	"slices"
	"syscall"
)

// Inert returns an error that reads like one of the program's, matches all that it wraps, and is safe
// under the lock. Their methods are the program's code, so it calls them now, and has no Unwrap.
func Inert(err error) error { return &inertError{err.Error(), appendTree(nil, err)} }

type inertError struct {
	text    string
	matches []error
}

func appendTree(tree []error, err error) []error {
	if err == nil {
		return tree
	}
	tree = append(tree, err)
	switch err := err.(type) { //nolint:errorlint // this is the unwrapping
	case interface{ Unwrap() error }:
		tree = appendTree(tree, err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, branch := range err.Unwrap() {
			tree = appendTree(tree, branch)
		}
	}
	return tree
}

func (e *inertError) Error() string { return e.text }

func (e *inertError) Is(target error) bool {
	return reflect.ValueOf(target).Comparable() && slices.ContainsFunc(e.matches, func(err error) bool {
		errno, isErrno := err.(syscall.Errno)
		return err == target || (isErrno && errno.Is(target))
	})
}

func (e *inertError) As(target any) bool {
	place := reflect.ValueOf(target).Elem()
	for _, err := range e.matches {
		if value := reflect.ValueOf(err); value.Type().AssignableTo(place.Type()) {
			place.Set(value)
			return true
		}
	}
	return false
}
