// Package docs has only tests. They build the code that the manual shows, and follow its links.
package docs
