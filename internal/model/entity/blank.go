package entity

// Blank reports whether nothing is known of the entity: it was never written, deleted or given a home.
func (st *State) Blank() bool { return !st.Exists && st.Generation == 0 && st.Term == 0 }
