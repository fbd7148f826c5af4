package entity

// Members is what the choice of a home needs to know of the roster.
type Members interface {
	// FirstHome names the member that serves the sessions which have no other home.
	FirstHome() string
	// Gone reports whether a name is known to belong to no active member.
	Gone(name string) bool
}

// HomeAmong names the member that serves the session. That is the first home if the session
// is new, or if its own home has been retired.
func (st *State) HomeAmong(members Members) string {
	if st.Term == 0 || members.Gone(st.Home) {
		return members.FirstHome()
	}
	return st.Home
}

// MoveHome makes a member the home, in a new term. Only the current home may call it. That
// is what keeps two members from serving the session at once.
func (st *State) MoveHome(member string) {
	st.Term++
	st.Home = member
}
