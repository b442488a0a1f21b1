// Package testenv gives tests the surroundings that they need.
package testenv
