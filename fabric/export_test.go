package fabric

import "github.com/ringfab/ringfab/internal/engine"

// OpenOn returns a domain on an engine of the test's own.
func OpenOn(config Config, e engine.Engine) *Domain { return newDomain(config, e, DomainInfo{}) }
