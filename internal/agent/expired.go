package agent

import "fmt"

// Expired says that a list lacks some events, because the cluster's retention policy has removed them.
func Expired(n uint32) string {
	if n == 1 {
		return "1 older event has expired, and cannot be listed"
	}
	return fmt.Sprintf("%d older events have expired, and cannot be listed", n)
}
