package msg

const (
	Overhead     = overhead
	ShortSearch  = shortSearch
	CreditDelay  = creditDelay
	StarvedAfter = starvedAfter
)
